"""Elementwise functions, random draws and losses. Tensor's operators do the arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.constants import GELU, NONE
from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView
from neuronet.engine.tensor import ActivationRecord, Tensor
from neuronet.engine.weights import State


def tape_activation(x: Tensor, y: Tensor, activation: int) -> None:
    saved = x if activation == GELU else y
    y.activation_record = ActivationRecord(activation, x, saved)
    x.graph.tape_kernels("DeActivation", saved=saved, x=x, y=y, size=x.size, ACTIVATION=activation)


def activate(x: Tensor, activation: int | None) -> Tensor:
    if activation is None or activation == NONE:
        return x
    y = x.graph.tensor(x.size)
    x.graph.record_call("Activation", x=x, y=y, size=x.size, ACTIVATION=activation)
    tape_activation(x, y, activation)
    return y


def _apply_unary_kernel(name: str, x: Tensor) -> Tensor:
    y = x.graph.tensor(x.size)
    x.graph.op(name, f"{name}Grad", x=x, y=y, size=x.size)
    return y


def exp(x: Tensor) -> Tensor:
    return _apply_unary_kernel("Exponent", x)


def log(x: Tensor) -> Tensor:
    return _apply_unary_kernel("Logarithm", x)


def spread(graph: Graph, values: State | BufferView | NDArray[np.floating]) -> Tensor:
    """Broadcast `values` to every sample. A Parameter receives its gradient through the result."""
    size = int(np.prod(values.shape)) if isinstance(values, State) else values.size
    y = graph.tensor(size)
    graph.op("Spread", "SpreadGrad", values=values, y=y, size=size)
    return y


def _sample_noise(kernel: str, graph: Graph, size: int, copies: int) -> Tensor:
    y = graph.tensor(size, copies)
    with graph.use_mode(runs_once=True):
        graph.record_call(kernel, random=graph.random, y=y, size=size)
    graph.noise.append(y)
    return y


def uniform(graph: Graph, size: int, copies: int = 1) -> Tensor:
    """Sample `size` values per sample, uniformly on (0, 1). Each step draws new ones."""
    return _sample_noise("RandomUniform", graph, size, copies)


def normal(graph: Graph, size: int, copies: int = 1) -> Tensor:
    """Sample `size` standard normal values per sample. Each step draws new ones."""
    return _sample_noise("RandomNormal", graph, size, copies)


class Loss:
    """A term that `Graph.record_backward` minimizes: `weight` times the mean of x, or of (x - target)^2.

    `sample_weights`, of size 1, scales each sample's gradient, but not the result of `read_mean`.
    """

    def __init__(
        self, x: Tensor, target: Tensor | None = None, weight: float = 1.0, sample_weights: Tensor | None = None
    ) -> None:
        graph, self._accumulator = x.graph, x.graph.create_input(1)
        if target is not None:
            x, target = graph.broadcast_tensors(x, target)
        arguments: dict[str, Any] = {"x": x, "target": target, "size": x.size, "SQUARE": target is not None}
        graph.record_call("Loss", accumulator=self._accumulator, **arguments)
        arguments |= {"weight": weight, "sample_weights": sample_weights, "WEIGHTED": sample_weights is not None}
        if x.needs_gradient:
            graph.tape_gradient_source(
                lambda: graph.record_call("CalcOutputGradient", dx=graph.get_gradient_target(x), **arguments)
            )

    def read_mean(self, batch_size: int, run_count: int) -> float:
        """Return the unweighted mean over the `run_count` runs since the last call."""
        totals = self._accumulator.read(batch_size)
        self._accumulator.write(np.zeros_like(totals))
        return float(totals.mean(dtype=np.float64)) / run_count
