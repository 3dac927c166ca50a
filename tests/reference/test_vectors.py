"""With the original's bugs switched on, the reference gives the outputs recorded from the original's kernels."""

import json
from dataclasses import replace
from types import SimpleNamespace as Fields

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.reference import (
    ORIGINAL_BUGS,
    REFERENCE_LAYERS,
    Scope,
    attention,
    basic,
    embedding,
    experts,
    probabilistic,
    quantile,
    training,
    transformer,
)
from tests.reference import functions as f


def decode_fields(fields):
    def convert_value(v):
        return np.array(v) if isinstance(v, list) and not isinstance(v[0], Fields) else v

    return Fields(**{"own" if name == "self" else name: convert_value(v) for name, v in fields.items()})


@pytest.fixture
def cases(test_data):
    def read_cases(name, op=None):
        all_cases = json.loads((test_data / f"spec/vectors/{name}.json").read_text(), object_hook=decode_fields).cases
        selected = [case for case in all_cases if op is None or case.op == op]
        assert selected
        return selected

    return read_cases


def flatten_tree(tree, prefix=""):
    if not isinstance(tree, Fields | list):
        return {prefix[:-1]: tree}
    children = vars(tree).items() if isinstance(tree, Fields) else enumerate(tree)
    return {path: v for name, child in children for path, v in flatten_tree(child, f"{prefix}{name}.").items()}


def make_buggy_scope(tree=None, without=(), **values):
    return Scope(({} if tree is None else flatten_tree(tree)) | values, bugs=ORIGINAL_BUGS - set(without))


def make_norm_state(size, prefix=""):
    zeros, ones = np.zeros(size), np.ones(size)
    state = {"mean": zeros, "var": zeros, "gamma": ones, "beta": zeros, "seen": 0, "stale_output": ones}
    return {prefix + name: value for name, value in state.items()}


def assert_matches(actual, recorded, atol=1e-5, rtol=1e-4):
    assert_allclose(np.ravel(actual), recorded, atol=atol, rtol=rtol)


def assert_gradient_matches(actual, recorded):
    assert_matches(actual, recorded, atol=2e-7)


def assert_tokens_match(actual, recorded):
    assert_matches(actual, recorded, atol=2e-5, rtol=0)


def compute_input_gradient(function, d, case):
    return training.compute_gradient(lambda: function(Scope(), d, case.x[None]).ravel() @ case.g, case.x)


def test_activations(cases):
    for c in cases("core_activation"):
        assert_matches(f.apply_activation(c.x, c.activation), c.y)


def test_dense(cases):
    for c in cases("core_dense"):
        assert_matches(basic.forward_dense(make_buggy_scope(c.w), c, c.x), c.steps[0].y)


def test_conv(cases):
    for c in cases("core_conv"):
        assert_matches(basic.forward_conv(make_buggy_scope(c.w), Fields(**vars(c), layers=c.variables), c.x[None]), c.y)


def test_proof(cases):
    for c in cases("core_proof"):
        assert_matches(basic.forward_proof(make_buggy_scope(), c, c.x[None]), c.y)
        # At a tie a central difference gives each element half, and the original gives each the full gradient.
        tied = (c.x[:, None] == c.x).sum(0)
        assert_gradient_matches(compute_input_gradient(basic.forward_proof, c, c) * np.minimum(tied, 2), c.gx)


def test_batch_norm(cases):
    for c in cases("core_batchnorm"):
        state = make_buggy_scope(**make_norm_state(c.count))
        for step in c.steps:
            draws = vars(step) | {"share": (1 - vars(step).get("alpha", 1)) / 0.01}
            s = replace(state, train=step.train, noise=draws)
            s["stale_output"] = basic.apply_batch_norm(s, step.x[None], c.batch, noisy=c.noisy)
            assert_matches(s["stale_output"], step.y)
            assert_matches(s["mean"], step.mean)
            assert_matches(s["var"], step.var)


def test_revin(cases):
    for c in cases("core_revin"):
        s = replace(make_buggy_scope([c]), descriptions=[Fields(batch=4)])
        assert_matches(basic.forward_revin_denorm(s, Fields(count=len(c.x), layers=0), c.x[None]), c.y)


def test_transpose(cases):
    for c in cases("core_transpose"):
        assert_matches(
            (basic.forward_transpose if c.step == 1 else basic.forward_transpose_rcd)(make_buggy_scope(), c, c.x[None]),
            c.y,
        )


def test_vae(cases):
    for c in cases("core_vae"):
        assert_matches(basic.forward_vae(Scope(noise=vars(c), train=True), c, c.x[None]), c.y)


def test_sum_and_normalize(cases):
    for c in cases("core_sumnorm"):
        rows = ((c.a + c.b) * c.multiplier).reshape(-1, c.dimension)
        assert_matches(f.normalize_rows(make_buggy_scope(), rows) if c.normalize else rows, c.y)


def test_concat_diff(cases):
    for c in cases("core_concatdiff"):
        d = Fields(count=c.count, layers=c.variables, step=c.step)
        assert_matches(embedding.forward_concat_diff(make_buggy_scope(), d, c.x[None]), c.y)
        assert_matches(embedding.forward_concat_diff(Scope(), d, c.x[None]), c.y_before_normalize)


def test_time_code(cases):
    for c in cases("core_timecode"):
        assert_matches(c.x + embedding.encode_time(c.time[None], c.periods, c.freqs).ravel(), c.y, atol=1e-4)


def test_embedding(cases):
    for c in cases("core_embedding"):
        size = c.count * c.window_out // 2
        values = (
            {"conv": c.w_plain, "time.conv": c.w_time}
            | make_norm_state(size, "norm.")
            | make_norm_state(size, "time.norm.")
        )
        s, d = replace(make_buggy_scope(**values), train=True), Fields(**vars(c), windows=c.periods)
        for step in c.steps:
            assert_matches(
                embedding.forward_mamba4cast_embedding(s, d, step.x[None], step.time[None]), step.y, atol=1e-4
            )


def test_adapt_conv(cases):
    for c in cases("core_adaptconv"):
        for frequency, size in zip(c.f, c.P, strict=True):
            assert embedding.compute_patches(c.length, c.count, c.window, frequency)[:2] == (c.S, size)
        assert_matches(embedding.forward_adapt_conv(make_buggy_scope(c.w), c, c.x[None], frequencies=c.f[None]), c.y)


@pytest.mark.parametrize("cycles", [1, 3, 10, 59])
def test_main_frequency_of_a_sine(cycles):
    assert embedding.find_main_frequency(7 + np.sin(2 * np.pi * cycles * np.arange(120) / 120 + 1)) == cycles


def test_rope(cases):
    for c in cases("core_rope"):
        assert_matches(embedding.forward_rope(make_buggy_scope(), c, c.x[None]), c.y)
        assert_gradient_matches(compute_input_gradient(embedding.forward_rope, c, c), c.gx)


def describe_attention(c, **more):
    """The description of an attention case."""
    fields = vars(c)
    windows, units = [c.W, fields.get("Wc"), fields.get("D"), fields.get("k")], [c.U, fields.get("Uc")]
    layers = len(fields.get("blocks", ()))
    return Fields(count=c.U, window=c.W, window_out=c.K, step=c.H, layers=layers, windows=windows, units=units, **more)


def test_complex_attention(cases):
    for c in cases("attention_complex", "complex_attention"):
        assert_tokens_match(
            attention.forward_complex_attention(make_buggy_scope(c), describe_attention(c), c.x[None]), c.y
        )
        assert_tokens_match(
            attention.forward_complex_attention(
                make_buggy_scope(c, ["real_projection"]), describe_attention(c), c.x[None]
            ),
            c.y_complex_conv,
        )


def test_complex_conv(cases):
    for c in cases("attention_complex", "complex_conv"):
        z = attention.project_complex(Scope(), attention.convert_to_complex(c.x.reshape(1, c.U, -1)), c.w, c.O)
        assert_tokens_match(attention.convert_to_floats(f.apply_activation(z, getattr(f, c.activation.upper()))), c.y)


def test_relative_attention(cases):
    for c in cases("attention_relative", "relative_self"):
        assert_tokens_match(
            attention.forward_relative_self_attention(make_buggy_scope(c.params), describe_attention(c), c.x[None]), c.y
        )
        x = c.x.reshape(1, c.U, c.W)
        assert_tokens_match(
            attention.compute_relative_heads(make_buggy_scope(c.params), x, x, c.H, f.GELU), c.heads_out
        )
    for c in cases("attention_relative", "relative_cross"):
        assert_tokens_match(
            attention.forward_relative_cross_attention(
                make_buggy_scope(c.params), describe_attention(c), c.x[None], c.c[None]
            ),
            c.y,
        )


def test_mh_conv(cases):
    for c in cases("attention_dmh", "mh_conv"):
        d = Fields(count=c.U, window=c.I, step=c.I, heads=[1, c.H], activation=None)
        assert_tokens_match(attention.forward_mh_conv(make_buggy_scope(c.w), d, c.x[None]), c.y)


def test_stacks(cases):
    for c in cases("attention_dmh", "dmh"):
        assert_tokens_match(attention.forward_dmh_attention(make_buggy_scope(c), describe_attention(c), c.x[None]), c.y)
    for c in cases("attention_dmh", "cross_dmh"):
        s = make_buggy_scope(c)
        assert_tokens_match(attention.forward_cross_dmh_attention(s, describe_attention(c), c.x[None], c.c[None]), c.y)
        for block in range(len(c.blocks)):  # one token: its self-attention needs no keys
            del s.values[f"blocks.{block}.own.key"]
        assert_tokens_match(attention.forward_cross_dmh_attention(s, describe_attention(c), c.x[None], c.c[None]), c.y)


def test_sparse_experts(cases):
    for c in cases("attention_moe", "sparse_experts"):
        d = Fields(variables=1, count=c.U, window=c.W, step=c.k)
        for without, y in [["half_product"], c.y], [[], c.y_half_product]:
            s = replace(make_buggy_scope(c.params, without), train=True, noise=vars(c))
            assert_tokens_match(experts.forward_sparse_experts(s, d, c.x[None]), y)
        assert_tokens_match(experts.compute_gates(s, f.apply_linear(c.x.reshape(c.U, c.W), s["router"]), c.k), c.gates)


def test_time_moe(cases):
    for c in cases("attention_moe", "time_moe"):
        assert_tokens_match(
            experts.forward_time_moe_attention(make_buggy_scope(c, ["half_product"]), describe_attention(c), c.x[None]),
            c.y,
        )
        assert_tokens_match(
            experts.forward_time_moe_attention(make_buggy_scope(c), describe_attention(c), c.x[None]), c.y_half_product
        )


def test_prob_attention(cases):
    for c in cases("attention_prob"):
        assert probabilistic.count_top_queries(c.U) == c.T
        x, sampled = c.x.reshape(1, c.U, c.W), c.sampled.reshape(1, c.T, c.H).astype(int)
        importance, top, heads, y = probabilistic.compute_attention(make_buggy_scope(c.params), x, sampled)
        assert_tokens_match(importance, c.importance)
        assert_array_equal(top.ravel(), c.top)
        assert_tokens_match(heads, c.heads_out)
        assert_tokens_match(y, c.y)


@pytest.mark.parametrize(
    "operation, type_id", [("softmax", 0x7894), ("concatenate", 0x7898), ("multi_models", 0x7897), ("patching", 0x7921)]
)
def test_simple_library_layers(cases, operation, type_id):
    for c in cases("library_basic", operation):
        second = c.c[None] if operation == "concatenate" else None
        description = Fields(**vars(c) | {"activation": getattr(f, getattr(c, "activation", "NONE").upper())})
        assert_tokens_match(
            REFERENCE_LAYERS[type_id](Scope({"": vars(c).get("w")}), description, c.x[None], second), c.y
        )


def test_quantile_heads(cases):
    for c in cases("library_quantile", "fqf"):
        assert_tokens_match(quantile.forward_fqf(Scope(vars(c.params)), c, c.x[None]), c.y)
    for c in cases("library_quantile", "soft_actor_critic"):
        c.activation = getattr(f, c.activation)
        for draw in c.draws:
            actions, log_probs = quantile.sample_actions(Scope(vars(c.params), vars(draw), train=True), c, c.x[None])
            assert_tokens_match(actions, draw.y)
            assert_tokens_match(log_probs, draw.log_probs)


def test_transformer_attention(cases):
    """The recorded row norms have no epsilon, hence the wider tolerance."""
    for c in cases("library_attention", "mlmh"):
        c.activation = getattr(f, c.activation)
        assert_matches(transformer.forward_mlmh_attention(Scope(flatten_tree(c)), c, c.x[None]), c.y, atol=1e-3)
    for c in cases("library_attention", "sparse_scores"):
        q, k, _ = np.moveaxis(c.qkv.reshape(1, c.count, 3, c.step, c.window_out), 2, 0)
        weights = transformer.compute_attention_weights(q, k, transformer.count_sparse_keys(c.count, c.probability))
        assert_array_equal(weights.ravel() > 0, c.kept)


@pytest.mark.parametrize("operation, type_id", [("node", 0x7915), ("conformer", 0x7916)])
def test_ode_layers(cases, operation, type_id):
    for c in cases("library_conformer", operation):
        assert_matches(REFERENCE_LAYERS[type_id](Scope(flatten_tree(c.params)), c, c.x[None]), c.y, atol=1e-3)


TEST_BY_BUG = {
    "norm_by_variance": test_sum_and_normalize,
    "original_statistics": test_embedding,
    "normalized_differences": test_concat_diff,
    "real_projection": test_complex_attention,
    "no_complex_gelu": test_complex_attention,
    "last_as_mean": test_complex_attention,
    "complex_sum": test_complex_attention,
    "running_sum": test_mh_conv,
    "stray_bias": test_mh_conv,
    "extra_expert": test_time_moe,
    "half_product": test_time_moe,
}


@pytest.mark.parametrize("bug", sorted(ORIGINAL_BUGS))
def test_each_bug_switch_is_required(cases, monkeypatch, bug):
    monkeypatch.setitem(globals(), "ORIGINAL_BUGS", ORIGINAL_BUGS - {bug})
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        TEST_BY_BUG[bug](cases)
