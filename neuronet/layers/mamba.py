"""The blocks of Mamba4Cast (Bhethanabhotla et al.). They take `count` steps of `window` values, oldest first."""

import numpy as np
from numpy.typing import ArrayLike

from neuronet import constants as c
from neuronet import ops
from neuronet.description import MAX_SIZE, CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Parameter
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register
from neuronet.ops import sequence
from neuronet.ops.dense import Matrix, apply_affine_map

MAX_TAPS, MAX_STATE_SIZE = 64, 256
INCEPTION_TAPS, INCEPTION_GROUPS, MAMBA_TAPS = 5, 4, 4


@register(c.defNeuronReverse)
class CNeuronReverse(CNeuronBaseOCL):
    """(count, window) -> the rows in the opposite order. An agent's window has the newest bar first."""

    fields = takes = gives = "count", "window"

    def feedForward(self, x: Tensor) -> Tensor:
        return sequence.reverse_steps(x, self._description.window)


@register(c.defNeuronLayerNorm)
class CNeuronLayerNorm(CNeuronBaseOCL):
    """(count, window) -> the same: each row normalised to mean 0 and variance 1, then scaled and shifted by channel."""

    fields = takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self.w: sequence.LayerNorm = sequence.LayerNorm(desc.window)

    def feedForward(self, x: Tensor) -> Tensor:
        return self.w(x)


def _apply_activation(x: Tensor, activation: int) -> Tensor:
    return sequence.apply_exact_gelu(x) if activation == c.GELU else ops.activate(x, activation)


@register(c.defNeuronCausalConv)
class CNeuronCausalConv(CNeuronBaseOCL):
    """(count, window) -> (count, window_out), by `layers` taps that lie `step` rows apart. GELU is exact here."""

    fields = "count", "window", "window_out", "layers", "step"
    takes = "count", "window"
    gives = "count", "window_out"
    has_activation = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.layers > MAX_TAPS:
            raise NeuroNetError(f"layers is {desc.layers}; the limit is {MAX_TAPS} taps")
        if desc.layers * desc.count * desc.window_out > MAX_SIZE:
            raise NeuroNetError(f"layers * count * window_out exceeds the limit of {MAX_SIZE}")
        self.w = sequence.CausalConv(desc.window, desc.window_out, desc.layers, min(desc.step, desc.count))

    def feedForward(self, x: Tensor) -> Tensor:
        return _apply_activation(self.w(x), self.activation)


@register(c.defNeuronInception)
class CNeuronInception(CNeuronBaseOCL):
    """(count, window) -> (count, window_out): causal convolutions of dilations 1, 2, 4 and 8, then an affine map.

    Each convolution has 5 taps, computes a quarter of the channels and ends in GELU, which is exact in this layer.
    """

    fields = "count", "window", "window_out"
    takes = "count", "window"
    gives = "count", "window_out"
    has_activation = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.window_out % INCEPTION_GROUPS:
            raise NeuroNetError(f"window_out must be a multiple of {INCEPTION_GROUPS}, not {desc.window_out}")
        self.conv = sequence.CausalConv(desc.window, desc.window_out, INCEPTION_TAPS, 1, INCEPTION_GROUPS, True)
        self.mix = ops.Dense(desc.window_out, desc.window_out)

    def feedForward(self, x: Tensor) -> Tensor:
        return _apply_activation(self.mix(self.conv(x)), self.activation)


class StepSizes(Matrix):
    """The biases are initialised so that their softplus is log-uniform on [0.001, 0.1]."""

    def create_initial_values(self, rng: np.random.Generator) -> ArrayLike:
        values = np.array(super().create_initial_values(rng))
        values[:, -1] = np.log(np.expm1(10 ** rng.uniform(-3, -1, self.outputs)))
        return values


class DecayRates(Parameter):
    def create_initial_values(self, rng: np.random.Generator) -> ArrayLike:
        return np.log(rng.uniform(1, 16, self.shape))


@register(c.defNeuronMamba2)
class CNeuronMamba2(CNeuronBaseOCL):
    """(count, window) -> the same: the selective state-space block of Mamba-2 (Dao and Gu).

    Its 2 * window inner channels form `step` heads, and each channel has a state of `window_out` values.
    """

    fields = "count", "window", "window_out", "step"
    takes = gives = "count", "window"

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        inner, heads, state = 2 * desc.window, desc.step, desc.window_out
        if inner % heads:
            raise NeuroNetError(f"step is {heads} heads, which does not divide 2 * window, which is {inner}")
        if max(state, inner // heads) > MAX_STATE_SIZE:
            raise NeuroNetError(f"window_out is {state} and a head has {inner // heads}; the limit is {MAX_STATE_SIZE}")
        self.gate, self.signal = (
            sequence.LinearMap(desc.window, inner),
            sequence.LinearMap(desc.window, inner + 2 * state),
        )
        self.delta, self.conv = StepSizes(desc.window, heads), sequence.ChannelConv(inner + 2 * state, MAMBA_TAPS)
        self.decay, self.skip = DecayRates(heads), Parameter(heads, value=1.0)
        self.norm, self.out = sequence.GatedNorm(inner), sequence.LinearMap(inner, desc.window)
        self.sizes = inner // heads, state

    def feedForward(self, x: Tensor) -> Tensor:
        delta = apply_affine_map(x, self.delta, c.SoftPlus)
        y = sequence.run_selective_scan(self.conv(self.signal(x)), delta, self.decay, self.skip, *self.sizes)
        return self.out(self.norm(y, self.gate(x)))
