"""The ONNX translation of each forward kernel, in inference mode. cl/ documents the formulas and shapes."""

from neuronet.formats.onnx.kernels import attention, dense, elementwise, embedding, norm, sequence, shape
from neuronet.formats.onnx.kernels.registry import TRANSLATIONS

__all__ = ["TRANSLATIONS", "attention", "dense", "elementwise", "embedding", "norm", "sequence", "shape"]
