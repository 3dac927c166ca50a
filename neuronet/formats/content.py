"""A net's stored content apart from its arrays, which every file format exchanges with CNet."""

from typing import NamedTuple

import msgspec

from neuronet.description import CLayerDescription

MAX_LAYERS = 256


class SaveHeader(NamedTuple):
    """The arguments of `CNet.Save`, which `CNet.Load` returns."""

    error: float = 0.0
    undefine: float = 0.0
    forecast: float = 0.0
    time: int = 0


class NetContent(msgspec.Struct):
    """`training` holds each layer's train flag. `error` is the running mean over `error_count` training steps."""

    layers: list[CLayerDescription]
    training: list[bool]
    error: float = 0.0
    error_count: int = msgspec.field(name="errors_seen", default=0)
    header: SaveHeader = SaveHeader()
