"""The registry of the kernels in cl/, with their parsed signatures."""

import functools
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from neuronet.errors import NeuroNetError

FILLED_BY_REPLAY = ("tile", "batch", "groups")
_KERNEL_PATTERN = re.compile(r"^__kernel void (\w+)\(([^)]*)\)\s*(\{.*?^\})", re.MULTILINE | re.DOTALL)
_MACRO_PATTERN = re.compile(r"^#define (\w+)((?:.*\\\n)*.*)", re.MULTILINE)
_IDENTIFIER_PATTERN = re.compile(r"\w+")


@dataclass(frozen=True)
class KernelArgument:
    name: str
    type: str
    is_pointer: bool
    is_written: bool


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    arguments: tuple[KernelArgument, ...]
    body: str
    helpers: str  # the source of its file outside the kernels
    macros: tuple[str, ...]  # the names that `helpers` defines
    identifiers: frozenset[str]  # those in `body` and in the file's macros that it uses

    def has_argument(self, name: str) -> bool:
        return any(argument.name == name for argument in self.arguments)

    @property
    def is_whole_batch(self) -> bool:
        return "ACROSS" in self.identifiers

    @property
    def handles_copies(self) -> bool:
        return "COPIES" in self.identifiers or "copies" in self.identifiers


def _get_source_directory() -> Path:
    installed_directory = Path(str(files("neuronet") / "cl"))
    return installed_directory if installed_directory.is_dir() else Path(__file__).parents[2] / "cl"


@functools.cache
def read_source(file_name: str) -> str:
    return (_get_source_directory() / file_name).read_text(encoding="utf-8")


def _parse_argument(kernel_name: str, declaration: str) -> KernelArgument:
    match = re.fullmatch(r"\s*(.*?[\s*])(\w+)\s*", declaration, re.DOTALL)
    if not match:
        raise NeuroNetError(f"kernel {kernel_name}: cannot parse the argument {declaration.strip()!r}")
    type_name, is_pointer = match[1].strip(), "*" in declaration
    return KernelArgument(match[2], type_name, is_pointer, is_pointer and "const" not in type_name.split())


def _parse_kernels(source: str) -> dict[str, Kernel]:
    helpers = _KERNEL_PATTERN.sub("", source)
    macros = {name: set(_IDENTIFIER_PATTERN.findall(text)) for name, text in _MACRO_PATTERN.findall(helpers)}
    kernels = {}
    for name, signature, body in _KERNEL_PATTERN.findall(source):
        arguments = tuple(_parse_argument(name, declaration) for declaration in signature.split(","))
        identifiers, unexpanded = set[str](), set(_IDENTIFIER_PATTERN.findall(body))
        while unexpanded:
            identifiers |= unexpanded
            unexpanded = set().union(*(macros.get(identifier, ()) for identifier in unexpanded)) - identifiers
        kernels[name] = Kernel(name, arguments, body, helpers, tuple(macros), frozenset(identifiers))
    return kernels


@functools.cache
def _get_registry() -> dict[str, Kernel]:
    paths = sorted(_get_source_directory().glob("*.cl"))
    return {name: kernel for path in paths for name, kernel in _parse_kernels(read_source(path.name)).items()}


def register_kernels(source: str) -> None:
    """Register the kernels in the OpenCL C `source`, which must follow the rules of cl/common.cl."""
    _get_registry().update(_parse_kernels(source))


def get_kernel(name: str) -> Kernel:
    if name not in _get_registry():
        raise NeuroNetError(f"there is no kernel named {name}")
    return _get_registry()[name]
