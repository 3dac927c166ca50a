"""One Dormand-Prince step through a learned vector field."""

import numpy as np
from numpy.typing import NDArray

from neuronet.constants import LReLU
from neuronet.engine.device import Device
from neuronet.engine.graph import AddTo
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module, Parameter
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.ops.elementwise import activate, spread
from neuronet.ops.matrices import bind_part
from neuronet.ops.norm import normalize
from neuronet.ops.products import einsum

# Row i holds the weights of the earlier stages in the input of stage i.
STAGE_WEIGHTS: tuple[tuple[float, ...], ...] = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
)
STAGE_TIMES = tuple(map(sum, STAGE_WEIGHTS))
SOLUTION_WEIGHTS = 35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84


class TimedMatrix(Parameter):
    """(variables, width, width + 2): rows of input weights, a time weight and a bias."""

    def __init__(self, width: int, variable_count: int) -> None:
        super().__init__(variable_count, width, width + 2, fan_in=width + 1)
        self.matrix, self.time_weights = Matrix(width, width, variable_count), Parameter(variable_count, width)

    def count_words(self, device: Device) -> int:
        return self.matrix.count_words(device) + self.time_weights.count_words(device)

    def compute_offsets(self, device: Device) -> NDArray[np.intp]:
        time_offsets = self.matrix.count_words(device) + self.time_weights.compute_offsets(device)
        return np.insert(self.matrix.compute_offset_grid(device)[..., 0], -1, time_offsets, axis=2)

    def get_parts(self, x: Tensor) -> tuple[Matrix, Tensor]:
        """Return the affine map, and the time weights broadcast to the shape of `x`."""
        graph, (variable_count, width) = x.graph, self.time_weights.shape
        times = spread(graph, bind_part(self.time_weights, self, self.matrix.count_words(graph.device)))
        sizes = {"v": variable_count, "w": width, "u": x.size // times.size}
        return bind_part(self.matrix, self, 0), einsum(
            "vw,vu->vuw", times, spread(graph, np.ones(x.size // width)), **sizes
        )


def _add_weighted(x: Tensor, terms: list[tuple[float, Tensor]]) -> Tensor:
    """Return x + sum(weight * term), accumulated in place: a training pass retains every tensor that it creates."""
    graph, weights = x.graph, [1.0, *(weight for weight, _ in terms if weight)]
    tensors = graph.broadcast_tensors(x, *(term for weight, term in terms if weight))
    if len(tensors) == 1:
        return x
    y = graph.tensor(x.size)
    for index, (weight, term) in enumerate(zip(weights, tensors, strict=True)):
        graph.record_call("Affine", x=term, y=AddTo(y) if index else y, size=x.size, scale=weight, shift=0.0)
        graph.tape_kernels("AffineGrad", x=term, y=y, size=x.size, scale=weight)
    return y


class NeuralOde(Module):
    """(variables, rows, width) -> the same: the solution at time 1 plus a residual connection, normalised."""

    def __init__(self, width: int, variable_count: int) -> None:
        self.width, self.w1, self.w2 = width, TimedMatrix(width, variable_count), TimedMatrix(width, variable_count)

    def __call__(self, x: Tensor) -> Tensor:
        (w1, time1), (w2, time2) = self.w1.get_parts(x), self.w2.get_parts(x)
        stages: list[Tensor] = []  # each without its time term, which is its time times `time2`

        def add_stages(weights: tuple[float, ...]) -> Tensor:
            time_factor = sum(weight * time for weight, time in zip(weights, STAGE_TIMES, strict=False))
            return _add_weighted(x, [*zip(weights, stages, strict=True), (time_factor, time2)])

        for weights, time in zip(STAGE_WEIGHTS, STAGE_TIMES, strict=True):
            hidden = _add_weighted(apply_affine_map(add_stages(weights), w1), [(time, time1)])
            stages.append(apply_affine_map(activate(hidden, LReLU), w2))
        return normalize(x, self.width, add_stages(SOLUTION_WEIGHTS))
