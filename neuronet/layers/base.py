"""CNeuronBaseOCL: the dense layer, and the original's layer methods for every class derived from it."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from neuronet.buffer import CBufferFloat
from neuronet.constants import ENUM_ACTIVATION, ENUM_OPTIMIZATION, NONE, defNeuronBaseOCL
from neuronet.description import CLayerDescription
from neuronet.engine.device import Device, get_device
from neuronet.engine.memory import Float32Array
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Parameter, Weights
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.container import NamedArrays, read_model, write_model
from neuronet.layers.neuron import Neuron, register
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.runner import LEARNING_RATE, ForwardPass, LayerRunner
from neuronet.samples import convert_to_batch, convert_to_rows


class _LayerContent(msgspec.Struct):
    description: CLayerDescription
    inputs: int
    is_training: bool


@register(defNeuronBaseOCL)
class CNeuronBaseOCL(Neuron):
    """Fully connected: any inputs -> (count). Unlike the original, it holds its own weights.

    Outputs and gradients have a batch axis if the input had one. A gradient has the sign of target - output (the
    descent direction), and refers to the layer's output.
    """

    fields: ClassVar[tuple[str, ...]] = ("count",)
    has_activation = True
    w: Any  # the submodule whose arrays are stored under the layer's name

    def __init_subclass__(cls) -> None:
        if CNeuronBaseOCL in cls.__bases__:  # subclasses do not inherit the dense layer's declarations
            cls.has_activation = vars(cls).get("has_activation", False)
            cls.fields = vars(cls).get("fields", ())

    def __init__(self) -> None:
        super().__init__()
        self.learning_rate, self.max_norm = LEARNING_RATE, 1.0
        self._device: Device | str | None = None
        self._runner: LayerRunner | None = None
        self._connections, self._is_in_net = 0, False
        self._previous_output: Float32Array | None = None
        self.pending_gradient: Float32Array | None = None  # the seed of the next backward pass
        self._propagated_gradient: Float32Array | None = None  # the seed of the last standalone backward pass
        self.Clear()

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if type(self).feedForward is CNeuronBaseOCL.feedForward:
            self.w = Matrix(inputs, desc.count)

    def feedForward(self, x: Tensor) -> Tensor:
        return apply_affine_map(x, self.w, self.activation)

    def Init(self, numOutputs: int, myIndex: int, open_cl: Device | str | None, *values: Any) -> bool:
        """`values` are the class's `fields`, then optimization and batch; or one CLayerDescription.

        The weights are created by the first FeedForward, which determines the size of the layer below.
        """
        if len(values) == 1 and isinstance(values[0], CLayerDescription):
            desc = values[0]
        elif 3 <= len(values) <= len(self.fields) + 2:
            desc = CLayerDescription(self.type_id, activation=NONE, optimization=values[-2], batch=values[-1])
            for name, value in zip(self.fields, values[:-2], strict=False):
                desc.set_field(name, value)
        else:
            raise NeuroNetError(f"{type(self).__name__}.Init takes {', '.join(self.fields)}, optimization and batch")
        self.set_description(desc, myIndex)
        self._device, self._connections, self._runner, self._is_in_net = open_cl, numOutputs, None, False
        return self.Clear()

    def attach_weights(self, weights: Weights, index: int, connections: int = 0) -> None:
        """Bind the layer to the arrays at `index` in `weights`."""
        self._runner, self._device = LayerRunner(weights, [self], index, self._input_size), weights.device
        self._is_in_net, self._connections = len(weights.spans) > 1, connections or self._connections
        self.Clear()

    def _get_runner(self) -> LayerRunner:
        if self._runner is None:
            raise NeuroNetError(f"{self.label} has no weights yet: call Init and FeedForward first")
        return self._runner

    def _require_init(self) -> None:
        if not self._output_size:
            raise NeuroNetError(f"a {type(self).__name__} has no size yet: call Init first")

    def _build_standalone(self, inputs: int) -> None:
        self.connect_input(inputs)
        self.attach_weights(Weights(self.GetOpenCL(), [self], self._index), 0)

    def bind_pass(self, forward_pass: ForwardPass, position: int) -> None:
        """Make getOutput and getGradient read `position` of `forward_pass`."""
        self._output: Callable[[], Float32Array] = lambda: forward_pass.read_output(position)
        self._gradient: Callable[[], Float32Array] = lambda: forward_pass.read_gradient(position)
        self._is_single_sample, self.pending_gradient = forward_pass.is_single_sample, None
        self._bound_pass: tuple[ForwardPass, int] | None = forward_pass, position

    def _get_bound_pass(self) -> tuple[ForwardPass, int]:
        """Return the latest forward pass, and the position of this layer's output in it."""
        if self._bound_pass is None:
            raise NeuroNetError(f"{self.label} has no forward pass: call feedForward first")
        return self._bound_pass

    def Clear(self) -> bool:
        """Zero the output, the gradient and the recurrent state. Weights and statistics are unchanged."""
        self.clear_states()
        self._output = self._gradient = lambda: np.zeros((1, self._output_size), np.float32)
        self._is_single_sample, self.pending_gradient, self._bound_pass = True, None, None
        return True

    def _restore_shape(self, rows: Float32Array) -> Float32Array:
        return rows[0] if self._is_single_sample else rows

    def FeedForward(self, below: "CNeuronBaseOCL", SecondInput: "ArrayLike | CNeuronBaseOCL | None" = None) -> bool:
        if self._runner is None:
            self._require_init()
            below._require_init()
            self._build_standalone(below.Neurons())
        x, is_single_sample = convert_to_batch(below.getOutput(), self._input_size, self.label)
        second = SecondInput.getOutput() if isinstance(SecondInput, CNeuronBaseOCL) else SecondInput
        self.bind_pass(self._get_runner().run_forward(x, second, is_single_sample), 1)
        return True

    def _read_finite_output(self) -> Float32Array:
        output = self._output()
        if not np.isfinite(output).all():
            raise NeuroNetError(f"the output of {self.label} is not finite, so the weights were not updated")
        return output

    def _convert_target(self, target: ArrayLike, batch_size: int) -> Float32Array:
        return convert_to_rows(target, batch_size, self._output_size, f"the target of {self.label}")

    def compute_error(self, target: ArrayLike) -> tuple[float, Float32Array]:
        """Return the mean squared error and target - output."""
        output = self._read_finite_output()
        difference = self._convert_target(target, len(output)) - output
        return float(np.square(difference, dtype=np.float64).mean()), difference

    def calcOutputGradients(self, target: ArrayLike) -> float:
        """Set the gradient to target - output, and return the mean squared error."""
        error, self.pending_gradient = self.compute_error(target)
        return error

    def _run_backward(self) -> ForwardPass:
        forward_pass = self._get_runner().latest_pass
        if forward_pass is None:
            raise NeuroNetError(f"{self.label} needs its own FeedForward before a backward pass")
        if not forward_pass.has_gradients or self.pending_gradient is not self._propagated_gradient:
            self._get_runner().clear_gradients()  # as in the original, gradients do not accumulate
            forward_pass.run_backward({1: self._gradient() if self.pending_gradient is None else self.pending_gradient})
            self._propagated_gradient = self.pending_gradient
        return forward_pass

    def CalcHiddenGradients(
        self, above: "CNeuronBaseOCL", SecondInput: Any = None, SecondGradient: CBufferFloat | None = None, *_: Any
    ) -> bool:
        """Backpropagate through `above` into this layer. The second input is that of the forward pass."""
        forward_pass = above._run_backward()
        self.pending_gradient = forward_pass.read_gradient(0)
        if SecondGradient is not None:
            SecondGradient.AssignArray(forward_pass.read_gradient(None))
        return True

    calcHiddenGradients = CalcHiddenGradients

    def UpdateInputWeights(self, below: Any = None, SecondInput: Any = None) -> bool:
        """Run one optimizer step on this layer's gradient. Both inputs are those of the forward pass."""
        if self._run_backward().is_stale:
            raise NeuroNetError(f"{self.label} has been updated since its forward pass: call FeedForward again")
        self._get_runner().update_weights(self.learning_rate, self.max_norm)
        return True

    def getOutput(self) -> Float32Array:
        return self._restore_shape(self._output())

    getOutputVal = getOutput

    def SetOutput(self, values: ArrayLike) -> bool:
        self._require_init()
        rows, self._is_single_sample = convert_to_batch(values, self._output_size, self.label)
        self._output, self._gradient, self.pending_gradient = lambda: rows.copy(), lambda: np.zeros_like(rows), None
        return True

    def getPrevOutput(self) -> Float32Array:
        return np.zeros(self._output_size, np.float32) if self._previous_output is None else self._previous_output

    def SwapOutputs(self) -> bool:
        previous, self._previous_output = self.getPrevOutput(), self.getOutput()
        return self.SetOutput(previous)

    def getGradient(self) -> Float32Array:
        return self._restore_shape(self._gradient() if self.pending_gradient is None else self.pending_gradient)

    def SetGradient(self, values: ArrayLike) -> bool:
        self.pending_gradient = convert_to_rows(
            values, len(self._output()), self._output_size, f"the gradient of {self.label}"
        )
        return True

    def getWeights(self) -> Float32Array:
        """Return this layer's parameters, flattened in the original's order."""
        runner = self._get_runner()
        parameters = {
            n: a for n, a in runner.weights.get_layer_arrays(runner.first_index, 1).items() if isinstance(a, Parameter)
        }
        return np.concatenate(
            [np.zeros(0, np.float32), *(a.ravel() for a in runner.weights.read_arrays(parameters).values())]
        )

    def WeightsUpdate(self, source: "CNeuronBaseOCL", tau: float) -> bool:
        self._get_runner().blend_weights(source._get_runner(), tau)
        return True

    def TrainMode(self, flag: bool | None = None) -> bool:
        """Set train mode, or return it if `flag` is None. Out of train mode nothing is random and nothing changes."""
        self.is_training = self.is_training if flag is None else bool(flag)
        return self.is_training

    def SetActivationFunction(self, activation: ENUM_ACTIVATION | None) -> None:
        self._description = msgspec.structs.replace(self._description, activation=activation).copy_validated()

    def Activation(self) -> ENUM_ACTIVATION:
        return self.activation

    def Optimization(self) -> ENUM_OPTIMIZATION:
        return self._description.optimization

    def Neurons(self) -> int:
        return self._output_size

    def getConnections(self) -> int:
        """Return the output size of the dense layer above, or 0."""
        return self._connections

    def Type(self) -> int:
        return self.type_id

    def GetLayerInfo(self) -> CLayerDescription:
        return self._description.copy_validated()

    def AsObject(self) -> Self:
        return self

    def GetOpenCL(self) -> Device:
        return get_device(self._device)

    def SetOpenCL(self, open_cl: Device | str | None) -> None:
        if self._is_in_net:
            raise NeuroNetError(f"{self.label} belongs to a net: call the net's SetOpenCL")
        self._device = open_cl
        if self._runner is not None:
            stored = self._runner.weights.export_arrays()
            self._build_standalone(self._input_size)
            self._get_runner().weights.restore_arrays(stored)

    def validate_stored_arrays(self, stored: NamedArrays, index: int) -> None:
        """Raise unless `stored` has every array of this layer in its shape. Nothing is allocated."""
        for name, array in self.iterate_arrays(str(index)):
            shape = stored[name].shape if name in stored else "none"
            if shape != array.shape:
                raise NeuroNetError(
                    f"{self.label}: {name} needs the shape {array.shape}, but the stored one is {shape}"
                )

    def Save(self, path: StrPath) -> bool:
        self._require_init()
        runner = self._runner
        content = _LayerContent(self.GetLayerInfo(), self._input_size if runner else 0, self.is_training)
        content.description.type = self.type_id
        write_model(path, "layer", content, runner.weights.export_arrays(runner.first_index) if runner else {})
        return True

    def Load(self, path: StrPath) -> bool:
        stored, arrays = read_model(path, "layer", _LayerContent)
        if stored.description.type != self.type_id:
            raise NeuroNetError(
                f"{path} holds a layer of type {stored.description.type:#x}, not a {type(self).__name__}"
            )
        if self._is_in_net:
            for name in self.fields:
                if (stored_value := stored.description.get_field(name)) != (
                    current_value := self._description.get_field(name)
                ):
                    raise NeuroNetError(f"{self.label}: {name} is {current_value}, but {stored_value} in {path}")
            self.validate_stored_arrays(arrays, 0)
        else:
            self.Init(self._connections, self._index, self._device, stored.description)
            if stored.inputs:
                self._build_standalone(stored.inputs)
        if self._runner is not None:
            self._runner.weights.restore_arrays(arrays, self._runner.first_index)
        self.clear_states()
        self.SetActivationFunction(stored.description.activation)
        self.is_training = stored.is_training
        return True
