"""Times CNet's methods on one sample at a time, and saving and loading an agent."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.scheduler import Measurement, measure_calls
from neuronet.files import StrPath
from neuronet.net import CNet
from trajectory.agent.model import Agent
from trajectory.architectures import build_descriptions, build_settings


def create_api_calls(directory: StrPath, device: str | None = None) -> dict[str, Callable[[], object]]:
    settings, rng = build_settings("lightgts"), np.random.default_rng(0)
    descriptions = build_descriptions("lightgts", settings)
    encoder, actor, critic, target_critic = (
        CNet(descriptions[name], device, 0) for name in ("encoder", "actor", "critic", "critic")
    )
    window, account = rng.normal(size=encoder.runner.input_size), rng.normal(size=actor.runner.input_size)
    times = 1_735_689_600 - 60 * np.arange(settings.HistoryBars)

    def compute_action() -> object:
        encoder.feedForward(window, 1, False, times)
        actor.feedForward(account, 1, False, encoder, -1)
        return actor.getResults()

    def run_training_step() -> None:
        compute_action()
        critic.feedForward(actor, -1, encoder, -1)
        critic.backProp([1.0])
        actor.backPropGradient()
        encoder.backPropGradient()

    path = Path(directory, "encoder.safetensors")
    return {
        "the encoder's `predict`": lambda: encoder.predict(window, times),
        "`feedForward` of encoder and Actor, and `getResults`": compute_action,
        "a training step through encoder, Actor and Critic": run_training_step,
        "the Critic's `WeightsUpdate`": lambda: (
            target_critic.WeightsUpdate(critic, 0.1),
            target_critic.GetOpenCL().queue.finish(),
        ),
        "the encoder's `Save`": lambda: encoder.Save(path),
        "the encoder's `Load`": lambda: CNet(device=device).Load(path),
    }


def prepare_measurement(path: Path, device: str | None, seconds: float) -> Measurement:
    agent = Agent.load(path, device)
    calls = create_api_calls(path.parent, device) | {
        "an agent's `save`": lambda: agent.save(path.with_name("saved")),
        "an agent's `load`": lambda: Agent.load(path, device),
    }
    for call in calls.values():
        call()
    synchronize = agent.nets.device.queue.finish
    return lambda: {
        "calls": {name: measure_calls(call, synchronize, seconds)["seconds"] for name, call in calls.items()}
    }
