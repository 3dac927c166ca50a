"""Recording: ops append kernel calls to a graph, and their backward kernels to its tape."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.constants import GELU, NONE, MinusSoftPlus, SoftPlus
from neuronet.engine.device import Device
from neuronet.engine.gradient_buffers import GradientBuffers
from neuronet.engine.kernels import FILLED_BY_REPLAY, Kernel, KernelArgument, get_kernel
from neuronet.engine.memory import BufferView
from neuronet.engine.recurrent import RecurrentState, StateTensors
from neuronet.engine.tensor import ActivationRecord, BlockSlice, StorageBlock, Tensor
from neuronet.engine.weights import Module, Parameter, State

SKIP, SET, ADD = range(3)
FILLED_BY_ENGINE = (*FILLED_BY_REPLAY, "copies", "stream", "stride")
EXPONENTIAL_DERIVATIVES = SoftPlus, MinusSoftPlus, GELU
MIN_DISTRIBUTED_COST = 1 << 20  # multiply-adds; below it, the extra launches cost more than the other units save


@dataclass(frozen=True)
class RecordingMode:
    """The settings of the layer that is being recorded."""

    train: bool = False  # noise is drawn
    update_statistics: bool = False  # running statistics include the batch
    learn: bool = False  # parameters get gradients
    second: Tensor | None = None  # the net's second input
    runs_once: bool = False  # the calls have side effects, so `Plan.repeat_run` skips them


@dataclass(frozen=True)
class AddTo:
    """An output that the kernel adds to instead of overwriting it."""

    tensor: Tensor


@dataclass(frozen=True)
class ThroughActivation:
    """An output that receives a gradient multiplied by the derivative of an activation."""

    target: Tensor | AddTo | BlockSlice
    activation_record: ActivationRecord


@dataclass(frozen=True)
class KernelCall:
    kernel: Kernel
    constants: tuple[tuple[str, int], ...]
    arguments: tuple[BlockSlice | BufferView | NDArray[Any] | int | float | None, ...]
    runs_once: bool = False

    @property
    def is_distributed(self) -> bool:
        return ("DISTRIBUTED", 1) in self.constants

    @property
    def is_whole_batch(self) -> bool:
        """Whether all work-groups run the call together, instead of one work-group per tile."""
        return self.kernel.is_whole_batch or self.is_distributed


class Graph:
    """The calls of one step for up to `batch_size` samples. `Plan(graph)` compiles those recorded since the last plan.

    `random` holds a seed and a step number. Without `learns` nothing is saved for a backward pass. With `carries_state`
    each run starts from the recurrent state that the previous run wrote.
    """

    def __init__(
        self,
        device: Device,
        batch_size: int,
        random: BufferView | None = None,
        learns: bool = True,
        carries_state: bool = False,
    ) -> None:
        self.device, self.batch_size, self.random = device, batch_size, random
        self.learns, self.carries_state = learns, carries_state
        self.layout = device.choose_layout(batch_size, learns)
        self.lanes, self.workers = self.layout.lanes, self.layout.workers
        self.mode = RecordingMode()
        self.calls: list[KernelCall] = []
        self.inputs: list[StorageBlock] = []
        self.noise: list[Tensor] = []
        self.named_outputs: dict[tuple[Module, str], Tensor] = {}
        self.recurrent_states: dict[RecurrentState, StateTensors] = {}
        # If this is a list, updates of running statistics are appended to it, for its owner to record later.
        self.deferred_statistics_updates: list[Callable[[], None]] | None = None
        self.window_scale = 1.0  # multiplies the window length of running statistics
        self.gradients: dict[Tensor, Tensor] = {}
        self._gradient_buffers = GradientBuffers(is_single_tile=batch_size <= self.lanes)
        self._tape: list[Callable[[], None]] = []
        self._aliased_gradients: set[Tensor] = set()
        self._repeats: dict[tuple[Tensor, int], Tensor] = {}
        self._stream_count = 0

    @contextmanager
    def use_mode(self, **changes: Any) -> Iterator[None]:
        """Override fields of `mode` inside the `with` block."""
        previous_mode, self.mode = self.mode, replace(self.mode, **changes)
        try:
            yield
        finally:
            self.mode = previous_mode

    def tensor(self, size: int, copies: int = 0) -> Tensor:
        """Create an output. With `copies` 0 it gets the copy count of the first kernel that writes it."""
        return Tensor(self, size, copies)

    def create_input(self, size: int, needs_gradient: bool = False) -> Tensor:
        """Create a tensor that the host writes. It starts at zero and retains its values between runs."""
        x = Tensor(self, size, 1, StorageBlock(size * self.lanes, is_retained=True))
        x.needs_gradient = needs_gradient
        self.inputs.append(x.block)
        return x

    def create_group_buffer(self, word_count: int) -> BlockSlice:
        """Create `word_count` words for each work-group, which a whole-batch kernel then reduces."""
        return BlockSlice(StorageBlock(word_count, per_group=True), 0, word_count)

    def should_distribute(self, multiply_add_count: int) -> bool:
        """Return the constant DISTRIBUTED for a call: whether to spread the only tile over all compute units."""
        has_idle_units = self.batch_size <= self.lanes and self.device.compute_unit_count > 1
        return has_idle_units and multiply_add_count >= MIN_DISTRIBUTED_COST

    def name_output(self, layer: Module, name: str, tensor: Tensor) -> None:
        """Publish an inner tensor of `layer`, which a ForwardPass can then read or start a gradient from."""
        self.named_outputs[layer, name] = tensor

    def op(self, forward: str, *backward: str, **arguments: Any) -> None:
        """Record the kernel `forward` and tape the kernels `backward`, all with the same named arguments."""
        read_names = [argument.name for argument in get_kernel(forward).arguments if not argument.is_written]
        names = [name for name in read_names if isinstance(arguments.get(name), Tensor)]
        arguments.update(zip(names, self.broadcast_tensors(*(arguments[name] for name in names)), strict=True))
        self.record_call(forward, **arguments)
        self.tape_kernels(*backward, **arguments)

    def record_call(self, name: str, **arguments: Any) -> None:
        """Record a call. Upper-case names are build constants, a NumPy array is a constant table, None is unused."""
        kernel = get_kernel(name)
        constants, values = self._resolve_arguments(kernel, arguments)
        tensors = [value for value in values.values() if isinstance(value, Tensor)]
        copies = max([1, *(tensor.copies for tensor in tensors)])
        for tensor in tensors:
            tensor.copies = tensor.copies or copies
            end_word = (tensor.start + tensor.size * tensor.copies) * self.lanes
            tensor.block.word_count = max(tensor.block.word_count, end_word)
        if "COPIES" in kernel.identifiers:
            constants["COPIES"] = copies
        for copy_index in range(1 if kernel.handles_copies else copies):
            self._stream_count += "stream" in kernel.identifiers
            values.update(copies=copies, stream=self._stream_count)
            bound_values = tuple(
                self._bind_argument(values.get(argument.name), copy_index, kernel.handles_copies)
                for argument in kernel.arguments
            )
            self.calls.append(KernelCall(kernel, tuple(sorted(constants.items())), bound_values, self.mode.runs_once))

    def _resolve_arguments(self, kernel: Kernel, arguments: dict[str, Any]) -> tuple[dict[str, int], dict[str, Any]]:
        """Return the build constants, including MODE_name and SLOPE_name, and the unwrapped argument values."""
        constants = {name: int(arguments[name]) for name in arguments if name.isupper() and name in kernel.identifiers}
        if arguments.get("DISTRIBUTED"):
            constants["DISTRIBUTED"] = 1
        values: dict[str, Any] = {}
        for argument in kernel.arguments:
            name = argument.name
            is_optional = name == "fresh" or name.endswith("_saved")
            if name in FILLED_BY_ENGINE or (is_optional and name not in arguments):
                continue
            value = arguments[name]
            if kernel.has_argument(f"{name}_saved"):
                constants[f"SLOPE_{name}"] = NONE
            if isinstance(value, ThroughActivation):
                constants[f"SLOPE_{name}"] = value.activation_record.kind
                values[f"{name}_saved"] = value.activation_record.saved
                value = value.target
            if argument.is_written:
                is_accumulated = isinstance(value, AddTo | BlockSlice)
                constants[f"MODE_{name}"] = SKIP if value is None else ADD if is_accumulated else SET
                if isinstance(value, BlockSlice):
                    overwrites = kernel.has_argument("fresh") and "fresh" not in arguments
                    values.setdefault("fresh", self._gradient_buffers.register_write(value, overwrites))
            values[name] = value.tensor if type(value) is AddTo else value
        return constants, values

    def _bind_argument(self, value: Any, copy_index: int, spans_all_copies: bool) -> Any:
        if isinstance(value, Tensor):
            word_count = value.size * self.lanes
            offset = value.start * self.lanes + copy_index % value.copies * word_count
            return BlockSlice(value.block, offset, word_count * value.copies if spans_all_copies else word_count)
        if isinstance(value, np.ndarray) and value.dtype != np.int32:
            return value.astype(np.float32)
        return value.view if isinstance(value, State) else value

    def broadcast_tensors(self, *tensors: Tensor) -> list[Tensor]:
        """Return `tensors`, each repeated to the largest copy count among them."""
        copies = max((x.copies for x in tensors), default=1)
        return [self.repeat_tensor(x, copies) for x in tensors]

    def repeat_tensor(self, x: Tensor, copies: int) -> Tensor:
        if x.copies == copies:
            return x
        if (x, copies) not in self._repeats:
            y = self._repeats[x, copies] = self.tensor(x.size, copies)
            self.record_call("Repeat", x=x, y=y, size=x.size)
            self.tape_kernels("RepeatGrad", x=x, y=y, size=x.size)
        return self._repeats[x, copies]

    def tape_kernels(self, *backward: str, **arguments: Any) -> None:
        """Tape the kernels `backward`. Their argument `dx` is the gradient of the argument `x`."""

        def needs_gradient(value: Any) -> bool:
            if isinstance(value, Parameter):
                return self.mode.learn
            return isinstance(value, Tensor) and value.needs_gradient

        def record_kernels() -> None:
            for kernel in kernels:
                self._record_backward_kernel(kernel, arguments, required_names)

        kernels = [get_kernel(name) for name in backward]
        gradients = [argument for kernel in kernels for argument in _find_gradient_arguments(kernel, arguments)]
        outputs = [arguments[gradient.name[1:]] for gradient in gradients if not gradient.is_written]
        written_names = [gradient.name for gradient in gradients if gradient.is_written]
        required_names = {name for name in written_names if needs_gradient(arguments[name[1:]])}
        if required_names:
            self.tape_callback(record_kernels, *outputs)

    def _record_backward_kernel(self, kernel: Kernel, arguments: dict[str, Any], required_names: set[str]) -> None:
        """Record `kernel`, unless it writes gradients and none of them is in `required_names`."""
        gradient_arguments = _find_gradient_arguments(kernel, arguments)
        written_names = [argument.name for argument in gradient_arguments if argument.is_written]
        if written_names and required_names.isdisjoint(written_names):
            return
        gradients: dict[str, Any] = {
            argument.name: self._get_gradient_or_zeros(arguments[argument.name[1:]])
            for argument in gradient_arguments
            if not argument.is_written
        }
        duplicates: list[tuple[Tensor, Tensor]] = []  # a tensor that is passed twice needs two gradient outputs
        for index, name in enumerate(written_names):
            x = arguments[name[1:]]
            if name not in required_names:
                gradients[name] = None
            elif any(arguments[earlier_name[1:]] is x for earlier_name in written_names[:index]):
                gradients[name] = self.tensor(x.size, x.copies)
                duplicates.append((x, gradients[name]))
            elif kernel.has_argument(f"{name}_saved") and f"{name}_saved" not in arguments:
                gradients[name] = self.get_fused_gradient_target(x)
            else:
                gradients[name] = self.get_gradient_target(x)
        self.record_call(kernel.name, **arguments, **gradients)
        for x, gradient in duplicates:
            self.accumulate_gradient(x, gradient)

    def tape_callback(self, callback: Callable[[], None], *outputs: Tensor) -> None:
        """Tape `callback`, which the backward pass calls if a gradient reaches one of `outputs`."""
        if self.learns:
            for y in outputs:
                y.needs_gradient = True
            self._tape.append(lambda: callback() if any(y in self.gradients for y in outputs) else None)

    def tape_identity(self, y: Tensor, *inputs: Tensor) -> None:
        """Tape that the gradient of `y` is added to that of each of `inputs`."""

        def propagate_gradient() -> None:
            for x in inputs:
                self.accumulate_gradient(x, self.gradients[y])

        if any(x.needs_gradient for x in inputs):
            self.tape_callback(propagate_gradient, y)

    def tape_gradient_source(self, callback: Callable[[], None]) -> None:
        """Tape `callback`, which every backward pass calls. A loss starts its gradient this way."""
        self._tape.append(callback)

    def _get_gradient_or_zeros(self, y: Tensor) -> Tensor:
        return self.gradients[y] if y in self.gradients else y.detach().apply_affine(0.0)

    def accumulate_gradient(self, x: Tensor, gradient: Tensor) -> None:
        """Add `gradient` to the gradient of `x`. The first term is aliased, not copied."""
        if not x.needs_gradient:
            return
        if x in self.gradients:
            self.gradients[x] += gradient
            self._aliased_gradients.discard(x)
        else:
            self.gradients[x] = gradient
            self._aliased_gradients.add(x)

    def get_gradient_target(self, x: Tensor | Parameter) -> Tensor | AddTo | BlockSlice:
        """Return the argument through which a kernel adds to the gradient of `x`."""
        if isinstance(x, Parameter):
            return self._gradient_buffers.get_slice(x)
        if x not in self.gradients:
            self.gradients[x] = self.tensor(x.size, x.copies)
            return self.gradients[x]
        if x in self._aliased_gradients:
            self._aliased_gradients.discard(x)
            self.gradients[x] = self.gradients[x].apply_affine(1.0)
        return AddTo(self.gradients[x])

    def get_fused_gradient_target(self, x: Tensor) -> Tensor | AddTo | BlockSlice | ThroughActivation:
        """Return the target for a kernel that can apply the derivative of the activation that produced `x`.

        A retained `x` is not fused, because its own gradient must stay readable.
        """
        record = x.activation_record
        if record is None or x.block.is_retained:
            return self.get_gradient_target(x)
        if record.kind in EXPONENTIAL_DERIVATIVES and not self.layout.fuses_activations:
            return self.get_gradient_target(x)
        return ThroughActivation(self.get_gradient_target(record.linear), record)

    def record_backward(self, seeds: Iterable[tuple[Tensor, Tensor]] = ()) -> None:
        """Record the backward pass, from the losses and the (tensor, gradient) `seeds` to the nets' gradients."""
        self.gradients, self._aliased_gradients = {}, set()
        for x, gradient in seeds:
            self.accumulate_gradient(x, gradient)
        for callback in reversed(self._tape):
            callback()
        for arguments in self._gradient_buffers.iterate_reductions():
            self.record_call("SumGradients", **arguments)


def _find_gradient_arguments(kernel: Kernel, arguments: dict[str, Any]) -> list[KernelArgument]:
    """Return each argument `dx` of `kernel` for which `arguments` has `x` but not `dx`."""
    return [
        argument for argument in kernel.arguments if argument.name not in arguments and argument.name[1:] in arguments
    ]
