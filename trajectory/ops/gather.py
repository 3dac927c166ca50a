"""Reading rows of a table that is stored on the device."""

from neuronet.engine.memory import BufferView
from neuronet.engine.tensor import Tensor


def gather_rows(table: BufferView, width: int, row: Tensor, offset: int, count: int, step: int) -> Tensor:
    """Return (count, width) for each sample: the rows `row + offset + i * step` of `table`. It has no gradient."""
    y = row.graph.tensor(count * width)
    row.graph.record_call("GatherRows", table=table, row=row, y=y, first=offset, rows=count, step=step, WIDTH=width)
    return y
