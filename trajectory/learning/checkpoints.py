"""The checks before a model file is created, resumed or replaced. Study, `pretrain` and SEAL share them."""

import itertools
import os
from pathlib import Path

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically
from trajectory.config import merge_settings, validate_resume

__all__ = ["keep_previous_file", "merge_settings", "validate_model_path", "validate_resume", "validate_seed"]


def validate_seed(seed: int | None) -> None:
    if seed is not None and not 0 <= seed < 2**63:
        raise NeuroNetError(f"the seed must be from 0 to 2^63 - 1, got {seed}")


def validate_model_path(path: StrPath | None) -> None:
    if path is not None and (Path(path).is_dir() or str(path).endswith(("/", os.sep))):
        raise NeuroNetError(f"{path} is a directory; name a file, such as {Path(path) / 'agent.safetensors'}")


def keep_previous_file(path: StrPath) -> Path:
    """Copy `agent.safetensors` to `agent.previous.safetensors`, or to the next free `agent.previous-N.safetensors`."""
    source = Path(path)
    content = source.read_bytes()
    for number in itertools.count(1):
        backup_path = source.with_stem(f"{source.stem}.previous{f'-{number}' if number > 1 else ''}")
        if not backup_path.exists() or (backup_path.is_file() and backup_path.read_bytes() == content):
            break
    with write_atomically(backup_path) as file:
        file.write(content)
    return backup_path
