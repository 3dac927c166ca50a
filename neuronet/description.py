"""CLayerDescription, and the list that holds them."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from neuronet.constants import ADAM, ENUM_ACTIVATION, ENUM_OPTIMIZATION, NONE, SGD, TANH, defNeuron
from neuronet.errors import NeuroNetError

MAX_SIZE = 1 << 24
Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_SIZE)]
Uint = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
Uints = Annotated[list[Uint], msgspec.Meta(max_length=64)]


class CLayerDescription(msgspec.Struct, forbid_unknown_fields=True):
    """The configuration of a layer. docs/layers.md lists which fields each type reads; a misspelt field raises."""

    type: Uint = defNeuron
    count: Size = 0
    window: Size = 1
    window_out: Size = 0
    step: Size = 1
    layers: Size = 1
    variables: Size = 1
    batch: Uint = 10_000
    activation: ENUM_ACTIVATION | None = TANH
    optimization: ENUM_OPTIMIZATION = ADAM
    probability: float = 0.1
    windows: Uints = []
    units: Uints = []
    heads: Uints = []
    radius: Annotated[list[float], msgspec.Meta(max_length=64)] = []

    def Copy(self, source: "CLayerDescription") -> bool:
        copy = source.copy_validated()
        for name in self.__struct_fields__:
            setattr(self, name, getattr(copy, name))
        return True

    def copy_validated(self) -> "CLayerDescription":
        """Return a validated copy with built-in types. A float such as 1e4 converts to an integer, as in MQL5."""
        try:
            builtin_values = msgspec.to_builtins(self, enc_hook=lambda value: np.array(value).astype(float).tolist())
            copy = msgspec.convert(builtin_values, CLayerDescription, strict=False)
        except (msgspec.ValidationError, TypeError, ValueError) as error:
            raise NeuroNetError(str(error).replace("$.", "")) from None
        if copy.optimization not in (ADAM, SGD):
            raise NeuroNetError(f"optimization {copy.optimization.name} is not supported; the nearest is ADAM")
        copy.activation = NONE if copy.activation is None else copy.activation
        return copy

    def get_field(self, name: str) -> Any:
        """Return a field by `name`, or a list entry by a name such as "units[1]"."""
        field_name, _, index = name.rstrip("]").partition("[")
        value = getattr(self, field_name)
        if index and int(index) >= len(value):
            raise NeuroNetError(f"{name} is missing: {field_name} has {len(value)} entries")
        return value[int(index)] if index else value

    def set_field(self, name: str, value: Any) -> None:
        field_name, _, index = name.rstrip("]").partition("[")
        if index:
            entries = getattr(self, field_name)
            entries += [0] * (int(index) + 1 - len(entries))
            entries[int(index)] = value
        else:
            setattr(self, name, value)

    def multiply_fields(self, factors: Sequence[str | int]) -> int:
        return math.prod(self.get_field(name) if isinstance(name, str) else name for name in factors)


class CArrayObj(list[CLayerDescription]):
    """A list with MQL5's method names, for `CreateDescriptions`."""

    def Add(self, item: CLayerDescription) -> bool:
        self.append(item)
        return True

    def At(self, index: int) -> CLayerDescription:
        return self[index]

    def Total(self) -> int:
        return len(self)

    def Clear(self) -> None:
        self.clear()
