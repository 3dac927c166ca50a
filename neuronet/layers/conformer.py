"""A neural ordinary differential equation (Chen et al.), and Conformer's continuous attention."""

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register
from neuronet.layers.transformer import HeadProjections, merge_heads
from neuronet.ops.ode import NeuralOde
from neuronet.ops.transformer import AttentionShape, concat_time_derivative

CONFORMER_ODE_COUNT = 3


@register(c.defNeuronNODEOCL)
class CNeuronNODEOCL(CNeuronBaseOCL):
    """(count, step, window) -> the same, by one Dormand-Prince step. Each of the `step` variables has its own field."""

    w: NeuralOde
    fields = "window", "step", "count"
    takes = gives = "count", "step", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = NeuralOde(desc.window, desc.step)

    def feedForward(self, x: Tensor) -> Tensor:
        desc = self._description
        y = self.w(ops.transpose(x, desc.count, desc.step, desc.window))
        return ops.transpose(y, desc.step, desc.count, desc.window)


@register(c.defNeuronConformerOCL)
class CNeuronConformer(CNeuronBaseOCL):
    """(count, layers, window) -> the same: attention along time for each of `layers` variables, by `step` heads.

    A score is the time derivative of the product of query and key. Three ODE steps and a feed-forward map follow.
    """

    fields = "window", "window_out", "step", "layers", "count"
    takes = gives = "count", "layers", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.qkv = HeadProjections(desc.window, desc.step, desc.window_out, 3, c.LReLU)
        self.w0 = ops.Dense(desc.step * desc.window_out, desc.window, c.LReLU)
        self.node = [NeuralOde(desc.window, desc.layers) for _ in range(CONFORMER_ODE_COUNT)]
        self.ff1 = ops.Dense(desc.window, 4 * desc.window, c.LReLU)
        self.ff2 = ops.Dense(4 * desc.window, desc.window, c.LReLU)

    def feedForward(self, x: Tensor) -> Tensor:
        desc = self._description
        step_count, width, key_size, head_count = desc.count, desc.window, desc.window_out, desc.layers * desc.step
        q, k, v = self.qkv(x, step_count)
        q, k = concat_time_derivative(q, step_count, key_size, 1), concat_time_derivative(k, step_count, key_size, 0)
        heads = merge_heads(q, k, v, AttentionShape(head_count, head_count, *[step_count] * 3), key_size)
        x = ops.normalize(x, width, self.w0(heads))
        solution = ops.transpose(x, step_count, desc.layers, width)
        for ode in self.node:
            solution = ode(solution)
        x = ops.normalize(x, width, ops.transpose(solution, desc.layers, step_count, width))
        return ops.normalize(x, width, self.ff2(self.ff1(x)))
