"""Builds an ONNX model from NumPy-style expressions on values with static shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from neuronet import __version__
from neuronet.errors import NeuroNetError

# MetaTrader 5 embeds ONNX Runtime 1.14 or later, which rejects the `onnx` package's default versions.
OPSET_VERSION, IR_VERSION = 13, 7
MAX_MODEL_BYTES = 2_000_000_000  # a protobuf message must be smaller than 2 GiB

type Operand = Value | ArrayLike
type Shape = tuple[int, ...]


def _get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class ModelBuilder:
    """Collects the inputs, constants and nodes of one ONNX graph."""

    def __init__(self) -> None:
        self._inputs: list[Value] = []
        self._constants: dict[tuple[str, Shape, bytes], Value] = {}
        self._nodes: list[onnx.NodeProto] = []

    def add_input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> Value:
        self._inputs.append(Value(self, name, shape, dtype))
        return self._inputs[-1]

    def to_value(self, operand: Operand, dtype: DTypeLike = np.float32) -> Value:
        """Return `operand` if it is a Value, else a constant of `dtype`. Equal constants are stored once."""
        if isinstance(operand, Value):
            return operand
        array = np.asarray(operand, dtype)
        key = array.dtype.str, array.shape, array.tobytes()
        return self._constants.setdefault(key, Value(self, f"c{len(self._constants)}", array.shape, array.dtype))

    def add_node(
        self, op_type: str, inputs: Sequence[Value], shape: Shape, dtype: DTypeLike, **attributes: Any
    ) -> Value:
        """Append an operator and return its last output, which has `shape` and `dtype`."""
        output = Value(self, f"v{len(self._nodes)}", shape, dtype)
        output_names = [f"{output.name}_values", output.name] if op_type == "TopK" else [output.name]
        self._nodes.append(helper.make_node(op_type, [value.name for value in inputs], output_names, **attributes))
        return output

    def serialize_model(self, outputs: Mapping[str, Value]) -> bytes:
        """Return the model file's bytes, without the nodes and constants that no output depends on."""
        nodes = [helper.make_node("Identity", [value.name], [name]) for name, value in outputs.items()]
        required_names = {value.name for value in outputs.values()}
        for node in reversed(self._nodes):
            if node.output[-1] in required_names:
                required_names.update(node.input)
                nodes.append(node)
        constants = {value: data for (_, _, data), value in self._constants.items() if value.name in required_names}
        if (byte_count := sum(map(len, constants.values()))) > MAX_MODEL_BYTES:
            raise NeuroNetError(f"the ONNX model needs {byte_count:,} bytes; the limit is {MAX_MODEL_BYTES:,}")

        def describe_value(name: str, value: Value) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, _get_element_type(value.dtype), value.shape)

        graph = helper.make_graph(
            nodes[::-1],
            "neuronet",
            [describe_value(value.name, value) for value in self._inputs],
            [describe_value(name, value) for name, value in outputs.items()],
            [
                numpy_helper.from_array(np.frombuffer(data, value.dtype).reshape(value.shape), value.name)
                for value, data in constants.items()
            ],
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
            ir_version=IR_VERSION,
            producer_name="neuronet",
            producer_version=__version__,
        )
        return bytes(model.SerializeToString())


class Value:
    """A tensor of an ONNX graph. Operators and methods follow NumPy's names and broadcasting rules.

    A number or an array in an expression becomes a constant of the Value's dtype. `/` on integers truncates.
    """

    __array_ufunc__ = None  # makes `ndarray + Value` call Value.__radd__

    def __init__(self, builder: ModelBuilder, name: str, shape: Shape, dtype: DTypeLike) -> None:
        self.builder, self.name, self.shape, self.dtype = builder, name, tuple(map(int, shape)), np.dtype(dtype)
        self.size = math.prod(self.shape)
        self._reshape_source = self

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("an ONNX value has no truth value; use where()")

    def _create_indices(self, indices: ArrayLike) -> Value:
        return self.builder.to_value(indices, np.int64)

    def apply_unary(self, op_type: str, **attributes: Any) -> Value:
        """Apply an operator that preserves shape and dtype, such as "Sqrt" or "Softmax"."""
        source = self if "axis" in attributes else self._reshape_source
        return self.builder.add_node(op_type, [source], source.shape, self.dtype, **attributes).reshape(*self.shape)

    def apply_binary(self, op_type: str, other: Operand, result_dtype: DTypeLike | None = None) -> Value:
        other = self.builder.to_value(other, self.dtype)
        shape, source = np.broadcast_shapes(self.shape, other.shape), self._reshape_source
        if source is not self and other.shape in ((), self.shape):  # reshaping last lets Reshape nodes merge
            other = other.reshape(*source.shape) if other.shape else other
            return source.apply_binary(op_type, other, result_dtype).reshape(*shape)
        return self.builder.add_node(op_type, [self, other], shape, result_dtype or self.dtype)

    def __add__(self, other: Operand) -> Value:
        return self.apply_binary("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply_binary("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply_binary("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply_binary("Div", other)

    def __mod__(self, other: Operand) -> Value:
        return self.apply_binary("Mod", other)

    def __gt__(self, other: Operand) -> Value:
        return self.apply_binary("Greater", other, np.bool_)

    def __lt__(self, other: Operand) -> Value:
        return self.apply_binary("Less", other, np.bool_)

    def __and__(self, other: Operand) -> Value:
        return self.apply_binary("And", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply_binary("Or", other)

    def __neg__(self) -> Value:
        return self.apply_unary("Neg")

    def __abs__(self) -> Value:
        return self.apply_unary("Abs")

    def __rsub__(self, other: ArrayLike) -> Value:
        return self.builder.to_value(other, self.dtype) - self

    def __rtruediv__(self, other: ArrayLike) -> Value:
        return self.builder.to_value(other, self.dtype) / self

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: Operand) -> Value:
        """Multiply stacks of matrices; both operands need two axes or more."""
        other = self.builder.to_value(other, self.dtype)
        shape = *np.broadcast_shapes(self.shape[:-2], other.shape[:-2]), self.shape[-2], other.shape[-1]
        return self.builder.add_node("MatMul", [self, other], shape, self.dtype)

    def __rmatmul__(self, other: ArrayLike) -> Value:
        return self.builder.to_value(other, self.dtype) @ self

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Value:
        """Index with integers and with slices whose step is positive."""
        keys = key if isinstance(key, tuple) else (key,)
        selections = [range(size)[k] for k, size in zip(keys, self.shape, strict=False)]
        ranges = [r if isinstance(r, range) else range(r, r + 1) for r in selections]
        result, trailing_shape = self, self.shape[len(keys) :]
        if (shape := (*map(len, ranges), *trailing_shape)) != self.shape:
            bounds = [r.start for r in ranges], [r.stop for r in ranges], range(len(keys)), [r.step for r in ranges]
            result = self.builder.add_node("Slice", [self, *map(self._create_indices, bounds)], shape, self.dtype)
        return result.reshape(*(len(r) for r in selections if isinstance(r, range)), *trailing_shape)

    def equal(self, other: Operand) -> Value:
        return self.apply_binary("Equal", other, np.bool_)

    def maximum(self, other: Operand) -> Value:
        return self.apply_binary("Max", other)

    def minimum(self, other: Operand) -> Value:
        return self.apply_binary("Min", other)

    def astype(self, dtype: DTypeLike) -> Value:
        if self.dtype == dtype:
            return self
        return self.builder.add_node("Cast", [self], self.shape, dtype, to=_get_element_type(dtype))

    def reshape(self, *shape: int) -> Value:
        """Consecutive calls produce one Reshape node."""
        source, shape = self._reshape_source, np.broadcast_to(0, self.shape).reshape(shape).shape
        if shape in (self.shape, source.shape):
            return self if shape == self.shape else source
        result = self.builder.add_node("Reshape", [source, self._create_indices(shape)], shape, self.dtype)
        result._reshape_source = source
        return result

    def transpose(self, *axes: int) -> Value:
        shape, moved_axes = tuple(self.shape[axis] for axis in axes), [axis for axis in axes if self.shape[axis] > 1]
        if moved_axes == sorted(moved_axes):
            return self.reshape(*shape)
        return self.builder.add_node("Transpose", [self], shape, self.dtype, perm=axes)

    def broadcast_to(self, *shape: int) -> Value:
        if shape == self.shape:
            return self
        return self.builder.add_node("Expand", [self, self._create_indices(shape)], shape, self.dtype)

    def take(self, indices: Operand) -> Value:
        """Gather along axis 0."""
        indices = self.builder.to_value(indices, np.int64)
        return self.builder.add_node("Gather", [self, indices], (*indices.shape, *self.shape[1:]), self.dtype)

    def _reduce_axis(self, op_type: str, axis: int, keepdims: bool) -> Value:
        axis %= len(self.shape)
        shape = *self.shape[:axis], *[1] * keepdims, *self.shape[axis + 1 :]
        if op_type == "ReduceSum":  # the only reduction whose axes are an input in opset 13
            inputs = [self, self._create_indices([axis])]
            return self.builder.add_node(op_type, inputs, shape, self.dtype, keepdims=int(keepdims))
        return self.builder.add_node(op_type, [self], shape, self.dtype, axes=[axis], keepdims=int(keepdims))

    def sum(self, axis: int = -1, keepdims: bool = False) -> Value:
        return self._reduce_axis("ReduceSum", axis, keepdims)

    def mean(self, axis: int = -1, keepdims: bool = False) -> Value:
        return self._reduce_axis("ReduceMean", axis, keepdims)

    def max(self, axis: int = -1, keepdims: bool = False) -> Value:
        return self._reduce_axis("ReduceMax", axis, keepdims)

    def min(self, axis: int = -1, keepdims: bool = False) -> Value:
        return self._reduce_axis("ReduceMin", axis, keepdims)

    def argmax(self) -> Value:
        """Return the first index of the maximum along the last axis."""
        return self.builder.add_node("ArgMax", [self], self.shape[:-1], np.int64, axis=-1, keepdims=0)

    def scatter_by_rank(self, values: NDArray[Any], default: float) -> Value:
        """Return values[r] at the r-th largest element of the last axis, and `default` for r >= len(values).

        The lower index wins a tie.
        """
        builder, top_shape = self.builder, (*self.shape[:-1], len(values))
        indices = builder.add_node("TopK", [self, self._create_indices([len(values)])], top_shape, np.int64)
        target = builder.to_value(default).broadcast_to(*self.shape)
        updates = builder.to_value(values).broadcast_to(*top_shape)
        return builder.add_node("ScatterElements", [target, indices, updates], self.shape, np.float32, axis=-1)

    def cumsum(self, axis: int = 0) -> Value:
        return self.builder.add_node("CumSum", [self, self._create_indices(axis)], self.shape, self.dtype)


def _convert_operands(operands: Sequence[Operand], builder: ModelBuilder | None = None) -> list[Value]:
    """Give constants the dtype of the first Value among `operands`, or float32 if there is none."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    builder, dtype = builder or values[0].builder, values[0].dtype if values else np.float32
    return [builder.to_value(operand, dtype) for operand in operands]


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    first, second = _convert_operands([if_true, if_false], condition.builder)
    shape = np.broadcast_shapes(condition.shape, first.shape, second.shape)
    return condition.builder.add_node("Where", [condition, first, second], shape, first.dtype)


def concatenate(operands: Sequence[Operand], axis: int = 0) -> Value:
    values = _convert_operands(operands)
    if len(values) == 1:
        return values[0]
    shape = list(values[0].shape)
    shape[axis] = sum(value.shape[axis] for value in values)
    return values[0].builder.add_node("Concat", values, tuple(shape), values[0].dtype, axis=axis)


def stack_last(operands: Sequence[Operand]) -> Value:
    """Stack operands of equal shape along a new last axis."""
    return concatenate([value.reshape(*value.shape, 1) for value in _convert_operands(operands)], -1)
