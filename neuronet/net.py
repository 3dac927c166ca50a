"""CNet: a sequence of layers with the original's methods."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuronet.buffer import CBufferFloat
from neuronet.builder import build_layers
from neuronet.description import CLayerDescription
from neuronet.engine.device import Device, get_device
from neuronet.engine.memory import BufferView, Float32Array
from neuronet.engine.optimizer import WeightUpdate
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Weights
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.fitting import FitHistory, FitOptions, fit_net
from neuronet.formats.container import NamedArrays, read_model, write_model
from neuronet.formats.content import NetContent, SaveHeader
from neuronet.layer_plans import record_layers
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.runner import LEARNING_RATE, ForwardPass, LayerRunner, validate_optimizer_settings
from neuronet.samples import convert_to_batch, convert_to_rows, convert_to_timestamps
from neuronet.summary import format_summary

ERROR_WINDOW_LENGTH = 10_000
INPUT_LABEL = "layer 0 (count)"


class _InputSource(NamedTuple):
    """The layer of another net whose output was an input of this net."""

    net: "CNet"
    layer: CNeuronBaseOCL
    forward_pass: ForwardPass


def is_nnw(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".nnw"


def _is_onnx(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def _compute_position_code(size: int, window: int) -> Float32Array:
    position, dimension = np.divmod(np.arange(size), window)
    angle = position / 10000 ** ((2 * dimension + 1) / (window + 1))
    return np.asarray(np.where(dimension % 2, np.cos(angle), np.sin(angle)), np.float32)


def _fill_buffer(buffer: CBufferFloat | None, values: Float32Array) -> Float32Array:
    if buffer is not None:
        buffer.AssignArray(values)
    return values


class CNet:
    """Every method takes one sample or a batch, and raises NeuroNetError on failure.

    A training step minimizes half the summed squared error, averaged over the batch, at `learning_rate`, after clipping
    the gradient's norm to `max_norm`. `seed` determines the initial weights and all noise; None picks a random one.
    """

    def __init__(
        self,
        descriptions: Sequence[CLayerDescription] | None = None,
        device: Device | str | None = None,
        seed: int | None = None,
    ) -> None:
        self.learning_rate, self.max_norm = LEARNING_RATE, 1.0
        self._device, self._seed = device, seed
        self._layers: list[CNeuronBaseOCL] = []
        self._runner: LayerRunner | None = None
        self._mean_error, self._error_count = 0.0, 0
        self._updates_weights = True
        if descriptions is not None:
            self.Create(descriptions)

    def __repr__(self) -> str:
        return format_summary(self._layers) if self._layers else "CNet: no layers"

    def Create(self, descriptions: Sequence[CLayerDescription]) -> bool:
        layers = build_layers(descriptions)
        self._attach_layers(layers, Weights(self.GetOpenCL(), layers, self._seed))
        self._mean_error, self._error_count = 0.0, 0
        return True

    def _attach_layers(self, layers: list[CNeuronBaseOCL], weights: Weights) -> None:
        self._runner, self._layers = LayerRunner(weights, layers[1:], 1, layers[0].Neurons()), layers
        for index, (layer, next_layer) in enumerate(zip(layers, [*layers[1:], None], strict=True)):
            layer.attach_weights(weights, index, next_layer.Neurons() if type(next_layer) is CNeuronBaseOCL else 0)
        self._sources: dict[int | None, _InputSource] = {}  # 0 is the input, and None the second input
        self._has_stale_gradient = False
        self._target_gradient: Float32Array | None = None

    @property
    def runner(self) -> LayerRunner:
        if self._runner is None:
            raise NeuroNetError("the net has no layers: call Create or Load first")
        return self._runner

    @property
    def last_pass(self) -> ForwardPass:
        if self.runner.latest_pass is None:
            raise NeuroNetError("there is no forward pass: call feedForward first")
        return self.runner.latest_pass

    @property
    def layers(self) -> Sequence[CNeuronBaseOCL]:
        return self._layers

    def Layer(self, index: int) -> CNeuronBaseOCL:
        return self._layers[self._resolve_index(index)]

    def _resolve_index(self, index: int) -> int:
        layer_count = len(self.runner.layers) + 1
        if not -layer_count <= index < layer_count:
            raise NeuroNetError(f"there is no layer {index}: the net has {layer_count}")
        return index % layer_count

    def feedForward(self, input: "ArrayLike | CNet", *args: Any, **kwargs: Any) -> bool:
        """feedForward(values, window=1, tem=True, SecondInput=None, secondLayer=-1), or
        feedForward(inputNet, inputLayer=-1, SecondInput=None, secondLayer=-1).

        SecondInput may be a net. As in the original, `tem` adds a position code to the input unless it is False.
        """
        if isinstance(input, CNet):
            return self._feed_net(input, *args, **kwargs)
        return self._feed_values(input, *args, **kwargs)

    def _feed_net(self, net: "CNet", inputLayer: int = -1, SecondInput: Any = None, secondLayer: int = -1) -> bool:
        source = _InputSource(net, net.Layer(inputLayer), net.last_pass)
        self._feed_values(source.layer.getOutput(), 1, False, SecondInput, secondLayer)
        self._sources[0] = source
        return True

    def _feed_values(
        self, values: ArrayLike, window: int = 1, tem: bool = True, SecondInput: Any = None, secondLayer: int = -1
    ) -> bool:
        x, is_single_sample = convert_to_batch(values, self.runner.input_size, INPUT_LABEL)
        if tem:
            x = x + _compute_position_code(x.shape[1], max(window, 1))
        sources: dict[int | None, _InputSource] = {}
        if isinstance(SecondInput, CNet) and self.runner.second_size:
            sources[None] = _InputSource(SecondInput, SecondInput.Layer(secondLayer), SecondInput.last_pass)
            SecondInput = sources[None].layer.getOutput()
        forward_pass = self.runner.run_forward(x, SecondInput, is_single_sample)
        self._sources, self._has_stale_gradient, self._target_gradient = sources, False, None
        for position, layer in enumerate(self._layers):
            layer.bind_pass(forward_pass, position)
        return True

    def backward(self, target: ArrayLike | None = None, LastLayer: int = -1) -> bool:
        """Run the backward pass, without an update, from the error to `target` and the layers' pending gradients.

        The weights' gradients accumulate until `update`. The nets that fed this one receive their gradients.
        """
        forward_pass, last_index = self.last_pass, self._resolve_index(LastLayer)
        if self._has_stale_gradient:
            raise NeuroNetError("another net sent a gradient that belongs to an earlier forward pass of this one")
        forward_pass.refresh_outputs()
        layers, last_layer, error = self._layers[: last_index + 1], self._layers[last_index], None
        gradients = {i: layer.pending_gradient for i, layer in enumerate(layers) if layer.pending_gradient is not None}
        if target is not None:
            error, self._target_gradient = last_layer.compute_error(target)
            position = last_index - last_layer.loss_is_at_input
            gradients[position] = self._target_gradient + gradients.get(position, 0)
        if not gradients:
            raise NeuroNetError(
                f"no gradient is pending in {last_layer.label} or before it: run the backProp of a net that it fed"
            )
        forward_pass.run_backward(gradients)
        for layer in layers:
            layer.pending_gradient = None
        if error is not None and last_layer.is_training:
            self._error_count += 1
            self._mean_error += (error - self._mean_error) / min(self._error_count, ERROR_WINDOW_LENGTH)
        self._send_input_gradients()
        return True

    def _send_input_gradients(self) -> None:
        for position, (net, layer, source_pass) in self._sources.items():
            if net.runner.latest_pass is not source_pass:
                net._has_stale_gradient = True
                continue
            gradient = self.last_pass.read_gradient(position)
            if truncated_count := layer.Neurons() - gradient.shape[1]:
                gradient = np.pad(gradient, ((0, 0), (0, truncated_count)))
            layer.pending_gradient = gradient if layer.pending_gradient is None else gradient + layer.pending_gradient

    def update(self, LastLayer: int = -1) -> bool:
        """Apply one optimizer step to the layers up to `LastLayer` that are in train mode."""
        if self._updates_weights:
            self.runner.update_weights(self.learning_rate, self.max_norm, self._resolve_index(LastLayer))
        else:
            self.runner.clear_gradients()
        return True

    def backProp(self, target: ArrayLike, SecondInput: Any = None, SecondGradient: Any = None) -> bool:
        """Train on `target`. `SecondInput` is ignored, because the forward pass retains its second input."""
        return self._run_training_step(target, SecondGradient, -1)

    def backPropGradient(
        self, SecondInput: Any = None, SecondGradient: Any = None, LastLayer: int = -1, load_weights: bool = True
    ) -> bool:
        """Train on the gradients that other nets, or SetGradient, left in `LastLayer` and the layers before it."""
        return self._run_training_step(None, SecondGradient, LastLayer)

    def _run_training_step(self, target: ArrayLike | None, second_gradient: Any, last_index: int) -> bool:
        previous_error = self._mean_error, self._error_count
        self.backward(target, last_index)
        if isinstance(second_gradient, CBufferFloat):
            second_gradient.AssignArray(self.getSecondGradient())
        try:
            return self.update(last_index)
        except NeuroNetError:  # a rejected step does not count towards the mean error
            self._mean_error, self._error_count = previous_error
            raise

    def fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        SecondInput: ArrayLike | None = None,
        *,
        epochs: int = 100,
        batch_size: int = 64,
        validation_fraction: float = 0.1,
        early_stopping_epochs: int | None = 10,
        shuffle: bool = True,
        quiet: bool = False,
    ) -> FitHistory:
        """Train on the rows of `x` and `y`, holding out the last `validation_fraction` of them.

        Training stops after `early_stopping_epochs` without a lower validation loss, and the best epoch is restored.
        """
        options = FitOptions(epochs, batch_size, validation_fraction, early_stopping_epochs, shuffle, quiet)
        validate_optimizer_settings(self.learning_rate, self.max_norm)
        inputs = convert_to_batch(x, self.runner.input_size, "x")[0]
        arrays = {"x": inputs, "y": convert_to_rows(y, len(inputs), self._layers[-1].Neurons(), "y")}
        if self.runner.second_size:
            arrays["second"] = self.runner.convert_second_input(SecondInput, len(inputs))
        self.Clear()
        self.runner.clear_gradients()
        return fit_net(self, arrays, self.learning_rate, options)

    def SetWeightsUpdate(self, flag: bool) -> bool:
        """With `flag` False, gradients pass through the net but its weights stay. The train flags do not change."""
        self._updates_weights = bool(flag)
        return True

    def WeightsUpdateEnabled(self) -> bool:
        return self._updates_weights

    def getSecondGradient(self) -> Float32Array:
        gradient = self.last_pass.read_gradient(None)
        return gradient[0] if self.last_pass.is_single_sample else gradient

    def GetLayerOutput(self, layer: int, out: CBufferFloat | None = None) -> Float32Array:
        return _fill_buffer(out, self.Layer(layer).getOutput())

    def getResults(self, out: CBufferFloat | None = None) -> Float32Array:
        return self.GetLayerOutput(-1, out)

    def SetResult(self, values: ArrayLike) -> bool:
        """Overwrite the last layer's output until the next forward pass."""
        forward_pass, layer = self.last_pass, self.Layer(-1)
        rows = convert_to_rows(values, forward_pass.batch_size, layer.Neurons(), f"the result of {layer.label}")
        return layer.SetOutput(rows[0] if forward_pass.is_single_sample else rows)

    def _get_policy_layer(self, method_name: str) -> Any:
        if not hasattr(self.Layer(-1), method_name):
            raise NeuroNetError(f"{method_name} needs a net that ends in SoftActorCritic, not {self.Layer(-1).label}")
        assert self.last_pass
        return self.Layer(-1)

    def GetLogProbs(self, out: CBufferFloat | None = None) -> Float32Array:
        """Return the entropy terms -alpha * ln p of the actions of the last forward pass."""
        return _fill_buffer(out, self._get_policy_layer("GetLogProbs").GetLogProbs())

    def CalcLogProbs(self, actions: ArrayLike) -> Float32Array:
        """Return the entropy terms of `actions` under the last forward pass. They overwrite a CBufferFloat."""
        values = self._get_policy_layer("CalcLogProbs").CalcLogProbs(actions)
        return _fill_buffer(actions if isinstance(actions, CBufferFloat) else None, values)

    def AlphasGradient(self, policy: "CNet") -> bool:
        """Give the temperatures of `policy` a gradient from this critic's last backProp. Its next update applies it."""
        layer = policy.Layer(-1)
        if not hasattr(layer, "GetLogProbs"):
            return True
        if self._target_gradient is None:
            raise NeuroNetError("AlphasGradient needs the critic's error: call its backProp first")
        errors, batch_size = self._target_gradient.sum(axis=1, keepdims=True), policy.last_pass.batch_size
        if len(errors) != batch_size:
            raise NeuroNetError(f"the critic has a batch of {len(errors)}, but the policy has {batch_size}")
        policy.last_pass.run_backward({(layer, "log_probs"): np.repeat(-errors, layer.Neurons(), axis=1)})
        return True

    def predict(self, values: ArrayLike, SecondInput: ArrayLike | None = None) -> Float32Array:
        """Return the last layer's output out of train mode, for any number of samples. The net does not change."""
        x, is_single_sample = convert_to_batch(values, self.runner.input_size, INPUT_LABEL)
        y = self.runner.run_prediction(x, SecondInput)
        return y[0] if is_single_sample else y

    def getRecentAverageError(self) -> float:
        return self._mean_error

    def TrainMode(self, flag: bool) -> bool:
        for layer in self._layers:
            layer.TrainMode(flag)
        return True

    def Clear(self) -> bool:
        """Discard the last forward pass and zero the recurrent state. Weights and statistics do not change."""
        self.runner.latest_pass = None
        return all(layer.Clear() for layer in self._layers)

    def WeightsUpdate(self, source: "CNet", tau: float) -> bool:
        self.runner.blend_weights(source.runner, tau)
        return True

    def GetOpenCL(self) -> Device:
        return get_device(self._device)

    def SetOpenCL(self, open_cl: Device | str | None) -> None:
        device = get_device(open_cl)
        if self._runner is not None:
            arrays, state_values = self.runner.weights.export_arrays(), self._export_recurrent_states()
            self._attach_layers(self._layers, Weights(device, self._layers, self._seed))
            self.runner.weights.restore_arrays(arrays)
            self._restore_recurrent_states(state_values)
        self._device = device

    def _export_recurrent_states(self) -> list[Float32Array | None]:
        return [state.export_values() for state in self.runner.recurrent_states]

    def _restore_recurrent_states(self, state_values: list[Float32Array | None]) -> None:
        for state, values in zip(self.runner.recurrent_states, state_values, strict=True):
            state.restore_values(values)

    def descriptions(self) -> list[CLayerDescription]:
        return [layer.GetLayerInfo() for layer in self._layers]

    def weights(self) -> dict[str, Float32Array]:
        """Return weights and running statistics by name, such as "9.blocks.0.cross.key", in the original's shapes."""
        return self.runner.weights.read_arrays(self.runner.weights.arrays)

    def set_weights(self, values: Mapping[str, ArrayLike]) -> None:
        self.runner.weights.write_arrays(self.runner.weights.arrays, values)

    def gradients(self) -> dict[str, Float32Array]:
        """Return the gradients of the loss by the weights, which `backward` has accumulated since the last update."""
        weights = self.runner.weights
        return weights.read_arrays(weights.parameters, weights.gradient)

    def record_forward(
        self, x: Tensor, second: Tensor | None = None, train: bool = True, frozen: bool = False, last: int = -1
    ) -> list[Tensor]:
        """Record the net into the graph of `x`, and return each layer's output up to the index `last`.

        A `frozen` call passes gradients through, but changes neither weights nor statistics.
        """
        for tensor, size, name in (x, self.runner.input_size, "first"), (second, self.runner.second_size, "second"):
            actual_size = 0 if tensor is None else tensor.size
            if size and actual_size != size:
                raise NeuroNetError(f"the net's {name} input: expected {size} values, got {actual_size}")
        return record_layers(self._layers[1 : self._resolve_index(last) + 1], x, second, train, frozen)

    def describe_update(self, learning_rate: BufferView) -> WeightUpdate:
        """Return this net's entry for `record_updates`."""
        update = self.runner.describe_update(learning_rate, self.max_norm)
        return update if self._updates_weights else replace(update, layers={})

    def _export_content(self, header: SaveHeader) -> NetContent:
        train_flags = [layer.is_training for layer in self._layers]
        return NetContent(self.descriptions(), train_flags, self._mean_error, self._error_count, header)

    def export_state(self, header: SaveHeader | None = None) -> tuple[NetContent, NamedArrays]:
        return self._export_content(header or SaveHeader(self._mean_error)), self.runner.weights.export_arrays()

    def restore_state(self, content: NetContent, arrays: NamedArrays) -> None:
        """Replace this net by an exported one. On failure this net does not change."""
        layers = build_layers(content.layers)
        for name, array in arrays.items():
            if array.dtype not in (np.float32, np.uint32):
                raise NeuroNetError(f"the stored array {name} holds {array.dtype}, not 32-bit values")
        for index, layer in enumerate(layers):
            layer.validate_stored_arrays(arrays, index)
        weights = Weights(self.GetOpenCL(), layers, 0)
        weights.restore_arrays(arrays)
        self._attach_layers(layers, weights)
        self._restore_content(content)

    def _restore_content(self, content: NetContent) -> None:
        for layer, is_training in zip(self._layers, content.training, strict=False):
            layer.TrainMode(is_training)
        self._mean_error, self._error_count = content.error, content.error_count

    def __deepcopy__(self, memo: Any) -> "CNet":
        clone = CNet(device=self.GetOpenCL())
        clone.learning_rate, clone.max_norm = self.learning_rate, self.max_norm
        clone.SetWeightsUpdate(self._updates_weights)
        clone.restore_state(*self.export_state())
        clone._restore_recurrent_states(self._export_recurrent_states())
        return clone

    def Save(
        self,
        name: StrPath,
        error: float | None = None,
        undefine: float = 0.0,
        forecast: float = 0.0,
        time: int = 0,
        common: bool = True,
    ) -> bool:
        """Write a model file, or the format that the suffix .nnw or .onnx selects. `common` has no effect."""
        timestamp = convert_to_timestamps([time], 1, 1, "time").item()
        error = self._mean_error if error is None else error
        header = SaveHeader(float(error), float(undefine), float(forecast), timestamp)
        if not np.isfinite(header[:3]).all():
            raise NeuroNetError(f"error, undefine and forecast must be finite, got {header[:3]}")
        if is_nnw(name):
            from neuronet.formats.nnw import write_nnw  # its parser library is slow to import

            write_nnw(name, self._export_content(header), self.weights())
        elif _is_onnx(name):
            from neuronet.formats.onnx import write_onnx

            write_onnx(name, self.layers, self.runner)
        else:
            write_model(name, "net", *self.export_state(header))
        return True

    def Load(self, name: StrPath, *_: Any, common: bool = True, warm_start: bool = False) -> SaveHeader:
        """Replace this net by the one in a model file or an .nnw file, and return the arguments of its Save."""
        if _is_onnx(name):
            raise NeuroNetError(f"cannot load {name}: ONNX is an export format; load the net's .safetensors file")
        if is_nnw(name):
            from neuronet.formats.nnw import read_nnw

            content, weights = read_nnw(name, warm_start)
            self.Create(content.layers)
            self.set_weights(weights)
            self._restore_content(content)
            return content.header
        content, arrays = read_model(name, "net", NetContent)
        try:
            self.restore_state(content, arrays)
        except NeuroNetError as error:
            raise NeuroNetError(f"{name}: {error}") from None
        return content.header
