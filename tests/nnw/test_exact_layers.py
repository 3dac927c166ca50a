"""The shared layer types whose .nnw records are exact: written, parsed and loaded again."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from neuronet import CNet, NeuroNetError
from neuronet import constants as c
from neuronet.formats.nnw import mapping, records
from tests.layers.checker import describe_layer, make_case
from tests.nnw.original import HEADER
from tests.nnw.original_library import PACKERS, LibrarySerializer

MULTI_MODEL = describe_layer(c.defNeuronMultiModels, window=6, count=3, step=3, activation=c.SIGMOID)
EXACT = make_case(
    5,
    describe_layer(c.defNeuronEmbeddingOCL, count=3, window_out=4, windows=[2, 3]),
    describe_layer(c.defNeuronPEOCL, count=8, window=3),
    describe_layer(c.defNeuronPatchingOCL, window=4, step=3, window_out=2, count=3, layers=3, activation=c.TANH),
    describe_layer(c.defNeuronDropoutOCL, count=18, probability=0.3),
    MULTI_MODEL,
    describe_layer(c.defNeuronLearnabledPE, count=9),
    describe_layer(c.defNeuronConvSAMOCL, window=3, step=2, window_out=2, count=4, probability=0.5),
    describe_layer(c.defNeuronConcatenate, count=6, window=8, step=5, activation=c.LReLU),
    describe_layer(c.defNeuronBaseSAMOCL, count=6, probability=0.25, activation=c.GELU),
    describe_layer(c.defNeuronSoftMaxOCL, count=3, step=2),
    describe_layer(c.defNeuronFreDFOCL, window=2, count=3, step=1, probability=0.5),
)
# The fake fills these with arbitrary values.
UNCOMPARED_FIELDS = "_io", "output", "previous_output", "gradient", "t", "moments", "next_moments", "source", "code"


def test_case_covers_every_exact_type():
    assert {d.type for d in EXACT.descriptions[1:]} == PACKERS.keys() - mapping.DIFFERENCES.keys()


def test_written_records_match_the_originals(tmp_path):
    net = EXACT.build_net()
    net.Save(tmp_path / "net.nnw", *HEADER)
    actual_records = records.parse_file((tmp_path / "net.nnw").read_bytes())[1]
    expected_records = records.parse_file(LibrarySerializer(net.weights()).pack_net(net.descriptions()))[1]
    for actual, expected in zip(actual_records, expected_records, strict=True):
        for name in expected.keys() - UNCOMPARED_FIELDS:
            assert_equal(actual[name], expected[name], f"{name} of type {expected['type']:#x}")
    assert not actual_records[1]["output"].any(), "the Embedding's stack must start from zero"
    assert len(actual_records[5]["gradient"]) == 3 * (3 + 1)


@pytest.mark.parametrize("optimization", [c.ADAM, c.SGD])
def test_outputs_survive_save_and_load(optimization, tmp_path):
    descriptions = [description.copy_validated() for description in EXACT.descriptions]
    for description in descriptions:
        description.optimization = optimization
    net, loaded_net = CNet(descriptions, seed=0), CNet()
    net.Save(tmp_path / "net.nnw")
    loaded_net.Load(tmp_path / "net.nnw")
    assert_equal(loaded_net.weights(), net.weights())
    x, second = np.random.default_rng(0).normal(size=(2, 4, 5))
    assert_array_equal(loaded_net.predict(x, second), net.predict(x, second))


def test_oversized_concatenate_window_is_ignored(tmp_path):
    net = make_case(3, describe_layer(c.defNeuronConcatenate, count=2, window=9, step=1)).build_net()
    (tmp_path / "net.nnw").write_bytes(LibrarySerializer(net.weights()).pack_net(net.descriptions()))
    loaded_net = CNet()
    loaded_net.Load(tmp_path / "net.nnw")
    assert_equal(loaded_net.weights(), net.weights())


def test_dense_layer_after_multi_model_is_rejected(tmp_path):
    net = make_case(18, MULTI_MODEL, describe_layer(c.defNeuronBaseOCL, count=2)).build_net()
    with pytest.raises(NeuroNetError, match="layer 2 .* after a MultiModel"):
        net.Save(tmp_path / "net.nnw")
    (tmp_path / "net.nnw").write_bytes(LibrarySerializer({}).pack_net(net.descriptions()))
    with pytest.raises(NeuroNetError, match="follows a MultiModel|MultiModel"):
        net.Load(tmp_path / "net.nnw")
