"""The primitive ops, each a forward and a backward kernel. Layers are composed of them."""

from neuronet.ops.dense import Dense, MHDense
from neuronet.ops.elementwise import Loss, activate, exp, log, normal, spread, uniform
from neuronet.ops.norm import BatchNorm, RunningStatistics, normalize
from neuronet.ops.products import einsum, softmax
from neuronet.ops.shape import columns, concat, regroup_copies, transpose, windows

__all__ = [
    "BatchNorm",
    "Dense",
    "Loss",
    "MHDense",
    "RunningStatistics",
    "activate",
    "columns",
    "concat",
    "einsum",
    "exp",
    "log",
    "normal",
    "normalize",
    "regroup_copies",
    "softmax",
    "spread",
    "transpose",
    "uniform",
    "windows",
]
