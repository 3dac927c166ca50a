"""The nets of three articles, and their training step through CNet's methods, as an article's Study calls them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from benchmarks.scheduler import BenchmarkResult, Measurement, measure_calls
from examples import article_nets, soft_actor_critic
from neuronet.description import CArrayObj, CLayerDescription
from neuronet.engine.memory import Float32Array
from neuronet.net import CNet

type LayerOutput = tuple[str, int]  # a net's name and a layer index
type Samples = dict[tuple[str, str], Float32Array]  # by net name and "input", "second" or "target"


class ArticleNet(NamedTuple):
    """An input without a source is read from the samples. A net without a target trains on other nets' gradients."""

    descriptions: list[CLayerDescription]
    input_source: LayerOutput | None = None
    second_source: LayerOutput | None = None
    has_target: bool = True


_SAC_ACTOR, _SAC_CRITIC = CArrayObj(), CArrayObj()
soft_actor_critic.CreateDescriptions(_SAC_ACTOR, _SAC_CRITIC)
# Each model's nets, in the order of the forward pass.
ARTICLE_MODELS = {
    "soft-actor-critic": {
        "actor": ArticleNet(_SAC_ACTOR, has_target=False),
        "critic": ArticleNet(_SAC_CRITIC, ("actor", 6), ("actor", -1)),
    },
    "decision-transformer": {"actor": ArticleNet(article_nets.describe_decision_transformer())},
    "conformer": {
        "encoder": ArticleNet(article_nets.describe_conformer_encoder(), has_target=False),
        "actor": ArticleNet(article_nets.describe_conformer_actor(), second_source=("encoder", -1)),
        "critic": ArticleNet(article_nets.describe_conformer_critic(), second_source=("encoder", -1)),
    },
}


def create_nets(model_name: str, device: str | None) -> dict[str, CNet]:
    return {name: CNet(net.descriptions, device, seed=0) for name, net in ARTICLE_MODELS[model_name].items()}


def generate_samples(nets: Mapping[str, CNet], batch_size: int) -> Samples:
    rng = np.random.default_rng(0)
    return {
        (name, role): rng.normal(size=(batch_size, size)).astype(np.float32)
        for name, net in nets.items()
        for role, size in {
            "input": net.runner.input_size,
            "second": net.runner.second_size,
            "target": net.Layer(-1).Neurons(),
        }.items()
        if size
    }


def run_forward(model_name: str, nets: Mapping[str, CNet], samples: Samples) -> None:
    for name, (_, input_source, second_source, _) in ARTICLE_MODELS[model_name].items():
        second = (nets[second_source[0]], second_source[1]) if second_source else (samples.get((name, "second")),)
        if input_source:
            nets[name].feedForward(nets[input_source[0]], input_source[1], *second)
        else:
            nets[name].feedForward(samples[name, "input"], 1, False, *second)


def create_training_step(model_name: str, nets: Mapping[str, CNet], batch_size: int) -> Callable[[], None]:
    samples = generate_samples(nets, batch_size)

    def run_step() -> None:
        run_forward(model_name, nets, samples)
        for name, article_net in reversed(ARTICLE_MODELS[model_name].items()):
            if article_net.has_target:
                nets[name].backProp(samples[name, "target"])
            else:
                nets[name].backPropGradient()

    return run_step


def prepare_measurement(metadata: BenchmarkResult, device: str | None, seconds: float) -> Measurement:
    nets = create_nets(metadata["model"], device)
    run_step = create_training_step(metadata["model"], nets, metadata["batch"])
    run_step()
    synchronize = next(iter(nets.values())).GetOpenCL().queue.finish
    return lambda: metadata | measure_calls(run_step, synchronize, seconds)
