"""SEAL's value functions: small `CNet`s that replace the article's tables, in which a state rarely recurs."""

import numpy as np
from numpy.typing import NDArray

from neuronet.constants import NONE, TANH, defNeuronBaseOCL
from neuronet.description import CLayerDescription
from neuronet.net import CNet
from trajectory.bars.series import Float64Array
from trajectory.seal.settings import SealSettings


class ValueNet:
    def __init__(
        self, input_size: int, output_size: int, seed: int, settings: SealSettings, device: str | None
    ) -> None:
        layer_shapes = (input_size, NONE), (settings.hidden, TANH), (settings.hidden, TANH), (output_size, NONE)
        layers = [
            CLayerDescription(defNeuronBaseOCL, count, activation=activation) for count, activation in layer_shapes
        ]
        self.net = CNet(layers, device, seed)
        self.net.learning_rate = settings.learning_rate

    def __call__(self, inputs: NDArray[np.float32]) -> Float64Array:
        return self.net.predict(inputs).astype(np.float64)

    def train_batch(self, inputs: NDArray[np.float32], target: Float64Array, weight: Float64Array) -> Float64Array:
        """Take one step on the squared error, weighted per sample by `weight`. Return the errors before the step."""
        self.net.feedForward(inputs, 1, False)
        value = self.net.getResults()
        error = target - value
        self.net.backProp(value + weight[:, None] * error)
        return error

    def inherit_weights(self, parent: "ValueNet", noise: float, rng: np.random.Generator) -> None:
        """Copy the weights of `parent`, plus noise of `noise` times each matrix's standard deviation."""
        weights = parent.net.weights()
        self.net.set_weights({name: rng.normal(matrix, noise * matrix.std()) for name, matrix in weights.items()})
