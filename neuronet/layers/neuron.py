"""The interface between a layer and the engine (shapes, submodules, forward pass), and the registry of layer types."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from neuronet.constants import ENUM_ACTIVATION, NONE
from neuronet.description import MAX_SIZE, CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.errors import NeuroNetError

MAX_BLOCKS = 64
Factors = tuple[str | int, ...]


class Neuron(Module):
    """A subclass declares its sizes as products of description fields, and implements `build` and `feedForward`."""

    type_id: ClassVar[int]
    fields: ClassVar[tuple[str, ...]] = ()  # the fields it reads, in the order of Init; each must be at least 1
    optional_fields: ClassVar[tuple[str, ...]] = ()  # those of `fields` that may be 0 or empty
    takes: ClassVar[Factors | None] = None  # None: any input size
    gives: ClassVar[Factors] = ("count",)
    takes_second: ClassVar[Factors] = (0,)
    second_is_time: ClassVar[bool] = False
    truncates_second_input: ClassVar[bool] = False  # a longer second input is accepted, and its first values used
    has_activation: ClassVar[bool] = False
    loss_is_at_input: ClassVar[bool] = False  # the gradient that compute_error returns refers to the layer's input

    def __init__(self) -> None:
        self._description, self._index, self._input_size, self._output_size = CLayerDescription(), 0, 0, 0
        self._previous_layers: Sequence[Neuron] = ()
        self.is_training, self.second_size = True, 0

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        """Create the submodules and parameters, as attributes. `inputs` is the output size of the layer below."""

    def feedForward(self, x: Tensor) -> Tensor:
        """Record the forward pass. The net's second input is `x.graph.mode.second`."""
        raise NotImplementedError

    def record_loss(self, x: Tensor, y: Tensor, target: Tensor) -> Tensor | None:
        """Record each sample's loss from the layer's input `x` and output `y`. None selects half the squared error."""
        return None

    def compute_output_size(self, desc: CLayerDescription) -> int:
        return desc.multiply_fields(self.gives)

    @property
    def label(self) -> str:
        return f"layer {self._index} ({type(self).__name__})"

    @property
    def activation(self) -> ENUM_ACTIVATION:
        activation = self._description.activation
        return activation if self.has_activation and activation is not None else NONE

    def set_description(self, description: CLayerDescription, index: int) -> None:
        self._index = index
        try:
            desc = self._description = description.copy_validated()
            for name in self.fields:
                self._validate_field(name, desc.get_field(name))
            self._output_size, self.second_size = (
                self.compute_output_size(desc),
                desc.multiply_fields(self.takes_second),
            )
            if not 0 < self._output_size <= MAX_SIZE or self.second_size > MAX_SIZE:
                raise NeuroNetError(f"it has {max(self._output_size, self.second_size)} values, not 1 to {MAX_SIZE}")
        except NeuroNetError as error:
            raise NeuroNetError(f"{self.label}: {error}") from None

    def _validate_field(self, name: str, value: float | list[int]) -> None:
        if isinstance(value, float) and not math.isfinite(value):
            raise NeuroNetError(f"{name} must be finite, not {value}")
        if (not value and name not in self.optional_fields) or (isinstance(value, list) and not all(value)):
            raise NeuroNetError(f"{name} must be at least 1, not {value}")

    def connect_input(self, input_size: int, previous_layers: Sequence["Neuron"] = ()) -> None:
        """Validate `input_size`, the output size of the layer below, and build the layer."""
        desc, self._previous_layers = self._description, previous_layers
        try:
            if self.takes is not None and desc.multiply_fields(self.takes) != input_size:
                names = " * ".join(map(str, self.takes))
                raise NeuroNetError(
                    f"{names} is {desc.multiply_fields(self.takes)}, but the layer below gives {input_size}"
                )
            self.build(desc, input_size)
        except NeuroNetError as error:
            raise NeuroNetError(f"{self.label}: {error}") from None
        self._input_size = input_size

    def record_forward(self, x: Tensor) -> Tensor:
        try:
            y = self.feedForward(x)
        except NeuroNetError as error:
            raise NeuroNetError(f"{self.label}: {error}") from None
        if y.size != self._output_size:
            raise NeuroNetError(f"{self.label}: feedForward gives {y.size} values, but it declares {self._output_size}")
        return y


def second_input(x: Tensor) -> Tensor:
    """Return the second input of the net in whose forward pass `x` is."""
    second = x.graph.mode.second
    if second is None:
        raise NeuroNetError("it needs the net's second input")
    return second


def validate_size(name: str, size: int, limit: int = MAX_SIZE) -> None:
    if size > limit:
        raise NeuroNetError(f"{name} is {size}; the limit is {limit}")


def get_block_indices(desc: CLayerDescription) -> range:
    validate_size("layers", desc.layers, MAX_BLOCKS)
    return range(desc.layers)


LayerClass = TypeVar("LayerClass", bound=type[Neuron])
REGISTRY: dict[int, type[Neuron]] = {}


def register(type_id: int) -> Callable[[LayerClass], LayerClass]:
    """Register a layer class for descriptions whose `type` is `type_id`. Ids from 0x10000 on are unreserved."""

    def register_class(layer: LayerClass) -> LayerClass:
        registered = REGISTRY.get(type_id)
        if registered and registered.__name__ != layer.__name__:
            raise NeuroNetError(f"type {type_id:#x} is already {registered.__name__}")
        layer.type_id, REGISTRY[type_id] = type_id, layer
        return layer

    return register_class
