"""The inputs of a reference layer, and the registry of reference layers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

# The original's forward-pass bugs. Each is a switch that exists here and nowhere in the product.
ORIGINAL_BUGS = frozenset(
    {
        "norm_by_variance",  # rows are divided by their sample variance, and only when it exceeds 1
        "original_statistics",  # BatchNorm: first call skipped, another recurrence, no epsilon
        "normalized_differences",  # ConcatDiff normalises each row
        "real_projection",  # complex attention projects with a real convolution
        "no_complex_gelu",  # the complex convolution has no GELU
        "last_as_mean",  # the complex norm's mean keeps the last element alone, and there is no epsilon
        "complex_sum",  # complex scores are divided by their complex sum
        "running_sum",  # MHConv does not clear its accumulator between a head's outputs
        "stray_bias",  # MHConv takes a foreign weight as the bias when a head has 4n + 3 inputs
        "extra_expert",  # k + 1 experts are kept
        "half_product",  # half of an element-wise product stays 1
    }
)

REFERENCE_LAYERS = {}


def register_reference(type_id):
    """Register `function(scope, description, x, second) -> y`, where x and y are (batch, size)."""

    def register_function(function):
        REFERENCE_LAYERS[type_id] = function
        return function

    return register_function


@dataclass(frozen=True)
class Scope:
    """A view of named arrays under a dotted prefix: `(scope / "blocks" / 0)["key"]` is "<prefix>.blocks.0.key"."""

    values: dict = field(default_factory=dict)  # weights and running statistics
    noise: dict = field(default_factory=dict)  # random numbers, named like weights
    noise_source: Iterator = iter(())  # supplies what `noise` lacks, in the order of the layers' requests
    losses: list = field(default_factory=list)  # what layers add to each sample's loss
    train: bool = False
    updates_statistics: bool = True  # False freezes running statistics in train mode, as the gradient does
    bugs: frozenset = frozenset()
    descriptions: tuple = ()  # of all layers
    prefix: str = ""

    def __truediv__(self, name):
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __getitem__(self, name):
        return np.asarray(self.values[self.prefix + name], dtype=float)

    def __setitem__(self, name, value):
        self.values[self.prefix + name] = value

    def __contains__(self, name):
        return self.prefix + name in self.values

    @property
    def weights(self):
        """The array of a layer that has only one, which is stored under the layer's name."""
        return np.asarray(self.values[self.prefix[:-1]], dtype=float)

    def get_noise(self, name, *shape):
        if self.prefix + name not in self.noise:
            self.noise[self.prefix + name] = np.asarray(next(self.noise_source), dtype=float)
        return np.reshape(self.noise[self.prefix + name], shape)

    def get_root(self):
        return replace(self, prefix="")

    def has_bug(self, name):
        assert name in ORIGINAL_BUGS
        return name in self.bugs


def run_forward(scope, descriptions, x, second=None):
    """Return every layer's output, for a net whose layer 0 is the input."""
    scope, outputs = replace(scope, descriptions=descriptions), [np.asarray(x, dtype=float)]
    for index, description in enumerate(descriptions[1:], 1):
        y = REFERENCE_LAYERS[description.type](scope / index, description, outputs[-1], second)
        outputs.append(y.reshape(len(y), -1))
    return outputs
