"""Attention between tokens of complex numbers. cl/complex.cl has the formulas."""

from neuronet.engine.tensor import Tensor
from neuronet.ops.blocks import choose_block_size


def apply_complex_attention(qkv: Tensor, token_count: int, head_count: int, key_size: int) -> Tensor:
    """(token_count, 3, head_count, key_size, 2) -> (token_count, head_count, key_size, 2)"""
    graph, score_count = qkv.graph, token_count * head_count * token_count
    t, s, z = (graph.tensor(2 * score_count) for _ in range(3))
    p, y = graph.tensor(score_count), graph.tensor(qkv.size // 3)
    tensors = {"qkv": qkv, "t": t, "s": s, "z": z, "p": p, "y": y}
    sizes = {"UNITS": token_count, "HEADS": head_count, "KEY": key_size}
    sizes["TOKEN_BLOCK"] = choose_block_size(graph, token_count, 4, score_count)
    sizes["OUT_BLOCK"] = choose_block_size(graph, token_count, 4, token_count * head_count * key_size)
    for kernel in "ComplexMHAttentionScore", "ComplexSoftMax", "ComplexPhases", "ComplexMHAttentionOut":
        graph.record_call(kernel, **tensors, **sizes)
    graph.tape_kernels(
        "ComplexMHAttentionOutGrad", "ComplexSoftMaxGrad", "ComplexMHAttentionGradients", **tensors, **sizes
    )
    return y
