"""Products with constant tables."""

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.tensor import Tensor
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.ops.elementwise import spread
from neuronet.ops.products import einsum


def apply_constant_matrix(x: Tensor, matrix: NDArray[np.floating]) -> Tensor:
    """(rows, inputs) -> (rows, outputs), through `matrix` (outputs, inputs)."""
    output_size, input_size = matrix.shape
    return apply_affine_map(x, Matrix(input_size, output_size), table=np.pad(matrix, ((0, 0), (0, 1))))


def repeat_elements(x: Tensor, count: int) -> Tensor:
    """(size) -> (size, count): each element `count` times."""
    return einsum("v,t->vt", x, spread(x.graph, np.ones(count)), v=x.size, t=count)


def sum_rows(x: Tensor, width: int) -> Tensor:
    """(rows, width) -> (rows)"""
    return apply_constant_matrix(x, np.ones((1, width)))
