"""Builds an agent's ONNX model, verifies it, and writes it with its expert."""

from pathlib import Path
from typing import NamedTuple

from neuronet.engine.memory import Float32Array
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output
from trajectory.agent.model import Agent
from trajectory.export.model import build_agent_model
from trajectory.export.verification import TOLERANCE, verify_model
from trajectory.mql5 import format_expert_name, write_expert

MAX_RESOURCE_BYTES = 128 << 20  # MetaEditor's limit for an embedded file


class ExportResult(NamedTuple):
    paths: list[Path]
    differences: Float32Array  # between ONNX Runtime's and the engine's actions, for each verified decision


def export_agent(agent: Agent, output_directory: StrPath, name: str = "agent") -> ExportResult:
    """Write the expert's files, named `name`. Nothing is written unless the model reproduces the agent's actions."""
    with lock_output(output_directory, is_directory=True):
        try:
            model = build_agent_model(agent)
        except NeuroNetError as error:
            hint = "replay the agent's trades instead: neuronet export --signals REPORT/signals.csv"
            raise NeuroNetError(f"{error}; {hint}") from None
        if len(model) > MAX_RESOURCE_BYTES:
            raise NeuroNetError(
                f"the model has {len(model) >> 20} MB; an expert embeds at most {MAX_RESOURCE_BYTES >> 20}"
            )
        samples, differences = verify_model(model, agent)
        # The expert's self-check gets the samples that do not depend on how a near tie is rounded.
        is_match = differences <= TOLERANCE
        bars, accounts, actions = samples.bars[is_match], samples.accounts[is_match], samples.actions[is_match]
        paths = write_expert(output_directory, format_expert_name(name), agent, bars, accounts, actions, model)
    return ExportResult(paths, differences)
