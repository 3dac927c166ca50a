"""Denoising, max pooling and denormalisation. cl/aceemd.cl and cl/series.cl have the formulas."""

from neuronet.engine.tensor import Tensor
from neuronet.ops.norm import BatchNorm

ACEEMD_SCRATCH_ROW_COUNT = 7


def denoise_series(x: Tensor, channel_count: int) -> Tensor:
    """Remove the highest-frequency mode from each column of (length, channel_count). No gradient passes."""
    y, scratch = x.graph.tensor(x.size), x.graph.tensor(ACEEMD_SCRATCH_ROW_COUNT * x.size)
    x.graph.record_call("ACEEMD", x=x, y=y, scratch=scratch, LENGTH=x.size // channel_count, CHANNELS=channel_count)
    return y


def apply_max_pooling(x: Tensor, count: int, window: int, step: int) -> Tensor:
    """Return the maximum of each of `count` windows that start `step` apart."""
    graph = x.graph
    y, tie_weight = graph.tensor(count), graph.tensor(count) if graph.learns else None
    sizes = {"LENGTH": x.size, "COUNT": count, "WINDOW": window, "STEP": step}
    graph.op("FeedForwardProof", "CalcInputGradientProof", x=x, y=y, tie_weight=tie_weight, **sizes)
    return y


def invert_batch_norm(x: Tensor, norm: BatchNorm) -> Tensor:
    """Apply the inverse of `norm`. Element i uses the statistics of index i modulo `norm.size`."""
    if norm.window_length <= 1:
        return x
    y, arrays = x.graph.tensor(x.size), {"mean": norm.mean, "var": norm.var, "gamma": norm.gamma, "beta": norm.beta}
    x.graph.op("RevInFeedForward", "RevInHiddenGraddient", x=x, y=y, size=x.size, period=norm.size, **arrays)
    return y
