"""Variants of the dense layer."""

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register, second_input
from neuronet.ops.dense import Matrix, apply_affine_map


@register(c.defNeuronConcatenate)
class CNeuronConcatenate(CNeuronBaseOCL):
    """Any inputs and a second input of `step` values -> (count), fully connected to both.

    `window` is ignored: the input size is that of the layer below.
    """

    fields = "count", "window", "step"
    optional_fields = ("window",)
    takes_second = ("step",)
    truncates_second_input = has_activation = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = Matrix(inputs + desc.step, desc.count)

    def feedForward(self, x: Tensor) -> Tensor:
        return apply_affine_map(ops.concat(x, second_input(x)), self.w, self.activation)


@register(c.defNeuronMultiModels)
class CNeuronMultiModel(CNeuronBaseOCL):
    """(step, window) -> (step, count): an ensemble of `step` dense layers, each on its own row."""

    fields = "window", "count", "step"
    takes, gives = ("step", "window"), ("step", "count")
    has_activation = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w = Matrix(desc.window, desc.count, desc.step)

    def feedForward(self, x: Tensor) -> Tensor:
        return apply_affine_map(x, self.w, self.activation)


@register(c.defNeuronCGConvOCL)
class CNeuronCGConvOCL(CNeuronBaseOCL):
    """(window) -> (count): the gate of a crystal graph convolution (Xie and Grossman)."""

    fields = "window", "count"
    takes = ("window",)

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.gate, self.signal = (ops.Dense(desc.window, desc.count, f) for f in (c.SIGMOID, c.LReLU))

    def feedForward(self, x: Tensor) -> Tensor:
        return self.gate(x) * self.signal(x)


@register(c.defNeuronBaseSAMOCL)
class CNeuronBaseSAMOCL(CNeuronBaseOCL):
    """The dense layer. `probability`, the radius of sharpness-aware minimisation, is stored but has no effect."""

    fields = "count", "probability"
    optional_fields = ("probability",)
    has_activation = True
