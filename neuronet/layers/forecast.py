"""The input and output layers of Mamba4Cast's forecaster: min-max scaling, calendar tokens and the heads."""

import numpy as np
from numpy.typing import ArrayLike

from neuronet import constants as c
from neuronet import ops
from neuronet.description import CLayerDescription
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Parameter
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL
from neuronet.layers.neuron import register, second_input
from neuronet.ops.forecast import build_calendar_tokens, find_extremes
from neuronet.ops.tables import repeat_elements

TOKEN_WIDTH = 112
RANGE_MARGIN = 0.001
MAX_LOG_VARIANCE = 10.0
REGIME_COUNT = 3
HEAD_WIDTH = 2 + REGIME_COUNT  # of a future step: the mean, the log-variance, and the logits of down, flat and up


def split_heads(heads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    steps = heads.size // HEAD_WIDTH
    return ops.columns(heads, 0, 1, steps), ops.columns(heads, 1, 1, steps), ops.columns(heads, 2, REGIME_COUNT, steps)


def _join_heads(mean: Tensor, log_variance: Tensor, logits: Tensor) -> Tensor:
    return ops.concat(ops.concat(mean, log_variance, mean.size), logits, mean.size)


@register(c.defNeuronMinMaxScale)
class CNeuronMinMaxScale(CNeuronBaseOCL):
    """(count) -> (count): (x - low) / (high - low), where the window's range is widened by 0.001 at each end."""

    fields = takes = ("count",)
    _range: tuple[Tensor, Tensor] | None = None

    def feedForward(self, x: Tensor) -> Tensor:
        minimum, maximum = find_extremes(x)
        self._range = minimum - RANGE_MARGIN, maximum - minimum + 2 * RANGE_MARGIN
        return self.scale_values(x)

    def broadcast_range(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lower bound and the span of this pass's input window, broadcast to the size of `values`."""
        if self._range is None or self._range[0].graph is not values.graph:
            raise NeuroNetError(f"it must run in the same forward pass as {self.label}")
        return repeat_elements(self._range[0], values.size), repeat_elements(self._range[1], values.size)

    def scale_values(self, values: Tensor) -> Tensor:
        low, span = self.broadcast_range(values)
        return (values - low) / span


@register(c.defNeuronMinMaxDenorm)
class CNeuronMinMaxDenorm(CNeuronBaseOCL):
    """(count, 5) heads -> the same, with means and variances in the input units of the layer at index `layers`."""

    fields = "count", "layers"
    takes = gives = "count", HEAD_WIDTH

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        scaler = self._previous_layers[desc.layers] if desc.layers < len(self._previous_layers) else None
        if not isinstance(scaler, CNeuronMinMaxScale):
            raise NeuroNetError(f"layers is {desc.layers}, which is not the number of an earlier CNeuronMinMaxScale")
        self._scaler = scaler

    def feedForward(self, x: Tensor) -> Tensor:
        mean, log_variance, logits = split_heads(x)
        low, span = self._scaler.broadcast_range(mean)
        return _join_heads(mean * span + low, log_variance + 2.0 * ops.log(span), logits)


class LearnedToken(Parameter):
    """A learned token, initialised from the standard normal distribution."""

    def create_initial_values(self, rng: np.random.Generator) -> ArrayLike:
        return rng.standard_normal(self.shape)


@register(c.defNeuronCalendarTokens)
class CNeuronCalendarTokens(CNeuronBaseOCL):
    """(window) past values and (count) times, past and future -> (count, 112) tokens.

    Half of a token is added to harmonics of the minute, hour, years back, month, day and weekday.
    """

    fields = "count", "window"
    takes = ("window",)
    gives = "count", TOKEN_WIDTH
    takes_second = ("count",)
    second_is_time = True

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.count <= desc.window:
            raise NeuroNetError(f"count is {desc.count}, which leaves no future step after a window of {desc.window}")
        self.scale, self.shift, self.task = (
            Parameter(TOKEN_WIDTH, fan_in=1),
            Parameter(TOKEN_WIDTH, fan_in=1),
            LearnedToken(TOKEN_WIDTH // 2),
        )

    def feedForward(self, x: Tensor) -> Tensor:
        return build_calendar_tokens(x, second_input(x), self.scale, self.shift, self.task)


@register(c.defNeuronForecastHeads)
class CNeuronForecastHeads(CNeuronBaseOCL):
    """(count, window) -> (window_out, 5): for each last step a mean, a log-variance within +-10 and 3 regime logits."""

    fields = "count", "window", "window_out"
    takes = "count", "window"
    gives = "window_out", HEAD_WIDTH

    def build(self, desc: CLayerDescription, inputs: int) -> None:
        if desc.window_out > desc.count:
            raise NeuroNetError(f"window_out is {desc.window_out} steps, but count is only {desc.count}")
        self.w = ops.Dense(desc.window, HEAD_WIDTH)

    def feedForward(self, x: Tensor) -> Tensor:
        size = self._description.window_out * self._description.window
        mean, log_variance, logits = split_heads(self.w(ops.columns(x, x.size - size, size)))
        return _join_heads(mean, log_variance.maximum(-MAX_LOG_VARIANCE).minimum(MAX_LOG_VARIANCE), logits)
