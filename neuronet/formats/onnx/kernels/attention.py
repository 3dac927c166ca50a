"""Translations of dot-product, relative, complex and probabilistic attention, and of the experts' gates."""

import math

import numpy as np

from neuronet.formats.onnx.builder import Value, concatenate, stack_last
from neuronet.formats.onnx.kernels.registry import Array, register_translation, unpack_array


def _compute_top_softmax(logits: Value, count: int) -> Value:
    """Return the softmax over the `count` largest values of the last axis, and 0 for the others."""
    if count < logits.shape[-1]:
        logits += logits.scatter_by_rank(np.zeros(count), -1e30)
    return logits.apply_unary("Softmax", axis=-1)


def _split_heads(x: Value, row_count: int, head_count: int, key_size: int) -> Value:
    """(copies, rows, heads, key) -> (copies, heads, rows, key)"""
    return x.reshape(-1, row_count, head_count, key_size).transpose(0, 2, 1, 3)


@register_translation("MHAttentionOut")
def compute_attention(
    q: Value, k: Value, v: Value, scale: float, HEADS: int, GROUPS: int, KEYS: int, KEY: int, TOP: int
) -> Value:
    keys, values = k.reshape(GROUPS, KEYS, KEY), v.reshape(GROUPS, KEYS, -1)
    if GROUPS != HEADS:
        keys, values = (x.take(np.arange(HEADS) % GROUPS) for x in (keys, values))
    return _compute_top_softmax(q.reshape(HEADS, -1, KEY) @ keys.transpose(0, 2, 1) * scale, TOP) @ values


@register_translation("RelativeQueries")
def add_global_biases(q: Value, gc: Array, gp: Array, SIZE: int) -> Value:
    biases: Array = np.stack([unpack_array(bias, SIZE, 2).sum(1) for bias in (gc, gp)])
    return q.reshape(-1, 1, SIZE) + biases


@register_translation("MHRelativeAttentionScore")
def compute_relative_scores(
    q: Value, k: Value, bk: Value, UNITS: int, HEADS: int, KEY: int, KEYS: int, KEYS_FIRST: int
) -> Value:
    queries = q.reshape(-1, 2, UNITS, HEADS, KEY).transpose(0, 1, 3, 2, 4)
    keys, biases = (x.reshape(-1, KEYS, HEADS, KEY).transpose(0, 2, 3, 1) for x in (k, bk))
    scores = (queries[:, 0] @ keys + queries[:, 1] @ biases + (keys * biases).sum(2, keepdims=True)) / math.sqrt(KEY)
    return scores.transpose(0, 3, 2, 1) if KEYS_FIRST else scores.transpose(0, 2, 1, 3)


@register_translation("MHRelativeAttentionOut")
def mix_relative_values(
    p: Value, v: Value, bv: Value, UNITS: int, HEADS: int, KEY: int, KEYS: int, KEYS_FIRST: int
) -> Value:
    if KEYS_FIRST:
        weights = p.reshape(-1, KEYS, UNITS, HEADS).transpose(0, 3, 2, 1)
    else:
        weights = _split_heads(p, UNITS, HEADS, KEYS)
    values = v.reshape(-1, KEYS * HEADS * KEY) + bv.reshape(-1, KEYS * HEADS * KEY)
    return (weights @ _split_heads(values, KEYS, HEADS, KEY)).transpose(0, 2, 1, 3)


def _multiply_complex(a: Value, b: Value) -> Value:
    """(heads, m, k, 2) times (heads, k, n, 2) -> (m, heads, n, 2), with (re, im) on the last axis."""
    heads, rows, inner, _ = a.shape
    times_i = stack_last([-b[:, :, :, 1], b[:, :, :, 0]])
    real_matrix = concatenate([x.reshape(heads, inner, 1, -1) for x in (b, times_i)], 2).reshape(heads, 2 * inner, -1)
    return (a.reshape(heads, rows, -1) @ real_matrix).transpose(1, 0, 2)


@register_translation("ComplexMHAttentionScore")
def compute_complex_scores(qkv: Value, UNITS: int, HEADS: int, KEY: int) -> Value:
    qkv = qkv.reshape(UNITS, 3, HEADS, KEY, 2)
    return _multiply_complex(qkv[:, 0].transpose(1, 0, 2, 3), qkv[:, 1].transpose(1, 2, 0, 3)) / math.sqrt(KEY)


@register_translation("ComplexSoftMax")
def compute_complex_softmax(t: Value, UNITS: int) -> Value:
    return t[::2].reshape(-1, UNITS).apply_unary("Softmax", axis=1)


@register_translation("ComplexPhases")
def apply_phases(t: Value, p: Value) -> Value:
    phases = t[1::2]
    return stack_last([p * phases.apply_unary("Cos"), p * phases.apply_unary("Sin")])


@register_translation("ComplexMHAttentionOut")
def mix_complex_values(qkv: Value, s: Value, UNITS: int, HEADS: int, KEY: int) -> Value:
    weights, values = s.reshape(UNITS, HEADS, UNITS, 2), qkv.reshape(UNITS, 3, HEADS, KEY, 2)[:, 2]
    return _multiply_complex(weights.transpose(1, 0, 2, 3), values.transpose(1, 0, 2, 3))


@register_translation("SampleKeys")
def get_stratum_midpoints(UNITS: int, TOP: int, HEADS: int, COPIES: int) -> Array:
    return np.broadcast_to((np.arange(TOP)[:, None] * UNITS + UNITS // 2) // TOP, (COPIES, TOP, HEADS))


@register_translation("PickRows")
def select_rows(x: Value, index: Value, FROM_ROWS: int, TO_ROWS: int, HEADS: int, KEY: int, COPIES: int) -> Value:
    rows = concatenate([x.reshape(COPIES, FROM_ROWS, HEADS, KEY), np.zeros((COPIES, 1, HEADS, KEY))], 1)
    row_index = index.minimum(FROM_ROWS).astype(np.int64).reshape(COPIES, TO_ROWS, HEADS)
    offsets = np.arange(COPIES)[:, None, None] * (FROM_ROWS + 1) * HEADS + np.arange(HEADS)
    return rows.reshape(-1, KEY).take(row_index * HEADS + offsets)


@register_translation("ProbAttentionQeuryImp")
def compute_query_importance(logits: Value, TOP: int) -> Value:
    rows = logits.reshape(-1, TOP)
    return rows.max() - rows.mean()


@register_translation("RankImportance")
def rank_queries(importance: Value, UNITS: int, HEADS: int) -> Value:
    rows = importance.reshape(-1, UNITS, HEADS).transpose(0, 2, 1)
    return rows.scatter_by_rank(np.arange(UNITS), 0).transpose(0, 2, 1)


@register_translation("TopKImportanceToIndex")
def invert_ranks(rank: Value, UNITS: int, TOP: int, HEADS: int) -> Value:
    is_match = rank.reshape(-1, 1, UNITS, HEADS).equal(np.arange(TOP)[:, None, None])
    return (is_match.astype(np.float32) * np.arange(UNITS)[:, None]).sum(2)


@register_translation("TopKgates")
def compute_gates(x: Value, EXPERTS: int, TOP: int) -> Value:
    return _compute_top_softmax(x.reshape(-1, 2, EXPERTS)[:, 0], TOP)


@register_translation("MaskWindows")
def apply_gates(x: Value, gate: Value, WIDTH: int) -> Value:
    return concatenate([x.reshape(-1, WIDTH), np.ones((gate.size, 1))], 1) * gate.reshape(-1, 1)
