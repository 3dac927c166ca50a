"""Translates the kernel calls that layers record into ONNX nodes, so that no layer needs export code."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from neuronet.engine.device import Device, WorkLayout
from neuronet.engine.graph import ADD, Graph, KernelCall
from neuronet.engine.memory import BufferView
from neuronet.engine.tensor import BlockSlice, StorageBlock, Tensor
from neuronet.errors import NeuroNetError
from neuronet.formats.onnx.builder import ModelBuilder, Value, concatenate
from neuronet.formats.onnx.kernels import TRANSLATIONS
from neuronet.layer_plans import record_layers
from neuronet.layers.base import CNeuronBaseOCL


class GraphTranslator:
    """Records layers for one sample in inference mode, and appends their translation to `builder`.

    With `carries_state`, each recurrent state becomes an input `state.NAME` of the model, and its new value an entry
    `next_state.NAME` of `state_outputs`. Otherwise every state is zero.
    """

    def __init__(self, device: Device, carries_state: bool = False) -> None:
        self.builder, self._graph, self._carries_state = ModelBuilder(), Graph(device, 1, learns=False), carries_state
        # A GPU's layout would split attention and the scan into chunks.
        self._graph.layout, self._graph.lanes, self._graph.workers = WorkLayout(1, 1, 1), 1, 1
        self._segments: dict[StorageBlock, list[tuple[int, Value]]] = defaultdict(list)  # (offset, value), oldest first
        self.state_outputs: dict[str, Value] = {}

    def translate_layers(self, layers: Sequence[CNeuronBaseOCL], x: Value, second: Value | None = None) -> Value:
        """Return the flat output of the last of `layers`, which start at a net's layer 1. An error names the layer."""
        tensor = self._bind_value(self._graph.create_input(x.size), x)
        second_tensor = None if second is None else self._bind_value(self._graph.create_input(second.size), second)
        for index, layer in enumerate(layers, 1):
            call_count = len(self._graph.calls)
            tensor = record_layers([layer], tensor, second_tensor, train=False)[-1]
            recorded_states = self._graph.recurrent_states
            states = {name: recorded_states[s] for name, s in layer.iterate_states(str(index)) if s in recorded_states}
            for name, state in states.items():
                self._bind_value(state.previous, self._create_state(name, state.previous.size))
            try:
                for call in self._graph.calls[call_count:]:
                    self._translate_call(call)
            except NeuroNetError as error:
                raise NeuroNetError(f"{layer.label} cannot be exported to ONNX: {error}") from None
            for name, state in states.items():
                next_state = self._read_tensor(state.previous if state.next is None else state.next)
                self.state_outputs[f"next_state.{name}"] = next_state.reshape(1, -1)
        return self._read_tensor(tensor)

    def _create_state(self, name: str, size: int) -> Value:
        if self._carries_state:
            return self.builder.add_input(f"state.{name}", (1, size))
        return self.builder.to_value(0).broadcast_to(size)

    def _bind_value(self, tensor: Tensor, value: Value) -> Tensor:
        self._segments[tensor.block].append((tensor.start, value.reshape(-1)))
        return tensor

    def _read_tensor(self, tensor: Tensor) -> Value:
        return self._read_slice(tensor.block, tensor.start, tensor.start + tensor.size * tensor.copies)

    def _read_slice(self, block: StorageBlock, start: int, stop: int) -> Value:
        """Assemble the range from the latest values written to it."""
        offset, value = next((o, v) for o, v in reversed(self._segments[block]) if o < stop and start < o + v.size)
        first, last = max(start, offset), min(stop, offset + value.size)
        parts = [self._read_slice(block, start, first)] if start < first else []
        parts.append(value[first - offset : last - offset])
        return concatenate(parts + ([self._read_slice(block, last, stop)] if last < stop else []))

    def _resolve_argument(self, argument: Any) -> Any:
        if isinstance(argument, BlockSlice):
            return self._read_slice(argument.block, argument.offset, argument.offset + argument.size)
        return argument.read() if isinstance(argument, BufferView) else argument

    def _translate_call(self, call: KernelCall) -> None:
        if call.kernel.name not in TRANSLATIONS:
            raise NeuroNetError(f"the kernel {call.kernel.name} has no translation")
        translate, constants = TRANSLATIONS[call.kernel.name], dict(call.constants)
        arguments: dict[str, Any] = dict(zip((a.name for a in call.kernel.arguments), call.arguments, strict=True))
        parameters = inspect.signature(translate).parameters
        inputs = {name: self._resolve_argument(value) for name, value in arguments.items() if name in parameters}
        inputs |= {name: value for name, value in constants.items() if name in parameters or "constants" in parameters}
        result = self.builder.to_value(translate(**inputs)).reshape(-1)
        output_name = next(argument.name for argument in call.kernel.arguments if argument.is_written)
        output = arguments[output_name]
        if constants[f"MODE_{output_name}"] == ADD:
            result += self._resolve_argument(output)
        self._segments[output.block].append((output.offset, result))
