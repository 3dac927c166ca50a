from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neuronet import CNet, defNeuronBaseOCL, defNeuronMHProbAttention
from neuronet.layers.neuron import REGISTRY
from tests.layers.checker import check_case, describe_layer, load_cases, make_case, sample_inputs
from tests.layers.layouts import get_default_device
from tests.reference import REFERENCE_LAYERS
from tests.reference.functions import apply_linear

CASES = load_cases()
parametrize_cases = pytest.mark.parametrize("case", CASES, ids=str)


@parametrize_cases
def test_matches_the_reference(case):
    check_case(case)


def test_probabilistic_attention_on_rows_of_three():
    """Three values can be so close that their norm magnifies float32's rounding beyond the default tolerance."""
    three_column_case = make_case(
        57, describe_layer(defNeuronMHProbAttention, count=19, window=3, window_out=2, step=3, batch=50)
    )
    check_case(replace(three_column_case, is_ill_conditioned=True))


def test_every_registered_layer_has_a_case():
    covered = {description.type for case in CASES for description in case.descriptions[1:]}
    builtin_layers = {
        t: layer_class for t, layer_class in REGISTRY.items() if layer_class.__module__.startswith("neuronet.")
    }
    assert [layer_class.__name__ for type_id, layer_class in builtin_layers.items() if type_id not in covered] == []


@parametrize_cases
def test_loaded_net_resumes_like_the_saved_net(case, tmp_path):
    saved, loaded = case.build_net(), CNet(device=get_default_device())
    x, second = sample_inputs(saved, 3, np.random.default_rng(0))
    saved.feedForward(x, 1, False, second)
    saved.Save(tmp_path / "net")
    saved.Clear()  # recurrent state is not saved
    loaded.Load(tmp_path / "net")
    assert loaded.descriptions() == saved.descriptions()
    for net in saved, loaded:
        net.feedForward(x, 1, False, second)
    assert_array_equal(loaded.getResults(), saved.getResults())


@parametrize_cases
def test_each_layer_saves_and_loads_alone(case, tmp_path):
    saved, other = case.build_net(seed=1), case.build_net(seed=2)
    for i in range(1, len(case.descriptions)):
        saved.Layer(i).Save(tmp_path / "layer")
        other.Layer(i).Load(tmp_path / "layer")
    np.testing.assert_equal(other.weights(), saved.weights())


@pytest.mark.parametrize("bug", ["output", "gradient of 1", "gradient of input"])
def test_the_checker_detects_an_error_of_one_percent(bug, monkeypatch):
    def forward_with_bug(s, d, x, second):
        w = s.weights.copy()
        if bug == "output":
            w[2, 3] *= 1.01
        elif not s.updates_statistics:  # only during the finite differences
            w, x = (1.01 * w - 0.01 * start["w"], x) if bug == "gradient of 1" else (w, 1.01 * x - 0.01 * start["x"])
        else:
            start.update(w=w, x=x.copy())
        return apply_linear(x, w)

    start = {}
    monkeypatch.setitem(REFERENCE_LAYERS, defNeuronBaseOCL, forward_with_bug)
    with pytest.raises(AssertionError, match=bug):
        check_case(make_case(5, describe_layer(defNeuronBaseOCL, count=3)))
