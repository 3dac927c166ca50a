"""Compares the outputs of neuronet and PyTorch for equal weights, and counts each workload's operations."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.pytorch_baseline.agent import BaselineAgent, compute_action_features
from benchmarks.pytorch_baseline.library_recurrent import clear_states
from benchmarks.pytorch_baseline.timing import enable_strict_float32
from benchmarks.rows import ModelSpec, build_dataset
from benchmarks.scheduler import BenchmarkResult, Measurement
from neuronet.engine.graph import Graph
from neuronet.engine.plan import Plan
from trajectory.agent.inputs import DeviceHistory, DeviceTable
from trajectory.agent.model import Agent
from trajectory.learning.actor_critic import rollout
from trajectory.ops.actions import check_action, encode_action

SAMPLE_COUNT = 16
ATTENTION_WEIGHT_GAIN = 2  # initial weights give nearly uniform attention, which would hide errors in the scores


def write_model(model: ModelSpec, path: Path, device: str | None) -> Agent:
    """Save the agent that both sides load. No weight or statistic stays 0 or 1, which could hide an error."""
    agent, rng = model.create_agent(device), np.random.default_rng(0)
    for net in agent.nets.values():
        net.set_weights(
            {name: ATTENTION_WEIGHT_GAIN * a for name, a in net.weights().items() if ".blocks." in name and a.ndim > 1}
        )
        constant_arrays = {name: a for name, a in net.weights().items() if a.size > 1 and np.isin(a, (0, 1)).all()}
        net.set_weights(
            {name: a + rng.uniform(0.1, 0.5, a.shape) for name, a in constant_arrays.items() if "seen" not in name}
        )
    encoder, bars = agent.nets["encoder"], agent.settings.HistoryBars
    if "1.mean" in encoder.weights():
        encoder.set_weights(
            {
                "1.mean": np.tile(agent.metadata.feature_means, bars),
                "1.var": np.tile(agent.metadata.feature_stds, bars) ** 2,
            }
        )
    agent.save(path)
    return agent


@torch.no_grad()
def compute_differences(agent: Agent, baseline: BaselineAgent) -> dict[str, float]:
    """Return, for each net and the rollout, the maximum error divided by the output's range over the samples."""
    nets, dataset, graph = agent.nets, build_dataset(agent), Graph(agent.nets.device, SAMPLE_COUNT, learns=False)
    samples = [baseline.pool[name][:SAMPLE_COUNT] for name in ("row", "account")] + [
        baseline.pool["sampled_actions"][:SAMPLE_COUNT].flatten(0, 1)[:SAMPLE_COUNT]
    ]
    row, account, action = inputs = [graph.create_input(values[0].numel()) for values in samples]

    history, latent = DeviceHistory(nets.device, dataset.features, dataset.bars.time), agent.settings.LatentLayer
    future_bars = DeviceTable(
        nets.device, rollout.build_rollout_rows(dataset.bars, dataset.spreads, agent.metadata.terms)
    ).gather_rows(row, 1, agent.horizon)
    encoded = nets["encoder"].record_forward(*history.gather_window(row, agent.settings.HistoryBars), False)
    actual = {name: nets[name].record_forward(encoded[latent], train=False)[-1] for name in ("latent", *nets.heads)}
    for name, x in ("actor", account), *((name, encode_action(action)) for name in ("director", "critic")):
        actual[name] = nets[name].record_forward(x, actual["latent"], False)[-1]
    actual["encoder"] = encoded[-1]
    actual["rollout"] = check_action(
        action, future_bars, agent.metadata.terms, agent.metadata.rule, agent.settings.DiscFactor
    )[0]
    for y in actual.values():
        y.retain_values()
    plan = Plan(graph)
    for x, values in zip(inputs, samples, strict=True):
        x.write(values.cpu().numpy().astype(np.uint32 if x is row else np.float32).reshape(SAMPLE_COUNT, -1))
    plan.run()

    clear_states(baseline, SAMPLE_COUNT)
    outputs = baseline.eval().get_net("encoder").compute_outputs(*baseline.gather_window(samples[0]))
    expected = {name: baseline.get_net(name)(outputs[latent]) for name in ("latent", *nets.heads)}
    for name, values in (
        ("actor", samples[1]),
        *((name, compute_action_features(samples[2])) for name in ("director", "critic")),
    ):
        expected[name] = baseline.get_net(name)(values, expected["latent"])
    expected |= {"encoder": outputs[-1], "rollout": baseline.compute_gain(samples[0], samples[2][None])[0].T}
    pairs = {name: (y.read(SAMPLE_COUNT), expected[name].cpu().numpy()) for name, y in actual.items()}
    return {name: float(np.abs(a - b).max() / np.ptp(b, axis=0).max()) for name, (a, b) in pairs.items()}


def count_flops(baseline: BaselineAgent) -> dict[str, float]:
    """Return the floating-point operations of the baseline's matrix products per sample, for each workload."""

    def count_call_flops(call: Callable[[], object]) -> float:
        with FlopCounterMode(display=False) as counter:
            call()
        return float(counter.get_total_flops()) / SAMPLE_COUNT

    sample_indices = torch.arange(SAMPLE_COUNT, device=baseline.features.device)
    window: tuple[Tensor, Tensor] = baseline.gather_window(baseline.pool["row"][sample_indices])
    return {
        "encoder": count_call_flops(lambda: baseline.eval().encode_window(*window)),
        "decision": count_call_flops(
            lambda: baseline.compute_action(baseline.pool["account"][sample_indices], *window)
        ),
        "study": count_call_flops(lambda: torch.autograd.backward(baseline.train().compute_losses(sample_indices)[0])),
    }


def prepare_measurement(model: ModelSpec, path: Path, device: str | None) -> Measurement:
    enable_strict_float32()
    agent = write_model(model, path, device)
    baseline = BaselineAgent(agent, "cuda" if agent.nets.device.is_gpu else "cpu")
    result: BenchmarkResult = {"differences": compute_differences(agent, baseline), "flops": count_flops(baseline)}
    return lambda: result
