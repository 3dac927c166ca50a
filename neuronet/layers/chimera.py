"""The two-dimensional state space model and Chimera (Behrouz et al., 2024), as the Mamba4Cast article builds them."""

import numpy as np
from numpy.typing import ArrayLike

from neuronet import constants, ops
from neuronet.description import CLayerDescription
from neuronet.engine.recurrent import RecurrentState
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register
from neuronet.ops.dense import Matrix, apply_affine_map

TRANSITION_INITIAL_SCALE = 0.1


class TransitionMatrix(Matrix):
    def create_initial_values(self, rng: np.random.Generator) -> ArrayLike:
        return np.multiply(super().create_initial_values(rng), TRANSITION_INITIAL_SCALE)


class GridProjection(Module):
    """(rows, columns) -> (units, width): `first` maps columns to units, then `second` maps rows to width."""

    def __init__(self, rows: int, columns: int, units: int, width: int) -> None:
        self.first, self.second = ops.Dense(columns, units), ops.Dense(rows, width)
        self._shape = rows, units

    def __call__(self, x: Tensor) -> Tensor:
        return self.second(ops.transpose(self.first(x), *self._shape))


class StateSpaceBranch(Module):
    """The input-dependent terms of one axis of the state: P, b, C and delta."""

    def __init__(self, rows: int, columns: int, units: int, width: int) -> None:
        self.projection = GridProjection(rows, columns, units, width)
        self.b, self.c = ops.Dense(width, 1, constants.TANH), ops.Dense(width, units, constants.TANH)
        self.delta = ops.Dense(width, units, constants.SoftPlus)
        self._units, self._width = units, width

    def __call__(self, x: Tensor, transition: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new state transition + b P, and the output (C * delta)^T state. Both are (units, width)."""
        projected, units, width = self.projection(x), self._units, self._width
        state = transition + ops.einsum("n,nd->nd", self.b(projected), projected, n=units, d=width)
        readout = self.c(projected) * self.delta(projected)
        return state, ops.einsum("in,id->nd", readout, state, i=units, n=units, d=width)


class StateSpace2D(Module):
    """(input_units, input_width) -> (units, width), with a state (2, units, width) for the time and variable axes."""

    def __init__(self, input_units: int, input_width: int, units: int, width: int) -> None:
        self.time = StateSpaceBranch(input_width, input_units, units, width)
        self.variable = StateSpaceBranch(input_units, input_width, units, width)
        self.a, self.state = TransitionMatrix(width, 2 * width, variables=2), RecurrentState(2 * units * width)
        self._units, self._width = units, width

    def __call__(self, x: Tensor, transposed_x: Tensor) -> Tensor:
        units, width = self._units, self._width
        terms = apply_affine_map(self.state.read(x.graph), self.a, constants.MinusSoftPlus)
        transitions = ops.columns(terms, 0, terms.size // 2) + ops.columns(terms, terms.size // 2, terms.size // 2)
        time_state, time_output = self.time(transposed_x, ops.columns(transitions, 0, width, units))
        variable_state, variable_output = self.variable(x, ops.columns(transitions, width, width, units))
        self.state.write(ops.concat(time_state, variable_state))
        return time_output + variable_output


@register(constants.defNeuron2DSSMOCL)
class CNeuron2DSSMOCL(CNeuronBaseOCL):
    """(units[0], windows[0]) -> (units[1], windows[1]). The recurrence runs from one forward pass to the next."""

    fields = "windows[0]", "windows[1]", "units[0]", "units[1]"
    takes, gives = ("units[0]", "windows[0]"), ("units[1]", "windows[1]")

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self._input_shape = desc.units[0], desc.windows[0]
        self.w = StateSpace2D(*self._input_shape, desc.units[1], desc.windows[1])

    def feedForward(self, x: Tensor) -> Tensor:
        state_space: StateSpace2D = self.w
        return state_space(x, ops.transpose(x, *self._input_shape))


@register(constants.defNeuronChimera)
class CNeuronChimera(CNeuronBaseOCL):
    """(units[0], windows[0]) -> (units[1], windows[1]): the normalized sum of two state space models and a residual."""

    fields, takes, gives = CNeuron2DSSMOCL.fields, CNeuron2DSSMOCL.takes, CNeuron2DSSMOCL.gives

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        self._input_shape, units, self._width = (desc.units[0], desc.windows[0]), desc.units[1], desc.windows[1]
        self.ssm = [StateSpace2D(*self._input_shape, units, factor * self._width) for factor in (1, 2)]
        self.reduction = ops.Dense(2 * self._width, self._width)
        self.residual = GridProjection(desc.windows[0], desc.units[0], units, self._width)

    def feedForward(self, x: Tensor) -> Tensor:
        transposed_x = ops.transpose(x, *self._input_shape)
        state_space_sum = self.ssm[0](x, transposed_x) + self.reduction(self.ssm[1](x, transposed_x))
        return ops.normalize(state_space_sum, self._width, self.residual(transposed_x))
