"""The table of layers, shapes and weight counts that `repr(net)` returns."""

import math
from collections.abc import Sequence

from neuronet.engine.weights import Parameter
from neuronet.layers.base import CNeuronBaseOCL


def count_weights(layer: CNeuronBaseOCL) -> int:
    """Return the number of trainable values, including biases."""
    return sum(math.prod(array.shape) for _, array in layer.iterate_arrays("") if isinstance(array, Parameter))


def _format_shape(layer: CNeuronBaseOCL) -> str:
    description = layer.GetLayerInfo()
    sizes = [description.multiply_fields([factor]) for factor in layer.gives]
    if math.prod(sizes) != layer.Neurons():  # the layer computes its output size itself
        sizes = [layer.Neurons()]
    return " x ".join(str(size) for size in sizes if size != 1) or "1"


def format_summary(layers: Sequence[CNeuronBaseOCL]) -> str:
    rows = [("", "layer", "output", "weights")]
    rows += [
        (str(index), type(layer).__name__, _format_shape(layer), f"{count_weights(layer):,}")
        for index, layer in enumerate(layers)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, "><>>", widths, strict=True))
        for row in rows
    ]
    return "\n".join([f"CNet: {len(layers)} layers, {sum(map(count_weights, layers)):,} weights", *lines])
