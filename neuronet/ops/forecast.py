"""The input ops of a forecaster. cl/forecast.cl has the formulas."""

from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Parameter
from neuronet.ops.shape import columns


def find_extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and the maximum of `x`."""
    extremes = x.graph.tensor(2)
    x.graph.op("WindowRange", "WindowRangeGrad", x=x, extremes=extremes, size=x.size)
    return columns(extremes, 0), columns(extremes, 1)


def build_calendar_tokens(x: Tensor, time: Tensor, scale: Parameter, shift: Parameter, task: Parameter) -> Tensor:
    """Past values `x`, and the `time` of each past and future step -> one token for each step."""
    y = x.graph.tensor(time.size * scale.shape[0])
    arguments = {"scale": scale, "shift": shift, "task": task, "PAST": x.size, "STEPS": time.size}
    x.graph.op("CalendarTokens", "CalendarTokensGrad", x=x, time=time, y=y, **arguments)
    return y
