"""Query selection for probabilistic attention. cl/probabilistic.cl has the formulas."""

from typing import Any

from neuronet.engine.tensor import Tensor
from neuronet.ops.blocks import choose_block_size
from neuronet.ops.elementwise import uniform
from neuronet.ops.products import einsum


def select_top_queries(q: Tensor, k: Tensor, head_count: int, key_size: int, top_count: int) -> Tensor:
    """(tokens, head_count, key_size) -> each head's `top_count` most important queries, in descending order.

    The selection is a constant to the gradient.
    """
    graph, u, h, p = q.graph, q.size // (head_count * key_size), head_count, top_count
    sizes = {"UNITS": u, "HEADS": h, "TOP": p}

    def gather_rows(x: Tensor, index: Tensor, y: Any) -> None:
        rows = {"FROM_ROWS": x.size // (h * key_size), "TO_ROWS": index.size // h}
        block_size = choose_block_size(graph, key_size, 1 if graph.device.is_gpu else key_size, index.size * key_size)
        graph.record_call("PickRows", x=x, index=index, y=y, HEADS=h, KEY=key_size, KEY_BLOCK=block_size, **rows)

    sampled_keys = k.detach()
    if p < u:
        draw = uniform(graph, p * h, q.copies) if graph.mode.train else None
        key_indices, sampled_keys = graph.tensor(p * h, q.copies), graph.tensor(p * h * key_size)
        graph.record_call("SampleKeys", draw=draw, index=key_indices, NOISY=graph.mode.train, **sizes)
        gather_rows(k, key_indices, sampled_keys)
    logits = einsum("uhd,phd->uhp", q.detach(), sampled_keys, u=u, h=h, p=p, d=key_size)
    importance, rank, top_indices, y = (graph.tensor(size) for size in (u * h, u * h, p * h, p * h * key_size))
    graph.record_call("ProbAttentionQeuryImp", logits=logits, y=importance, **sizes)
    graph.record_call("RankImportance", importance=importance, rank=rank, **sizes)
    graph.record_call("TopKImportanceToIndex", rank=rank, index=top_indices, **sizes)
    gather_rows(q, top_indices, y)
    if q.needs_gradient:
        graph.tape_callback(lambda: gather_rows(graph.gradients[y], rank, graph.get_gradient_target(q)), y)
    return y
