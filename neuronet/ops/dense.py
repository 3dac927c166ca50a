"""Affine maps on the rows of a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.constants import GELU, NONE, LReLU
from neuronet.engine.device import Device
from neuronet.engine.graph import Graph
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module, Parameter
from neuronet.errors import NeuroNetError
from neuronet.ops.blocks import BlockAxis, choose_block_shape, choose_block_size, list_divisors
from neuronet.ops.elementwise import activate, tape_activation


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)


class Matrix(Parameter):
    """([variables,] outputs, inputs + 1[, 2]) with the bias last. The device stores it in panels (cl/conv.cl)."""

    def __init__(self, inputs: int, outputs: int, variables: int = 1, parts: int = 1) -> None:
        super().__init__(*[variables] * (variables > 1), outputs, inputs + 1, *[2] * (parts > 1), fan_in=inputs)
        self.inputs, self.outputs, self.variables, self.parts = inputs, outputs, variables, parts
        self.columns, self.has_bias = outputs * parts, True

    def compute_panel_width(self, device: Device) -> int:
        """On a GPU, padding keeps the rows of a wide panel from all starting in the same cache bank."""
        return 4 * (_divide_up(self.columns, 4) + (self.columns % 32 == 0)) if device.is_gpu else device.vector_width

    def count_words(self, device: Device) -> int:
        panel = self.compute_panel_width(device)
        return self.variables * _divide_up(self.columns, panel) * panel * (self.inputs + 1)

    def compute_offset_grid(self, device: Device) -> NDArray[np.intp]:
        """Return the device offsets as (variables, outputs, inputs + 1, parts)."""
        panel = self.compute_panel_width(device)
        v, o, i, part = np.ogrid[: self.variables, : self.outputs, : self.inputs + 1, : self.parts]
        panel_index, offset = np.divmod(o * self.parts + part, panel)
        return np.asarray(
            ((v * _divide_up(self.columns, panel) + panel_index) * (self.inputs + 1) + i) * panel + offset
        )

    def compute_offsets(self, device: Device) -> NDArray[np.intp]:
        return self.compute_offset_grid(device).reshape(self.shape)


def _record_with_activation(
    x: Tensor, size: int, activation: int | None, record_kernel: Callable[[dict[str, Any], Tensor], None]
) -> Tensor:
    """`record_kernel(outputs, linear)` records a kernel with a fused activation, and tapes the map to `linear`."""
    activation = NONE if activation is None else activation
    if activation not in (NONE, LReLU) and not x.graph.layout.fuses_activations:
        return activate(_record_with_activation(x, size, NONE, record_kernel), activation)
    y = x.graph.tensor(size, x.copies)
    linear = y if activation == NONE else x.graph.tensor(size, x.copies)
    record_kernel(
        {"y": y, "pre": linear if activation == GELU and x.graph.learns else None, "ACTIVATION": activation}, linear
    )
    if linear is not y:
        tape_activation(linear, y, activation)
    return y


def _count_rows(x: Tensor, width: int) -> int:
    if x.size % width:
        raise NeuroNetError(f"{x.size} values are not a multiple of the row width {width}")
    return x.size // width


class _ConvolutionTiling:
    """Chooses the kernels of cl/conv.cl and their block sizes for the map `w` of `row_count` rows in total."""

    def __init__(self, graph: Graph, w: Matrix, row_count: int, rows_per_matrix: int) -> None:
        self._graph, self._w, self._row_count, self._rows_per_matrix = graph, w, row_count, rows_per_matrix
        self._is_gpu, self._panel_count = graph.device.is_gpu, _divide_up(w.columns, graph.device.vector_width)
        self._is_single_cpu_sample = graph.lanes == 1 and not self._is_gpu

    def _choose_blocks(self, columns: int, allows_wide_blocks: bool, max_accumulators: int) -> dict[str, int]:
        """A weight loads faster than a value of all lanes, so a GPU's blocks grow along the columns first."""
        load_cost, rows = max(4 / (self._graph.lanes * self._w.parts), 1), self._rows_per_matrix
        row_axis = BlockAxis(rows, list_divisors(rows, 8), load_cost)
        column_axis = BlockAxis(columns, (4, 8) if allows_wide_blocks else (4,), 4)
        shape = choose_block_shape(self._graph, self._row_count // rows, max_accumulators, row_axis, column_axis)
        return dict(zip(("ROW_BLOCK", "COLUMN_BLOCK"), shape, strict=True))

    def choose_forward_kernel(self) -> tuple[str, dict[str, int]]:
        graph, w, panel_count = self._graph, self._w, self._panel_count
        if self._is_single_cpu_sample:
            row_block = choose_block_size(graph, self._rows_per_matrix, 6 if panel_count > 1 else 12, self._row_count)
            column_block = choose_block_size(graph, panel_count, 12 // row_block, panel_count)
            return "FeedForwardConvOne", {"ROW_BLOCK": row_block, "COLUMN_BLOCK": column_block}
        # AVX2 has 16 registers, and a complex product keeps twice the operands in them.
        max_accumulators = 8 if graph.lanes == 8 and w.parts > 1 else graph.layout.max_accumulators
        allows_wide_blocks = w.columns % 8 == 0 or not self._is_gpu
        return "FeedForwardConv", self._choose_blocks(w.columns, allows_wide_blocks, max_accumulators)

    def choose_input_gradient_kernel(self) -> tuple[str, dict[str, int]]:
        inputs = self._w.inputs * self._w.parts
        if self._is_single_cpu_sample:
            row_block = list_divisors(self._rows_per_matrix, 2)[-1]
            column_block = 8 if row_block == 1 and inputs > 4 else 4
            return "CalcHiddenGradientConvOne", {"ROW_BLOCK": row_block, "COLUMN_BLOCK": column_block}
        # Without a block of rows, a CPU needs the wide block to have enough independent sums.
        allows_wide_blocks = inputs % 8 == 0 and (self._is_gpu or list_divisors(self._rows_per_matrix, 3) == [1])
        blocks = self._choose_blocks(inputs, allows_wide_blocks, self._graph.layout.max_accumulators)
        return "CalcHiddenGradientConv", blocks

    def choose_weight_gradient_kernel(self) -> tuple[str, dict[str, int]]:
        graph, w = self._graph, self._w
        if graph.lanes <= 8 and not self._is_gpu:
            column_block = list_divisors(self._panel_count, 3)[-1]
            input_axis = BlockAxis(w.inputs, range(1, min(12 // column_block, 8) + 1))
            input_block = choose_block_shape(graph, 1, 8, input_axis)[0]
            return "CalcWeightsGradientConvPanels", {"IN_BLOCK": input_block, "COLUMN_BLOCK": column_block}
        input_axis = BlockAxis(w.inputs, (1, 2, 3, 4, 6, 8) if self._is_gpu else (min(3, w.inputs),))
        input_block = choose_block_shape(graph, w.variables * _divide_up(w.columns, 4), 8 // w.parts, input_axis)[0]
        return "CalcWeightsGradientConv", {"IN_BLOCK": input_block}


def apply_affine_map(
    x: Tensor, w: Matrix, activation: int | None = NONE, table: NDArray[np.floating] | None = None
) -> Tensor:
    """(variables, rows, inputs) -> (variables, rows, outputs). A constant `table` replaces the values of `w`."""
    graph, device, rows = x.graph, x.graph.device, _count_rows(x, w.variables * w.inputs * w.parts)
    weights: Any = w
    if table is not None:
        weights = np.zeros(w.count_words(device), np.float32)
        weights[w.compute_offsets(device)] = table
    all_rows = x.copies * w.variables * rows
    tiling = _ConvolutionTiling(graph, w, all_rows, rows if w.variables > 1 else all_rows)
    arguments = {"x": x, "w": weights, "IN": w.inputs, "OUT": w.outputs, "PARTS": w.parts, "ROWS": rows, "rows": rows}
    arguments |= {"VARIABLES": w.variables, "PANEL": w.compute_panel_width(device), "BIAS": w.has_bias}
    arguments["DISTRIBUTED"] = graph.should_distribute(all_rows * w.inputs * w.parts * w.columns)

    def record_kernel(outputs: dict[str, Any], linear: Tensor) -> None:
        kernel_name, blocks = tiling.choose_forward_kernel()
        graph.record_call(kernel_name, **blocks, **arguments, **outputs)
        if graph.learns:
            for kernel_name, blocks in tiling.choose_weight_gradient_kernel(), tiling.choose_input_gradient_kernel():
                graph.tape_kernels(kernel_name, y=linear, **blocks, **arguments)

    return _record_with_activation(x, w.variables * rows * w.columns, activation, record_kernel)


class Dense(Module):
    """Maps each row of `inputs` values to `outputs`. Each of `variables` groups of rows has its own weights."""

    def __init__(
        self, inputs: int, outputs: int, activation: int | None = NONE, variables: int = 1, is_complex: bool = False
    ) -> None:
        self.w, self.activation = Matrix(inputs, outputs, variables, 1 + is_complex), activation

    def __call__(self, x: Tensor) -> Tensor:
        return apply_affine_map(x, self.w, self.activation)


class MHDense(Module):
    """A block-diagonal Dense. The inputs and outputs per head are rounded up, so the last heads may be empty."""

    def __init__(
        self, inputs: int, outputs: int, heads: int, activation: int | None = NONE, variables: int = 1
    ) -> None:
        heads = min(heads, inputs)
        self.sizes = {"IN": inputs, "OUT": outputs, "VARIABLES": variables}
        self.sizes |= {"HEAD_IN": _divide_up(inputs, heads), "HEAD_OUT": _divide_up(outputs, heads)}
        fan_in, self.activation = self.sizes["HEAD_IN"], activation
        self.w = Parameter(*[variables] * (variables > 1), outputs, fan_in + 1, fan_in=fan_in)

    def __call__(self, x: Tensor) -> Tensor:
        arguments = {
            "x": x,
            "w": self.w,
            "ROWS": _count_rows(x, self.sizes["VARIABLES"] * self.sizes["IN"]),
            **self.sizes,
        }

        def record_kernel(outputs: dict[str, Any], linear: Tensor) -> None:
            x.graph.record_call("FeedForwardMHConv", **arguments, **outputs)
            x.graph.tape_kernels("CalcHiddenGradientMHConv", y=linear, **arguments)

        return _record_with_activation(
            x, x.size // self.sizes["IN"] * self.sizes["OUT"], self.activation, record_kernel
        )
