"""Sampling from a learned normal distribution."""

from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import State
from neuronet.ops.elementwise import normal


def sample_gaussian(x: Tensor, kl_weight: State) -> Tensor:
    """(2, size) means and log-variances -> (size). The gradient includes the weighted KL divergence's."""
    graph, size = x.graph, x.size // 2
    y, noise = graph.tensor(size), normal(graph, size, x.copies)
    graph.op(
        "VAE_FeedForward", "VAE_CalcHiddenGradient", x=x, noise=noise, kl=kl_weight, y=y, size=size, repeats=x.copies
    )
    return y
