"""The PyTorch side of the articles' nets: the comparison of outputs, and the timed training step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.article_nets import ARTICLE_MODELS, create_nets, generate_samples, run_forward
from benchmarks.pytorch_baseline import timing
from benchmarks.pytorch_baseline.library_recurrent import clear_states
from benchmarks.pytorch_baseline.net import BaselineNet
from benchmarks.scheduler import BenchmarkResult, Measurement
from neuronet.net import CNet

CHECK_BATCH_SIZE = 16


class BaselineArticleModel(nn.Module):
    """Copies of `nets`, with one batch of samples on `device`."""

    def __init__(self, model_name: str, nets: Mapping[str, CNet], batch_size: int, device: str) -> None:
        super().__init__()
        self.article_nets = ARTICLE_MODELS[model_name]
        self.nets = nn.ModuleDict({name: BaselineNet.from_net(net) for name, net in nets.items()})
        clear_states(self.to(device), batch_size)
        self.samples = {key: torch.tensor(x, device=device) for key, x in generate_samples(nets, batch_size).items()}

    def compute_outputs(self) -> dict[str, list[Tensor]]:
        outputs: dict[str, list[Tensor]] = {}
        for name, (_, input_source, second_source, _) in self.article_nets.items():
            x, second = (
                outputs[source[0]][source[1]] if source else self.samples.get((name, role))
                for role, source in (("input", input_source), ("second", second_source))
            )
            net: Any = self.nets[name]
            outputs[name] = net.compute_outputs(x, second)
        return outputs

    def compute_loss(self) -> Tensor:
        errors = [
            outputs[-1] - self.samples[name, "target"]
            for name, outputs in self.compute_outputs().items()
            if self.article_nets[name].has_target
        ]
        return torch.stack([0.5 * error.square().sum(1).mean() for error in errors]).sum()


def prepare_check(model_name: str, opencl_device: str, device: str) -> Measurement:
    """Compare each net's outputs out of train mode, as benchmarks/equivalence.py does for an agent."""
    timing.enable_strict_float32()
    nets = create_nets(model_name, opencl_device)
    baseline, differences = BaselineArticleModel(model_name, nets, CHECK_BATCH_SIZE, device), {}
    for net in nets.values():
        net.TrainMode(False)
    run_forward(model_name, nets, generate_samples(nets, CHECK_BATCH_SIZE))
    for name, outputs in baseline.eval().compute_outputs().items():
        expected = outputs[-1].numpy(force=True)
        # Untrained deep nets vary little between samples, so the error is relative to the output's magnitude.
        differences[name] = float(np.abs(nets[name].getResults() - expected).max() / np.abs(expected).max())
    with FlopCounterMode(display=False) as counter:
        torch.autograd.backward(baseline.train().compute_loss())
    return lambda: {"differences": differences, "flops": {"training": counter.get_total_flops() / CHECK_BATCH_SIZE}}


def prepare_measurement(
    metadata: BenchmarkResult, opencl_device: str, device: str, seconds: float, mode: str
) -> Measurement:
    timing.enable_strict_float32()
    model_name = metadata["model"]
    baseline = BaselineArticleModel(model_name, create_nets(model_name, opencl_device), metadata["batch"], device)
    step = timing.create_training_call(baseline.nets, timing.create_compiler(mode)(baseline.compute_loss))
    return timing.create_measurement(metadata, step, device, seconds)
