"""The kernel calls that feed a training step and advance its counters."""

from neuronet.engine.graph import Graph
from neuronet.engine.memory import BufferView
from neuronet.engine.tensor import Tensor


def gather_samples(table: BufferView, rows: Tensor, size: int) -> Tensor:
    """Return, for each sample, the row of `table` (any, size) whose index is in `rows`."""
    y = rows.graph.tensor(size)
    rows.graph.record_call("GatherSamples", table=table, rows=rows, y=y, size=size)
    return y


def take_samples(graph: Graph, table: BufferView, cursor: BufferView, size: int, copies: int) -> Tensor:
    """Return the batch number `cursor` of `table` (steps, batch, copies * size)."""
    y = graph.tensor(size, copies)
    graph.record_call("TakeSamples", table=table, cursor=cursor, y=y, size=size)
    return y


def advance_schedule(graph: Graph, table: BufferView, learning_rates: BufferView, counters: BufferView) -> None:
    """Copy this step's row of `table` to `learning_rates`, and advance the (seed, step, cursor) in `counters`."""
    size = learning_rates.size
    graph.record_call(
        "FinishStep", table=table, rates=learning_rates, counters=counters, size=size, steps=table.size // size
    )


def advance_noise(graph: Graph) -> None:
    """Increment the step number in `graph.random`, so that the next run draws new noise."""
    with graph.use_mode(runs_once=True):
        graph.record_call("NextStep", random=graph.random)
