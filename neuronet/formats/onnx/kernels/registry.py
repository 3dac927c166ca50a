"""The table from kernel names to their translations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.formats.onnx.builder import Value

type Array = NDArray[Any]
TRANSLATIONS: dict[str, Callable[..., Value | Array]] = {}


def register_translation[F: Callable[..., Value | Array]](*kernel_names: str) -> Callable[[F], F]:
    """Register a function that returns the value of the kernel's first output argument.

    Its parameters are filled by name from the call's build constants and arguments. A tensor arrives as a flat Value
    that holds all of its copies; a weight or a table arrives as a flat array that may be padded at the end.
    """

    def add_translation(function: F) -> F:
        TRANSLATIONS.update(dict.fromkeys(kernel_names, function))
        return function

    return add_translation


def unpack_array(array: Array, *shape: int) -> Array:
    """Return the leading values of a padded array in `shape`."""
    return array.ravel()[: np.prod(shape)].reshape(shape)
