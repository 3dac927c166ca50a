"""Normalization over a row, and by running statistics."""

from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module, Parameter, State
from neuronet.ops.blocks import list_divisors
from neuronet.ops.elementwise import normal, uniform


def normalize(
    x: Tensor, width: int, plus: Tensor | None = None, scale: float = 1.0, is_complex: bool = False
) -> Tensor:
    """Normalize each row of `width` values of x, or of scale * (x + plus), to mean 0 and variance 1."""
    graph, parts = x.graph, 1 + is_complex
    rows, y = x.size // (width * parts), x.graph.tensor(x.size)
    workers_per_row = graph.workers // (rows * max(x.copies, plus.copies if plus is not None else 1))
    items_per_row = list_divisors(width, min(max(workers_per_row, 1), 8))[-1]
    constants = {"ROWS": rows, "WIDTH": width, "PARTS": parts, "RESIDUAL": plus is not None, "SHARES": items_per_row}
    scale = 1.0 if plus is None else scale
    graph.op("Normalize", "NormalizeGrad", a=x, b=plus, y=y, inverse=graph.tensor(rows), scale=scale, **constants)
    return y


class RunningStatistics(Module):
    """The running mean and variance of each of `size` values, over about the last `window_length` samples."""

    def __init__(self, size: int, window_length: int) -> None:
        self.size, self.window_length = size, window_length
        self.mean, self.var, self.seen = State(size), State(size, value=1.0), State(size)

    def update_statistics(self, x: Tensor) -> None:
        def record_update() -> None:
            state = {"mean": self.mean, "var": self.var, "seen": self.seen}
            with graph.use_mode(runs_once=True):
                graph.record_call("BatchStatistics", moments=moments, window=window_length, size=self.size, **state)

        graph, window_length = x.graph, self.window_length * x.graph.window_scale
        moments = graph.create_group_buffer(1 + 2 * self.size)
        with graph.use_mode(runs_once=True):
            graph.record_call("BatchMoments", x=x, moments=moments, size=self.size)
        if graph.deferred_statistics_updates is None:
            record_update()
        else:
            graph.deferred_statistics_updates.append(record_update)


class BatchNorm(RunningStatistics):
    """Normalizes each value by running statistics, which a training batch updates first. Window 1 is the identity."""

    def __init__(self, size: int, window_length: int, noisy: bool = False) -> None:
        super().__init__(size, window_length)
        self.gamma, self.beta, self.noisy = Parameter(size, value=1.0), Parameter(size), noisy

    def __call__(self, x: Tensor) -> Tensor:
        if self.window_length <= 1:
            return x
        graph, y = x.graph, x.graph.tensor(x.size)
        if graph.mode.update_statistics:
            self.update_statistics(x)
        noisy = self.noisy and graph.mode.train
        graph.op(
            "BatchFeedForward",
            "CalcHiddenGradientBatch",
            x=x,
            y=y,
            mean=self.mean,
            var=self.var,
            gamma=self.gamma,
            beta=self.beta,
            noise=normal(graph, x.size, x.copies) if noisy else None,
            draw=uniform(graph, 1, x.copies) if noisy else None,
            size=self.size,
            NOISY=noisy,
        )
        return y
