"""Output layers that define a net's loss."""

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from neuronet import constants as c
from neuronet import ops
from neuronet.engine.memory import Float32Array
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register
from neuronet.ops.series import apply_max_pooling
from neuronet.ops.tables import repeat_elements, sum_rows

MIN_PROBABILITY = 1e-30  # keeps the gradient with respect to a probability within float32


@register(c.defNeuronSoftMaxOCL)
class CNeuronSoftMaxOCL(CNeuronBaseOCL):
    """(step, count) -> the softmax of each row. As the last layer its loss is the cross-entropy, -sum(t ln y)."""

    fields = "count", "step"
    takes = gives = "step", "count"
    loss_is_at_input = True

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self._description.count)

    def record_loss(self, x: Tensor, y: Tensor, target: Tensor) -> Tensor:
        width, row_count = self._description.count, self._description.step
        shifted = x - repeat_elements(apply_max_pooling(x.detach(), row_count, width, width), width)
        log_sums = repeat_elements(ops.log(sum_rows(ops.exp(shifted), width)), width)
        return sum_rows(target * (log_sums - shifted), x.size)

    def compute_error(self, target: ArrayLike) -> tuple[float, Float32Array]:
        """Return -sum(|t| ln y) for each row on average, and the descent direction at the input, t - y sum(t)."""
        forward_pass, position = self._get_bound_pass()
        output, width = self._read_finite_output(), self._description.count
        targets = self._convert_target(target, len(output)).reshape(-1, width)
        logits = forward_pass.read_output(position - 1).reshape(-1, width).astype(np.float64)
        log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        gradient = targets - output.reshape(-1, width) * targets.sum(1, keepdims=True)
        return float(-(np.abs(targets) * log_probabilities).sum(1).mean()), gradient.reshape(output.shape)

    def calcOutputGradients(self, target: ArrayLike) -> float:
        """Set the gradient to that of the cross-entropy, and return the error."""
        error, input_gradient = self.compute_error(target)
        self.pending_gradient = input_gradient / np.maximum(self._output(), np.float32(MIN_PROBABILITY))
        return error

    def SetHeads(self, row_count: int) -> bool:
        """Split the values of a layer that was created with Init into `row_count` rows."""
        self._require_init()
        if self._is_in_net:
            raise NeuroNetError(f"{self.label} belongs to a net: set step in its description")
        if row_count < 1 or self._output_size % row_count:
            raise NeuroNetError(f"{self.label}: row_count must divide its {self._output_size} values, not {row_count}")
        desc = msgspec.structs.replace(self._description, count=self._output_size // row_count, step=row_count)
        return self.Init(self._connections, self._index, self._device, desc)


@register(c.defNeuronFreDFOCL)
class CNeuronFreDFOCL(CNeuronBaseOCL):
    """(count, window) -> the same values.

    The original mixes the squared error with that of the spectrum, which equals it, so `probability` and `step` have
    no effect. The loss of the FreDF paper, on the moduli of the spectrum's error, is not in the original.
    """

    fields = "window", "count", "probability", "step"
    optional_fields = "probability", "step"
    takes = gives = "count", "window"

    def feedForward(self, x: Tensor) -> Tensor:
        return x
