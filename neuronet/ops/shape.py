"""Ops that only rearrange values."""

from neuronet.engine.graph import AddTo
from neuronet.engine.tensor import Tensor


def transpose(x: Tensor, rows: int, columns: int, depth: int = 1) -> Tensor:
    """(..., rows, columns, depth) -> (..., columns, rows, depth)"""
    if rows == 1 or columns == 1:
        return x
    graph, y = x.graph, x.graph.tensor(x.size)
    constants = {"OUTER": x.size // (rows * columns * depth), "DEPTH": depth}
    graph.record_call("Transpose", x=x, y=y, ROWS=rows, COLUMNS=columns, **constants)

    def record_gradient() -> None:
        graph.record_call(
            "Transpose", x=graph.gradients[y], y=graph.get_gradient_target(x), ROWS=columns, COLUMNS=rows, **constants
        )

    if x.needs_gradient:
        graph.tape_callback(record_gradient, y)
    return y


def concat(a: Tensor, b: Tensor, rows: int = 1) -> Tensor:
    """(rows, m), (rows, n) -> (rows, m + n)"""
    y = a.graph.tensor(a.size + b.size)
    constants = {"ROWS": rows, "LEFT": a.size // rows, "RIGHT": b.size // rows}
    a.graph.op("ConcatenateBuffers", "DeconcatenateBuffers", a=a, b=b, y=y, **constants)
    return y


def windows(x: Tensor, length: int, count: int, window: int, step: int, start: int = 0) -> Tensor:
    """(..., length) -> (..., count, window): window u begins at start + u * step, and is 0 outside the row."""
    if start == 0 and count * window == length and (step == window or count == 1):
        return x
    outer = x.size // length
    y = x.graph.tensor(outer * count * window)
    constants = {"OUTER": outer, "LENGTH": length, "COUNT": count, "WINDOW": window, "STEP": step, "START": start}
    x.graph.op("Windows", "WindowsGrad", x=x, y=y, **constants)
    return y


def columns(x: Tensor, start: int, width: int = 1, rows: int = 1) -> Tensor:
    """(rows, n) -> (rows, width): the columns from `start` on."""
    return windows(x, x.size // rows, 1, width, width, start)


def regroup_copies(x: Tensor, copies: int) -> Tensor:
    """Reinterpret the values of `x` as `copies` copies."""
    graph, y = x.graph, x.create_view(x.size * x.copies // copies, copies)
    if x.needs_gradient:
        graph.tape_callback(lambda: graph.accumulate_gradient(x, graph.gradients[y].create_view(x.size, x.copies)), y)
    return y


def split_tensor(x: Tensor, count: int) -> list[Tensor]:
    """Return `count` equal views of `x`, which must have one copy. Each size must be a multiple of the vector width."""
    if count == 1:
        return [x]
    graph, size = x.graph, x.size // count
    parts = [x.create_view(size, 1, i * size) for i in range(count)]

    def record_gradient() -> None:
        accumulates = isinstance(graph.get_gradient_target(x), AddTo)
        for i, part in enumerate(parts):
            dx = graph.gradients[x].create_view(size, 1, i * size)
            graph.record_call(
                "AffineGrad", dy=graph.gradients[part], dx=AddTo(dx) if accumulates else dx, scale=1.0, size=size
            )

    if x.needs_gradient:
        graph.tape_callback(record_gradient, *parts)
    return parts
