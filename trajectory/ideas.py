"""Plugins: the user's feature, reward and architecture functions, registered by name.

A model file stores only their names. Code runs only when the user imports it, or lists it under Import in --config.
"""

import ast
import functools
import hashlib
import inspect
import runpy
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.config import IMPORT_KEY, read_config


class PluginRegistry(dict[str, Callable[..., Any]]):
    """A decorator that registers a function under its name."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        self[function.__name__] = function
        return function

    def __missing__(self, name: str) -> Callable[..., Any]:
        raise NeuroNetError(
            f"the model needs your {self.kind} {name!r}: import it, or name its file under Import in --config"
        )


feature, reward, architecture = PluginRegistry("feature"), PluginRegistry("reward"), PluginRegistry("architecture")


def _list_code_parts(function: Callable[..., Any], visited: set[Any]) -> Iterator[str]:
    """Yield the normalised source of `function`, then that of the constants and same-file helpers that it names."""
    function = inspect.unwrap(function)
    visited.add(function)
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.decorator_list, node.body = [], node.body[ast.get_docstring(node) is not None :]
    yield ast.unparse(tree)
    scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    local_names = function.__code__.co_varnames + function.__code__.co_cellvars
    for name in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}.difference(local_names)):
        value = scope.get(name)
        items = value if isinstance(value, list | tuple) else [value]
        if all(isinstance(item, int | float | str) for item in items):
            yield f"{name} = {value!r}"
        elif inspect.isfunction(value) and value not in visited and value.__globals__ is function.__globals__:
            yield from _list_code_parts(value, visited)


def compute_code_checksum(function: Callable[..., Any]) -> str | None:
    """Return a checksum that ignores comments, docstrings and formatting, or None if the source is not available."""
    try:
        return hashlib.sha256("\n".join(_list_code_parts(function, set())).encode()).hexdigest()[:16]
    except (OSError, TypeError, SyntaxError, AttributeError):
        return None


@functools.cache
def _run_plugin_file(path: Path, modification_time: int) -> None:
    """Run `path` once for each `modification_time`, so that a long-running process sees an edit."""
    runpy.run_path(str(path))


def import_plugins(config_path: StrPath) -> None:
    """Run the Python files listed under Import in `config_path`. Their paths are relative to that file."""
    file_names = read_config(config_path).get(IMPORT_KEY, [])
    for file_name in file_names if isinstance(file_names, list) else [file_names]:
        path = Path(config_path).parent / str(file_name)
        if not path.is_file():
            raise NeuroNetError(f"{config_path} imports {path}, which is not a file")
        _run_plugin_file(path.resolve(), path.stat().st_mtime_ns)
