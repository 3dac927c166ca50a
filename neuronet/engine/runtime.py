"""Imports pyopencl, after registering Intel's CPU runtime with the OpenCL loader if pip installed it.

That package's .icd file names a directory on its build machine, and the loader reads its configuration only once.
"""

import ctypes
import functools
import importlib.metadata
import os
import sys
from collections.abc import Callable
from pathlib import Path

from neuronet.errors import DeviceError

VENDORS_REGISTRY_KEY = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors"


def find_intel_runtime() -> Path | None:
    """Return the library of the package intel-opencl-rt, wherever pip installed it."""
    try:
        package_files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    libraries = (file for file in package_files if file.name in ("libintelocl.so", "intelocl64.dll"))
    return next((Path(os.path.normpath(str(library.locate()))) for library in libraries), None)


def _register_library(library: Path) -> None:
    filenames = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    if str(library) not in filenames:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*filter(None, filenames), str(library)])
        if sys.platform == "win32":  # the runtime loads its sibling DLLs by name
            os.environ["PATH"] += os.pathsep + str(library.parent)


INTEL_RUNTIME = find_intel_runtime()
if INTEL_RUNTIME:
    _register_library(INTEL_RUNTIME)

import pyopencl  # noqa: E402

cl = pyopencl


def is_elevated() -> bool:
    """Return whether this is a Windows administrator process, in which the loader ignores OCL_ICD_FILENAMES."""
    if sys.platform == "win32":
        return bool(ctypes.windll.shell32.IsUserAnAdmin())
    return False


def get_install_hint() -> str:
    """Return what the user can do to get an OpenCL device."""
    if INTEL_RUNTIME and is_elevated():
        return (
            "in an administrator's process OpenCL loads only registered runtimes; register the CPU runtime once with: "
            f'reg add {VENDORS_REGISTRY_KEY} /v "{INTEL_RUNTIME}" /t REG_DWORD /d 0 /f'
        )
    return "install your GPU's driver, or for the CPU the extra [cpu] (x86-64) or PoCL (pocl-opencl-icd)"


def convert_opencl_errors[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate `function` to raise DeviceError instead of pyopencl's exceptions."""

    @functools.wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except cl.Error as error:
            lines = str(error).splitlines() or [type(error).__name__]
            compiler_errors = [line for line in lines[1:] if "error" in line.lower()]
            hint = compiler_errors[0] if compiler_errors else "try a smaller --batch-size, or --device cpu"
            raise DeviceError(f"OpenCL failed ({lines[0]}): {hint}") from error

    return call_function
