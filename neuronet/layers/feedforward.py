"""Token-wise layers: multi-head convolution, SwiGLU and the sparse mixture of experts."""

import numpy as np
from numpy.typing import NDArray

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.device import Device
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.basic import SlidingWindows
from neuronet.layers.neuron import register, validate_size
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.ops.experts import apply_gates, compute_top_gates

MAX_EXPERTS = 256


@register(c.defNeuronMHConvOCL)
class CNeuronMHConvOCL(CNeuronBaseOCL):
    """(heads[0], length) -> (heads[0], count, window_out): a convolution whose heads[1] heads partition a window."""

    fields = "window", "step", "window_out", "count", "heads[0]", "heads[1]"
    gives = "heads[0]", "count", "window_out"
    has_activation = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.extract_windows = SlidingWindows(inputs, desc, "heads[0]")
        self.w = ops.MHDense(desc.window, desc.window_out, desc.heads[1], variables=desc.heads[0])

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.activate(self.w(self.extract_windows(x)), self.activation)


class MHFeedForward(Module):
    def __init__(self, width: int, hidden: int, heads: int, variables: int = 1) -> None:
        self.width = width
        self.ff1 = ops.MHDense(width, hidden, heads, c.GELU, variables)
        self.ff2 = ops.MHDense(hidden, width, heads, c.NONE, variables)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.normalize(x, self.width, self.ff2(self.ff1(x)))


@register(c.defNeuronMHFeedForward)
class CNeuronMHFeedForward(CNeuronBaseOCL):
    """(heads[0], count, window) -> the same, through `window_out` hidden values in heads[1] heads."""

    w: MHFeedForward
    fields = "window", "window_out", "count", "heads[0]", "heads[1]"
    takes = gives = "heads[0]", "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = MHFeedForward(desc.window, desc.window_out, desc.heads[1], desc.heads[0])

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x)


@register(c.defNeuronSwiGLUOCL)
class CNeuronSwiGLUOCL(CNeuronBaseOCL):
    """(variables, length) -> (variables, count, window_out): one convolution gates another, by GELU."""

    fields = "window", "step", "window_out", "count", "variables"
    gives = "variables", "count", "window_out"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.extract_windows = SlidingWindows(inputs, desc, "variables")
        self.a, self.b = (ops.Dense(desc.window, desc.window_out, f, desc.variables) for f in (c.GELU, c.NONE))

    def feedForward(self, x: Tensor) -> Tensor:
        x = self.extract_windows(x)
        return self.a(x) * self.b(x)


class ExpertMatrix(Matrix):
    """([variables,] experts, outputs, size + 1): the experts' affine maps concatenated into one linear map."""

    def __init__(self, experts: int, size: int, outputs: int, variables: int) -> None:
        super().__init__(experts * (size + 1), outputs, variables)
        self.shape = (*[variables] * (variables > 1), experts, outputs, size + 1)
        self.fan_in, self.has_bias = self.inputs - 1, False

    def compute_offsets(self, device: Device) -> NDArray[np.intp]:
        by_expert = self.compute_offset_grid(device)[:, :, :-1].reshape(
            self.variables, self.outputs, -1, self.shape[-1]
        )
        return by_expert.swapaxes(1, 2).reshape(self.shape)


class SparseExperts(Module):
    """Rows of `width` pass through `top` of the `experts` and one shared expert (Shi et al., Time-MoE)."""

    def __init__(self, width: int, size: int, experts: int, top: int, variables: int = 1) -> None:
        validate_size("the number of experts", experts, MAX_EXPERTS)
        if top > experts:
            raise NeuroNetError(
                f"the number of selected experts (top-k) is {top}, but there are only {experts} experts"
            )
        self.width, self.expert_count, self.top_count = width, experts, top
        self.experts_a, self.experts_b = (ops.Dense(width, experts * size, f, variables) for f in (c.GELU, c.NONE))
        self.shared_a, self.shared_b = (ops.Dense(width, size, f, variables) for f in (c.GELU, c.NONE))
        self.experts_out = ExpertMatrix(experts, size, width, variables)
        self.shared_out = ops.Dense(size, width, c.NONE, variables)
        self.router = ops.Dense(width, 2 * experts, c.NONE, variables)
        self.shared_gate = ops.Dense(width, width, c.SIGMOID, variables)

    def __call__(self, x: Tensor) -> Tensor:
        gates = compute_top_gates(self.router(x), self.expert_count, self.top_count)
        masked = apply_gates(self.experts_a(x) * self.experts_b(x), gates)
        shared = self.shared_out(self.shared_a(x) * self.shared_b(x)) * self.shared_gate(x)
        return ops.normalize(x, self.width, apply_affine_map(masked, self.experts_out) + shared)


@register(c.defNeuronTimeMoESparseExperts)
class CNeuronTimeMoESparseExperts(CNeuronBaseOCL):
    """(variables, count, window) -> the same, through the top `step` of `layers` experts of size `window_out`."""

    w: SparseExperts
    fields = "window", "window_out", "count", "variables", "layers", "step"
    takes = gives = "variables", "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = SparseExperts(desc.window, desc.window_out, desc.layers, desc.step, desc.variables)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x)
