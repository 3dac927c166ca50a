import struct
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from neuronet import CNet, NeuroNetError
from neuronet import constants as c
from neuronet.builder import build_layers
from neuronet.formats.nnw import mapping, read_net, records
from neuronet.layers.neuron import REGISTRY
from tests.api.damage import try_read_file
from tests.layers.checker import convert_to_float64, describe_layer, load_cases, make_case
from tests.nnw.original import HEADER, pack_buffer, pack_collection, pack_list
from tests.nnw.original_library import LibrarySerializer
from tests.reference import ORIGINAL_BUGS, Scope, run_forward

CASES = [case for case in load_cases() if all(d.type in mapping.FIELDS for d in case.descriptions)]
DENSE = make_case(3, describe_layer(c.defNeuronBaseOCL, count=2, activation=c.TANH))
EXACT = make_case(
    12,
    describe_layer(c.defNeuronBatchNormWithNoise, count=12, batch=50),
    describe_layer(c.defNeuronConvOCL, window=3, step=2, count=3, window_out=4, layers=2, activation=c.GELU),
    describe_layer(c.defNeuronRoPE, count=3, window=4, variables=2),
    describe_layer(c.defNeuronTransposeRCDOCL, count=2, window=3, step=4),
    describe_layer(c.defNeuronProofOCL, count=12, window=3, step=2),
    describe_layer(c.defNeuronTransposeOCL, count=3, window=4),
    describe_layer(c.defNeuronBaseOCL, count=7, activation=c.SoftPlus, optimization=c.SGD),
    describe_layer(c.defNeuronBatchNormOCL, count=7, batch=9, activation=c.TANH, optimization=c.SGD),
    describe_layer(c.defNeuronRevInDenormOCL, count=7, layers=1),
    describe_layer(c.defNeuronBaseOCL, count=3),
)
INPUTS = np.random.default_rng(0).normal(size=(5, 12))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.nnw"


def load_net(path, data=None, **options):
    if data is not None:
        path.write_bytes(data)
    net = CNet()
    net.Load(path, **options)
    return net


def compute_original_outputs(descriptions, weights, x):
    return run_forward(Scope(convert_to_float64(weights), bugs=ORIGINAL_BUGS), descriptions, x)[-1]


def test_every_original_layer_type_has_a_mapping():
    assert (
        {t for t in REGISTRY if t <= c.defNeuronRoPE}
        == set(mapping.FIELDS)
        == {d.type for x in CASES for d in x.descriptions}
    )


@pytest.mark.parametrize("optimization", [c.ADAM, c.SGD])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_reading_restores_fields_and_weights(case, optimization, path):
    weights = case.build_net().weights()
    path.write_bytes(LibrarySerializer(weights, optimization).pack_net(case.descriptions))
    original = read_net(path)
    assert original.content.header == HEADER
    for actual, expected in zip(build_layers(original.content.layers), build_layers(case.descriptions), strict=True):
        assert (type(actual), actual.Optimization()) == (type(expected), optimization)
        actual, expected, names = actual.GetLayerInfo(), expected.GetLayerInfo(), actual.fields
        if actual.type == c.defNeuronMHProbAttention:
            expected.window_out = max(expected.window_out, 5)
        if actual.type == c.defNeuronConcatenate:  # its `window` is ignored and not stored
            expected.window = actual.window
        for name in names:
            assert actual.get_field(name) == pytest.approx(expected.get_field(name)), name
    assert original.weights.keys() == weights.keys()
    for name, array in weights.items():
        if case.descriptions[int(name.split(".")[0])].type == c.defNeuronLSTMOCL:
            rows = array.reshape(-1, array.shape[-1])
            array = np.reshape([rows[gate + unit] for gate in range(4) for unit in range(len(rows) // 4)], array.shape)
        if not name.endswith(".seen"):
            assert_allclose(original.weights[name], array, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_records_round_trip(case):
    data = LibrarySerializer({}).pack_net(case.descriptions)
    assert records.serialize_file(*records.parse_file(data)) == data


@pytest.mark.parametrize("scale", [1, 1e-6], ids=["ordinary", "variances near epsilon"])
def test_read_net_matches_original_outputs(scale, path):
    weights = EXACT.build_net().weights()
    weights |= {"1.mean": weights["1.mean"] * scale, "1.var": weights["1.var"] * scale**2, "10": weights["10"] / scale}
    weights["10"][:, -1] = 0
    net = load_net(path, LibrarySerializer(weights, train=0).pack_net(EXACT.descriptions))
    net.feedForward(INPUTS * scale, 1, False)
    assert_allclose(net.getResults(), compute_original_outputs(EXACT.descriptions, weights, INPUTS * scale), atol=1e-4)


def test_unused_batch_norm_is_identity(path):
    initial_statistics = {f"1.{array_name}": np.zeros(12) for array_name in ("mean", "var", "gamma", "beta")}
    net = load_net(path, LibrarySerializer(initial_statistics).pack_net(EXACT.descriptions[:2]))
    assert_allclose(net.predict(INPUTS), INPUTS, atol=1e-6)
    assert not net.weights()["1.seen"].any()


def test_written_file_reproduces_outputs(path):
    net = EXACT.build_net()
    net.set_weights({"8.gamma": [0, 1, -2, 3, 1, 1, 1], "1.var": [0, 1e-12, *[1] * 10], "1.mean": np.zeros(12)})
    net.Layer(2).TrainMode(False)
    net.Save(path, *HEADER)
    stored, x = records.parse_file(path.read_bytes())[1], INPUTS * [1e-6, 1e-6, *[1] * 10]
    weights = {"2": stored[2]["weights"], "7": stored[6]["next_weights"], "10": stored[9]["next_weights"]}
    for i, width in (1, 9), (8, 7):
        mean, var, _, gamma, beta = stored[i]["options"].reshape(-1, width).T[:5]
        weights |= {f"{i}.mean": mean, f"{i}.var": var, f"{i}.gamma": np.where(gamma, gamma, 1), f"{i}.beta": beta}
    assert_allclose(compute_original_outputs(EXACT.descriptions, weights, x), net.predict(x), atol=2e-5)

    reloaded_net = CNet()
    assert reloaded_net.Load(path) == HEADER
    assert reloaded_net.getRecentAverageError() == HEADER[0]
    assert [reloaded_net.Layer(i).TrainMode() for i in range(4)] == [True, True, False, True]
    assert_allclose(reloaded_net.predict(x), net.predict(x), atol=2e-6)


def test_written_file_has_expected_bytes(path):
    net = DENSE.build_net()
    net.Save(path, *HEADER)

    def pack_base_record(activation, size):
        return (
            struct.pack("<6i", 0x7883, activation, 1, 10000, 1, 1)
            + pack_buffer([1] * size) * 2
            + pack_buffer([0] * size)
        )

    layers = (
        pack_list(pack_base_record(-1, 3) + b"\1\0\0\0" + pack_buffer(net.weights()["1"]) + pack_buffer([0] * 8) * 2),
        pack_list(pack_base_record(0, 2) + bytes(4)),
    )
    assert path.read_bytes() == struct.pack("<dddq", *HEADER) + pack_collection(0x7788, 2, b"".join(layers))


@pytest.mark.parametrize(
    "case", [x for x in CASES if {d.type for d in x.descriptions} & {*mapping.DIFFERENCES}], ids=str
)
def test_differing_layers_are_reported(case, path):
    net = case.build_net()
    labels = [net.Layer(i).label for i, d in enumerate(case.descriptions) if d.type in mapping.DIFFERENCES]
    with pytest.raises(NeuroNetError, match="was not written") as writing:
        net.Save(path)
    assert not path.exists()
    with pytest.raises(NeuroNetError, match="--warm-start") as reading:
        load_net(path, LibrarySerializer(net.weights()).pack_net(case.descriptions))
    with pytest.warns(UserWarning) as caught_warnings:
        load_net(path, warm_start=True)
    for message in writing.value, reading.value, caught_warnings[0].message:
        assert all(label in str(message) for label in labels)


def build_edited_file(descriptions, edit_records):
    header, stored = records.parse_file(LibrarySerializer({}).pack_net(descriptions))
    edit_records(stored)
    return records.serialize_file(header, stored)


@pytest.mark.parametrize(
    "edit_records, reason",
    [
        (lambda stored_records: stored_records[2].update({"optimization": 3}), r"layer 2 .* ADAM_MINI"),
        (lambda stored_records: stored_records[3].update({"table": np.ones(12)}), r"layer 3 .* non-standard table"),
        (lambda stored_records: stored_records[1].update({"options": np.zeros(108)}), r"layer 9 .* zero variance"),
        (lambda stored_records: stored_records[2].update({"weights": np.full(32, np.nan)}), r"layer 2 .* not finite"),
        (
            lambda stored_records: stored_records[2].update({"weights": np.ones(31)}),
            r"layer 2 .* expected 32 values for array 2, got 31",
        ),
        (
            lambda stored_records: stored_records[6].update({"holds_weights": 0}),
            r"layer 7 .* expected 91 values for array 7, got 0",
        ),
        (lambda stored_records: stored_records[6].update({"count": 5}), r"layer 6 .* 20, but the layer below gives 12"),
        (
            lambda stored_records: stored_records[8].update({"options": np.ones(5)}),
            r"layer 8 .* 5 options, expected 63",
        ),
        (lambda stored_records: stored_records[9].update({"source": 99}), r"layer 9 .*99"),
        (lambda stored_records: stored_records[2].update({"type": 0x8054, "experts": 1}), r"layer 2 has type 0x8054"),
    ],
)
def test_invalid_record_names_layer_and_preserves_net(edit_records, reason, path):
    net = DENSE.build_net()
    before = net.weights()
    path.write_bytes(build_edited_file(EXACT.descriptions, edit_records))
    with pytest.raises(NeuroNetError, match=reason):
        net.Load(path)
    np.testing.assert_equal(net.weights(), before)


def test_input_layer_accepts_any_record_type(path):
    conv = make_case(2, describe_layer(c.defNeuronConvOCL, window=2, count=1, window_out=3), DENSE.descriptions[1])
    net = load_net(path, build_edited_file(conv.descriptions, lambda stored_records: stored_records.pop(0)))
    assert [(d.type, d.count) for d in net.descriptions()] == [(c.defNeuronBaseOCL, 3), (c.defNeuronBaseOCL, 2)]


def test_revin_matrix_padding_is_ignored(path):
    net = load_net(
        path,
        build_edited_file(
            EXACT.descriptions, lambda stored_records: stored_records[9].update({"next_weights": np.arange(48)})
        ),
    )
    assert_array_equal(net.weights()["10"].ravel(), np.arange(24))


def test_every_truncation_is_detected(path):
    data = LibrarySerializer({}).pack_net(DENSE.descriptions)
    for length in range(len(data)):
        with pytest.raises(NeuroNetError, match="truncated" if length >= 48 else "no .nnw header"):
            load_net(path, data[:length])
    with pytest.raises(NeuroNetError, match="3 bytes follow"):
        load_net(path, data + b"abc")


def test_missing_foreign_and_unknown_files_are_rejected(path):
    with pytest.raises(NeuroNetError, match="there is no"):
        load_net(path)
    with pytest.raises(NeuroNetError, match="no .nnw header"):
        load_net(path, b"time,open,high,low,close\n" * 9)
    with pytest.raises(NeuroNetError, match="layer 0 has type 0x7888"):
        load_net(path, LibrarySerializer({}).pack_net(DENSE.descriptions).replace(b"\x83\x78", b"\x88\x78"))


SEEDS = [LibrarySerializer({}).pack_net(case.descriptions) for case in [EXACT, *CASES]]
# Most of a file is filler values, where damage does not affect the structure.
STRUCTURE_INDICES = [np.flatnonzero(np.frombuffer(data, "<f4") != 0.5) for data in SEEDS]
DAMAGE_WORDS = st.sampled_from([0, 1, 2, 3, 64, 1 << 24, 0x7FFFFFFF, 0x7FC00000, 0xFFFFFFFF, *records.RecordType])


@settings(max_examples=300)
@given(
    st.sampled_from(range(len(SEEDS))), st.randoms(use_true_random=True), st.lists(DAMAGE_WORDS, min_size=1, max_size=2)
)
def test_damaged_file_loads_or_raises_clear_error(tmp_path_factory, seed, random, words):
    path, data = tmp_path_factory.getbasetemp() / "damaged.nnw", np.frombuffer(SEEDS[seed], "<u4").copy()
    data[random.choices(STRUCTURE_INDICES[seed], k=len(words))] = words
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try_read_file(lambda path: load_net(path, data.tobytes(), warm_start=True), path)
