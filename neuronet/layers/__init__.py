"""The layers, one family in each module. Importing this package registers them all."""

from neuronet.layers import (
    basic,
    complex,
    embedding,
    feedforward,
    forecast,
    mamba,
    periodic,
    probabilistic,
    relative,
    series,
    stacks,
)

__all__ = [
    "basic",
    "complex",
    "embedding",
    "feedforward",
    "forecast",
    "mamba",
    "periodic",
    "probabilistic",
    "relative",
    "series",
    "stacks",
]
