"""Compiles an exported expert with g++ against shim.h."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SHIM = Path(__file__).with_name("shim.h")
WARNING_FLAGS = "-std=c++20 -nostdinc -Wall -Wextra -Wshadow -Wconversion -Wno-unused-parameter -Werror"
# A sanitizer's finding goes to stderr as "runtime error", which conftest.py turns into a failure.
BUILD_FLAGS = (
    "-shared -fPIC -ffp-contract=off -fvisibility-inlines-hidden "
    "-fsanitize=bounds-strict,integer-divide-by-zero,float-divide-by-zero,float-cast-overflow"
)
RESOURCE_SIZES = {"uchar": 1, "double": 8}


def compile_expert(source_path):
    """Return the path of the shared library. Only the #property and #resource lines are changed."""
    if not shutil.which("g++"):
        pytest.skip("g++ is not on PATH")

    def declare_resource(match):
        file_name, data_type, name = match.groups()
        path = source_path.with_name(file_name)
        assembly = rf".section .rodata\n.balign 8\n.hidden {name}\n.globl {name}\n{name}: .incbin \"{path}\"\n.text"
        return (
            f'asm("{assembly}"); extern const {data_type} {name}[{path.stat().st_size // RESOURCE_SIZES[data_type]}];'
        )

    source = re.sub("^#property .*", "", source_path.read_text(encoding="ascii"), flags=re.MULTILINE)
    source = re.sub(r'^#resource "(.+)" as (\w+) (\w+)\[\]$', declare_resource, source, flags=re.MULTILINE)
    library_path = source_path.with_suffix(".so")
    # The host sets the inputs, so they are variables in the library; the first pass checks them as constants.
    for flags in ("-fsyntax-only", "-Dinput=const"), (*BUILD_FLAGS.split(), "-o", library_path):
        command = ["g++", *WARNING_FLAGS.split(), *flags, "-include", SHIM, "-x", "c++", "-"]
        process = subprocess.run(command, input=source, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
    return library_path
