"""File name patterns, which Windows shells pass to a program unexpanded."""

import glob
from pathlib import Path

from neuronet.files import StrPath


def expand_pattern(pattern: StrPath) -> list[Path]:
    """Return the paths that match `pattern`, or `pattern` itself if it exists or nothing matches."""
    path = Path(pattern)
    matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207 (the pattern may be absolute)
    return [Path(match) for match in matches] or [path]
