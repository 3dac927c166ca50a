"""The file that a Study reads its agent from, and the file that it saves to."""

from collections.abc import Callable
from pathlib import Path

from neuronet.engine.device import Device
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.agent.model import Agent
from trajectory.learning.checkpoints import keep_previous_file


def is_same_file(first_path: StrPath, second_path: StrPath) -> bool:
    return Path(first_path).exists() and Path(second_path).exists() and Path(first_path).samefile(second_path)


def load_study_agent(
    model: StrPath | None, out: StrPath | None, device: Device | str | None
) -> tuple[Agent | None, bool]:
    """Return the agent to train, or None for a new one, and whether it comes from an earlier run into `out`."""
    agent = Agent.load(model, device) if model is not None and Path(model).exists() else None
    if out is None or (model is not None and Path(out).resolve() == Path(model).resolve()):
        return agent, False
    if agent is None:
        raise NeuroNetError(f"--out needs a trained agent at --model, and {model} does not exist; omit --out")
    parent_checksum = agent.compute_weight_checksum()
    if not Path(out).exists():
        agent.metadata.parent_checksum = parent_checksum
        return agent, False
    derived_agent = Agent.load(out, device)
    if derived_agent.metadata.parent_checksum != parent_checksum:
        raise NeuroNetError(f"{out} holds another model: name another --out, or delete it")
    return derived_agent, True


class AgentSaver:
    """Saves `agent` to `path`, if given. With `keeps_previous`, the first save copies the existing file aside."""

    def __init__(
        self, agent: Agent, path: StrPath | None, keeps_previous: bool, log_message: Callable[[str], None]
    ) -> None:
        self._agent, self._path, self._keeps_previous, self._log_message = agent, path, keeps_previous, log_message

    def __call__(self) -> None:
        if self._path is None:
            return
        if self._keeps_previous and Path(self._path).exists():
            self._log_message(f"The previous model is kept as {keep_previous_file(self._path)}.")
        self._keeps_previous = False
        self._agent.save(self._path)
