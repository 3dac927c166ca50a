"""Runs NumPy code on series whose values are ONNX expressions, so that the alpha model's features exist only once.

Series are lazy: the graph computes only the index ranges on which the requested values depend.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from neuronet.formats.onnx.builder import Value, concatenate, where
from trajectory.export import features
from trajectory.features import groups
from trajectory.features.indicators import compute_decayed_sum, compute_window_length

MAX_GATHERED_VALUES = 4096  # above this, a decayed sum by repeated doubling is faster than a gathered product


def _compute_floor(x: Value) -> Value:
    truncated = x.astype(np.int64).astype(x.dtype)
    return truncated - (truncated > x).astype(x.dtype)


BINARY_OPERATORS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"}
BINARY_OPERATORS |= {"maximum": "Max", "minimum": "Min", "bitwise_and": "And", "bitwise_or": "Or"}
BINARY_OPERATORS |= {"greater": "Greater", "less": "Less", "equal": "Equal"}
BINARY_OPERATORS |= {"greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual"}
BINARY_OPERATORS |= {"floor_divide": "Div", "remainder": "Mod"}  # for non-negative integers only
UNARY_OPERATORS = {"negative": "Neg", "absolute": "Abs", "sign": "Sign", "sqrt": "Sqrt", "exp": "Exp", "log": "Log"}
UNARY_OPERATORS |= {"tanh": "Tanh", "sin": "Sin", "invert": "Not"}
# ONNX Runtime 1.14 has no float64 operators for these.
COMPOSED_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "cos": lambda x: (x + math.pi / 2).apply_unary("Sin"),
    "log10": lambda x: x.apply_unary("Log") / math.log(10),
    "floor": _compute_floor,
}


class _Request(NamedTuple):
    """The index range [start, stop) of a series, in one pass of `evaluate_last_values`."""

    start: int
    stop: int
    pass_token: object


class TracedSeries(NDArrayOperatorsMixin):
    """A one-dimensional array. An unsupported NumPy operation on it raises TypeError.

    `bar_counts` is the number of real bars up to each row of the window. It is 0 in the rows that pad a short history,
    which moving averages skip.
    """

    def __init__(self, bar_counts: Value, length: int, dtype: DTypeLike, build: Callable[[_Request], Value]):
        self.bar_counts, self.length, self.dtype, self._build = bar_counts, length, np.dtype(dtype), build
        self._range = _Request(length, 0, None)  # covers all requests so far
        self._value: Value

    @classmethod
    def from_value(cls, value: Value, bar_counts: Value) -> Any:
        return cls(bar_counts, len(value), value.dtype, lambda request: value[request.start : request.stop])

    def evaluate_range(self, request: _Request) -> Value:
        covering = request._replace(
            start=min(request.start, self._range.start), stop=max(request.stop, self._range.stop)
        )
        if covering != self._range:
            self._range, self._value = covering, self._build(covering)
        return self._value[request.start - covering.start : request.stop - covering.start]

    def __len__(self) -> int:
        return self.length

    def __bool__(self) -> bool:
        raise TypeError("a traced series has no truth value")

    def __getitem__(self, key: int | slice) -> TracedSeries:
        """An integer `key` gives a series of length 1."""
        selection = range(self.length)[key]
        indices = selection if isinstance(selection, range) else range(selection, selection + 1)
        if indices.step != 1:
            raise TypeError(f"a traced series supports only slices with step 1, got {key}")

        def build_slice(request: _Request) -> Value:
            return self.evaluate_range(_shift_request(request, indices.start))

        return TracedSeries(self.bar_counts, len(indices), self.dtype, build_slice)

    def _map_operands(
        self, function: Callable[..., Value], operands: Sequence[Any], dtypes: Sequence[np.dtype[Any]]
    ) -> TracedSeries:
        """`dtypes` has one entry per operand, followed by the result's."""

        def build_result(request: _Request) -> Value:
            pairs = zip(operands, dtypes, strict=False)
            return function(*(self._evaluate_operand(operand, request, dtype) for operand, dtype in pairs))

        return TracedSeries(self.bar_counts, self.length, dtypes[-1], build_result)

    def _evaluate_operand(self, operand: Any, request: _Request, dtype: np.dtype[Any]) -> Value:
        if isinstance(operand, TracedSeries):
            return operand.evaluate_range(request).astype(dtype)
        return self.bar_counts.builder.to_value(
            operand[request.start : request.stop] if np.ndim(operand) else operand, dtype
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in {*BINARY_OPERATORS, *UNARY_OPERATORS, *COMPOSED_FUNCTIONS}:
            return NotImplemented
        input_dtypes = [x.dtype if isinstance(x, TracedSeries) else np.asarray(x).dtype for x in operands]
        dtypes = ufunc.resolve_dtypes((*input_dtypes, None))
        if name in BINARY_OPERATORS:
            return self._map_operands(
                lambda a, b: a.apply_binary(BINARY_OPERATORS[name], b, dtypes[-1]), operands, dtypes
            )
        return self._map_operands(
            COMPOSED_FUNCTIONS.get(name, lambda x: x.apply_unary(UNARY_OPERATORS[name])), operands, dtypes
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return self._map_operands(where, arguments, [np.dtype(np.bool_), *[np.dtype(np.float64)] * 3])
        if function is np.concatenate:
            return self._concatenate_parts(*arguments)
        if function is np.diff and set(options) == {"prepend"}:
            extended = self._concatenate_parts([options["prepend"], *arguments])
            return extended[1:] - extended[:-1]
        return NotImplemented

    def _concatenate_parts(self, parts: Sequence[Any]) -> TracedSeries:
        offsets: list[int] = np.cumsum([0, *map(len, parts)]).tolist()

        def build_concatenation(request: _Request) -> Value:
            values = []
            for part, offset in zip(parts, offsets, strict=False):
                start, stop = max(request.start - offset, 0), min(request.stop - offset, len(part))
                if start < stop:
                    values.append(self._evaluate_operand(part, request._replace(start=start, stop=stop), self.dtype))
            return concatenate(values)

        return TracedSeries(self.bar_counts, offsets[-1], self.dtype, build_concatenation)

    def clip(self, low: float, high: float) -> Any:
        return np.minimum(np.maximum(cast(Any, self), low), high)

    def astype(self, dtype: DTypeLike) -> TracedSeries:
        """A complex dtype keeps the series real: only `compute_decayed_sum` supports complex numbers."""
        if np.issubdtype(dtype, np.complexfloating):
            return self
        return self._map_operands(lambda x: x, [self], [np.dtype(dtype)] * 2)


def _shift_request(request: _Request, offset: int) -> _Request:
    return request._replace(start=request.start + offset, stop=request.stop + offset)


@compute_decayed_sum.register(cast(Any, TracedSeries))
def _trace_decayed_sum(x: Any, decay: complex, window_length: int | None = None) -> Any:
    length = window_length or compute_window_length(decay)
    is_real = TracedSeries.from_value(x.bar_counts.minimum(1), x.bar_counts)
    padded: TracedSeries = x._concatenate_parts([np.zeros(length - 1), x * is_real])
    weights = np.asarray(decay) ** np.arange(length)[::-1]

    def create_series(real_weights: NDArray[Any]) -> TracedSeries:
        def build_sum(request: _Request) -> Value:
            count = request.stop - request.start
            values = padded.evaluate_range(request._replace(stop=request.stop + length - 1))
            if count * length > MAX_GATHERED_VALUES and not decay.imag:
                return features.compute_decayed_sum(values, decay.real, count, length)
            windows = values if count == 1 else features.gather_windows(values, length, count)
            return (windows * real_weights).sum(keepdims=count == 1)

        return TracedSeries(x.bar_counts, len(x), x.dtype, build_sum)

    if decay.imag:
        return SimpleNamespace(real=create_series(weights.real), imag=create_series(weights.imag))
    return create_series(weights.real)


@groups.compute_mean.register(cast(Any, TracedSeries))
def _trace_mean(x: Any, span: float) -> Any:
    term_counts = TracedSeries.from_value(x.bar_counts, x.bar_counts).clip(1, groups.compute_window_length(span))
    return groups.compute_ema(x, span) / (1 - np.exp(term_counts * math.log(1 - 1 / span)))


def count_real_bars(time: Value) -> Value:
    """Return `TracedSeries.bar_counts`. A row is padding if the next row has the same time."""
    return concatenate([(time[:-1] < time[1:]).astype(np.float64), [1]]).cumsum()


def evaluate_last_values(series_list: Sequence[Any]) -> Value:
    """Return the last value of each series, concatenated."""
    # The first pass finds each series' required range, so that the second builds every series once.
    for pass_token in object(), object():
        values = [series.evaluate_range(_Request(len(series) - 1, len(series), pass_token)) for series in series_list]
    return concatenate(values)
