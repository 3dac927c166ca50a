"""Products of two tensors, and softmax."""

import math
from typing import Any

from neuronet.engine.graph import Graph
from neuronet.engine.tensor import Tensor
from neuronet.ops.blocks import BlockAxis, choose_block_shape, choose_vector_width, list_divisors


def _choose_vector_blocks(graph: Graph, constants: dict[str, int]) -> dict[str, int]:
    """Return the constants of MatMultOne, or none if the product has no contiguous axis as long as a vector."""
    vector_width = graph.device.vector_width
    if constants["B_N"] == 1 and constants["N"] >= vector_width:
        m_block = list_divisors(constants["M"], 5)[-1]
        return {
            "ALONG_SUM": 0,
            "M_BLOCK": m_block,
            "N_BLOCK": min(10 // m_block, 4, -(-constants["N"] // vector_width)),
        }
    if constants["A_K"] == constants["B_K"] == 1 and constants["K"] >= vector_width and constants["N"] > 2:
        return {"ALONG_SUM": 1, "M_BLOCK": list_divisors(constants["M"], 2)[-1], "N_BLOCK": 4}
    return {}


def _record_product(a: Tensor, b: Tensor, c: Any, axes: tuple[str, str, str], sizes: dict[str, int]) -> None:
    """Record c = a b. The axis H is in all three tensors, M in a and c, N in b and c, and K is summed over."""
    if axes[2][-1] in axes[0] and axes[2][-1] not in axes[1]:  # adjacent work items advance along N
        a, b, axes = b, a, (axes[1], axes[0], axes[2])
    roles = {(True, True, True): "H", (True, False, True): "M", (False, True, True): "N", (True, True, False): "K"}
    role = {axis: roles[axis in axes[0], axis in axes[1], axis in axes[2]] for axis in sizes}
    constants = dict.fromkeys("HMNK", 1) | {role[axis]: size for axis, size in sizes.items()}
    for name, tensor_axes in zip("ABC", axes, strict=True):
        constants |= {f"{name}_{letter}": 0 for letter in "HMNK"}
        constants |= {
            f"{name}_{role[axis]}": math.prod(sizes[x] for x in tensor_axes[i + 1 :])
            for i, axis in enumerate(tensor_axes)
        }
        constants[f"{name}_SIZE"] = math.prod(sizes[axis] for axis in tensor_axes)
    graph = a.graph
    constants["DISTRIBUTED"] = graph.should_distribute(a.copies * math.prod(sizes.values()))
    if graph.lanes == graph.workers == 1 and (blocks := _choose_vector_blocks(graph, constants)):
        graph.record_call("MatMultOne", a=a, b=b, c=c, **blocks, **constants)
        return
    block_axes = [
        BlockAxis(n, range(1, 9) if graph.workers > 1 else list_divisors(n, 8))
        for n in (constants["M"], constants["N"])
    ]
    m_block, n_block = choose_block_shape(graph, a.copies * constants["H"], graph.layout.max_accumulators, *block_axes)
    graph.record_call("MatMult", a=a, b=b, c=c, M_BLOCK=m_block, N_BLOCK=n_block, **constants)


def einsum(formula: str, a: Tensor, b: Tensor, **sizes: int) -> Tensor:
    """Record a product such as einsum("uhj,jhd->uhd", s, v, u=8, h=4, j=96, d=8).

    At most one axis is in all three tensors, and at most one in each pair of them.
    """
    left, right, result = formula.replace("->", ",").split(",")
    graph, (a, b) = a.graph, a.graph.broadcast_tensors(a, b)
    c = graph.tensor(math.prod(sizes[axis] for axis in result))
    _record_product(a, b, c, (left, right, result), sizes)

    def record_gradients() -> None:
        if a.needs_gradient:
            _record_product(graph.gradients[c], b, graph.get_fused_gradient_target(a), (result, right, left), sizes)
        if b.needs_gradient:
            _record_product(a, graph.gradients[c], graph.get_fused_gradient_target(b), (left, result, right), sizes)

    if a.needs_gradient or b.needs_gradient:
        graph.tape_callback(record_gradients, c)
    return c


def compute_softmax_constants(x: Tensor, length: int, inner: int) -> dict[str, int]:
    vector_width = choose_vector_width(x.graph, inner, x.graph.device.vector_width)
    return {"OUTER": x.size // (length * inner), "LENGTH": length, "INNER": inner, "ALONG": vector_width}


def softmax(x: Tensor, length: int, inner: int = 1) -> Tensor:
    """Apply the softmax over the middle axis of (..., length, inner)."""
    y, constants = x.graph.tensor(x.size), compute_softmax_constants(x, length, inner)
    unused = dict.fromkeys(("previous_log_sum", "log_sum", "previous_fraction"))
    x.graph.op("SoftMax_FeedForward", "SoftMax_HiddenGradient", x=x, y=y, FOLLOWS=False, **unused, **constants)
    return y
