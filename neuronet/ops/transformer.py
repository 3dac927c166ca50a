"""Scaled dot-product attention, and the time derivative of a sequence. cl/transformer.cl has the formulas."""

from typing import Any, NamedTuple

from neuronet.engine.graph import Graph
from neuronet.engine.tensor import Tensor
from neuronet.ops.blocks import choose_vector_width
from neuronet.ops.products import einsum

STATISTIC_COUNT = 4


class AttentionShape(NamedTuple):
    """Head h reads the keys and values of group h modulo `group_count`, and attends to its `top_count` best keys."""

    head_count: int
    group_count: int
    query_count: int
    key_count: int
    top_count: int


def _allocate_scratch(graph: Graph, row_count: int, row_length: int, score_cost: int) -> dict[str, Any]:
    """Return the kernel arguments for one row of scores in each worker. `score_cost` is in multiply-adds."""
    is_distributed = graph.should_distribute(row_count * row_length * score_cost)
    group_count = max(graph.device.compute_unit_count, graph.layout.groups) if is_distributed else 1
    vector_width = graph.device.vector_width if graph.lanes == graph.workers == 1 else 1
    if graph.workers > 1:
        column_count = min(group_count * graph.workers, row_count)
        layout, size = {"COLUMNS": column_count, "GROUP_STRIDE": 0}, row_length * column_count
    else:
        layout, size = {"COLUMNS": 1, "GROUP_STRIDE": row_length * is_distributed}, row_length * group_count
    return {
        "scratch": graph.tensor(size * vector_width),
        "ALONG": vector_width,
        "DISTRIBUTED": is_distributed,
        **layout,
    }


def apply_attention(q: Tensor, k: Tensor, v: Tensor, shape: AttentionShape, scale: float) -> Tensor:
    """q (heads, queries, key), k (groups, keys, key), v (groups, keys, value) -> (heads, queries, value)"""
    graph, (q, k, v) = q.graph, q.graph.broadcast_tensors(q, k, v)
    head_count, group_count, query_count, key_count, _ = shape
    row_count, value_size = head_count * query_count, v.size // (group_count * key_count)
    score_cost = q.size // row_count + value_size
    y, statistics = graph.tensor(row_count * value_size), graph.tensor(row_count * STATISTIC_COUNT)
    arguments: dict[str, Any] = dict(zip(("HEADS", "GROUPS", "QUERIES", "KEYS", "TOP"), shape, strict=True))
    arguments |= {"KEY": q.size // row_count, "VALUE": value_size, "q": q, "k": k, "v": v, "scale": scale}

    def record_backward() -> None:
        dy = graph.gradients[y]
        mean = einsum("rd,rd->r", dy.detach(), y.detach(), r=row_count, d=value_size)
        inputs = arguments | {"statistics": statistics, "dy": dy, "mean": mean}
        dq, dk, dv = (graph.get_gradient_target(x) if x.needs_gradient else None for x in (q, k, v))
        if dq is not None:
            scratch = _allocate_scratch(graph, row_count, key_count, score_cost)
            graph.record_call("MHAttentionQueryGradients", dq=dq, **scratch, **inputs)
        if dk is not None or dv is not None:
            group_query_count = -(-head_count // group_count) * query_count
            scratch = _allocate_scratch(graph, group_count * key_count, group_query_count, score_cost)
            graph.record_call("MHAttentionInsideGradients", dk=dk, dv=dv, **scratch, **inputs)

    scratch = _allocate_scratch(graph, row_count, key_count, score_cost)
    graph.record_call("MHAttentionOut", y=y, statistics=statistics if graph.learns else None, **scratch, **arguments)
    if any(x.needs_gradient for x in (q, k, v)):
        graph.tape_callback(record_backward, y)
    return y


def concat_time_derivative(x: Tensor, step_count: int, width: int, derivative_index: int) -> Tensor:
    """(..., step_count, width) -> (..., step_count, 2, width): x, and at `derivative_index` its central difference."""
    graph, y = x.graph, x.graph.tensor(2 * x.size)
    sizes = {"OUTER": x.size // (step_count * width), "STEPS": step_count, "WIDTH": width, "SLOT": derivative_index}
    vector_width = choose_vector_width(graph, width, 8)
    graph.op("TimeDerivative", "HiddenGradientTimeDerivative", x=x, y=y, ALONG=vector_width, **sizes)
    return y
