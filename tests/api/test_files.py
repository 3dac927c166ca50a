"""Model files: what they store, and how damaged ones are rejected."""

import pickle
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from neuronet import CBufferFloat, CNet, NeuroNetError
from neuronet.formats import container
from tests.api.damage import try_read_file
from tests.api.nets import NOISY, PLAIN, find_changed_arrays, train_steps

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "data" / "net.model"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Модель 1" / "net.safetensors"


def test_training_resumes_exactly_after_a_load(path):
    saved, loaded = train_steps(CNet(NOISY, seed=0), 3), CNet(PLAIN)
    saved.Save(str(path), 0.5, 0.25, 0.125, 1735689600, True)
    assert loaded.Load(path, 0, 0, 0, 0, True) == (0.5, 0.25, 0.125, 1735689600)
    assert_equal(train_steps(loaded, 3).export_state()[1], train_steps(saved, 3).export_state()[1])
    assert loaded.getRecentAverageError() == saved.getRecentAverageError()


def test_train_flags_are_stored(path):
    saved, loaded = CNet(NOISY), CNet()
    saved.Layer(1).TrainMode(False)
    saved.Save(path)
    loaded.Load(path)
    assert [loaded.Layer(i).TrainMode() for i in range(3)] == [True, False, True]


def test_a_migration_converts_older_files_of_its_kind_only(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "_MIGRATIONS", {})

    @container.register_migration("net", from_version=1)
    def migrate_net(content, arrays):
        content["migrated"], arrays["renamed"] = content.pop("errors_seen"), arrays.pop("steps")

    content, arrays = container.read_model(FORMAT_1, "net", dict)
    assert content["migrated"] == 4 and "renamed" in arrays and "steps" not in arrays
    assert container.read_model(FORMAT_1.with_name("buffer.model"), "buffer", type(None))[0] is None
    CNet(PLAIN).Save(tmp_path / "current")
    assert "migrated" not in container.read_model(tmp_path / "current", "net", dict)[0]
    assert [container.read_format_version(path) for path in (FORMAT_1, tmp_path / "current")] == [1, 2]


INTERRUPTED_SAVE_SCRIPT = """
import os, sys
import numpy as np
from neuronet.formats.container import write_model

def wait_to_be_killed(descriptor):
    os.truncate(descriptor, 100)
    print("writing", flush=True)
    sys.stdin.read()

os.fsync = wait_to_be_killed
write_model(sys.argv[1], "net", None, {"weights": np.ones(100_000)})
"""


def test_a_kill_during_a_save_leaves_the_old_model_intact(path):
    net, loaded = CNet(PLAIN), CNet()
    net.Save(path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED_SAVE_SCRIPT, path], cwd=Path(__file__).parents[2], **pipes
    ) as process:
        assert process.stdout.readline() == "writing\n"
        process.kill()
    loaded.Load(path)
    assert_equal(loaded.weights(), net.weights())
    assert net.Save(path)


def test_a_failed_save_leaves_the_old_model_and_no_temporary_file(path, monkeypatch):
    class Metrics(msgspec.Struct):
        loss: float

    def raise_disk_full(_):
        raise OSError("No space left on device")

    CNet(PLAIN).Save(path)
    before = path.read_bytes()
    with pytest.raises(NeuroNetError, match="not written: w holds values that are not finite"):
        container.write_model(path, "net", None, {"w": np.array([np.nan])})
    with pytest.raises(NeuroNetError, match="not written, as it could not be read again: .*loss"):
        container.write_model(path, "net", Metrics(float("inf")), {})
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        CNet(PLAIN).Save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def write_newer_version(path):
    safetensors.numpy.save_file({}, path, {"neuronet": '{"version": 99, "content": {"new": []}}'})


@pytest.mark.parametrize(
    "create_file, reason",
    [
        (lambda path: None, "there is no model file"),
        (Path.mkdir, "there is no model file"),
        (Path.touch, "not a model file"),
        (lambda path: path.write_text("time,open,high,low,close\n"), "not a model file"),
        (lambda path: path.write_bytes(pickle.dumps({"weights": [1.0]})), "not a model file"),
        (lambda path: safetensors.numpy.save_file({"w": np.ones(3)}, path), "not a neuronet model"),
        (CBufferFloat([1]).Save, "kind 'buffer', but 'net' is needed"),
        (write_newer_version, "format version 99, .* upgrade neuronet"),
        (lambda path: path.write_bytes(FORMAT_1.read_bytes()[:-1] + b"\x7e"), "checksum does not match"),
        (lambda path: path.write_bytes(FORMAT_1.read_bytes().replace(b":50,", b":51,")), "checksum does not match"),
    ],
)
def test_a_foreign_or_damaged_file_is_rejected_and_the_net_is_unchanged(create_file, reason, tmp_path):
    net, path = CNet(PLAIN), tmp_path / "model"
    before = net.weights()
    create_file(path)
    with pytest.raises(NeuroNetError, match=reason) as raised:
        net.Load(path)
    assert str(path) in str(raised.value) and not find_changed_arrays(before, net)


def test_truncated_files_are_rejected(tmp_path):
    data = FORMAT_1.read_bytes()
    for length in {*range(0, len(data), 17), len(data) - 1}:
        (tmp_path / "model").write_bytes(data[:length])
        with pytest.raises(NeuroNetError, match="truncated"):
            CNet().Load(tmp_path / "model")


@settings(max_examples=200)
@given(st.randoms(use_true_random=True), st.binary(min_size=1, max_size=3), st.integers(0, 3))
def test_damaged_bytes_never_load_as_another_net(tmp_path_factory, random, inserted, removed):
    path, data = tmp_path_factory.getbasetemp() / "damaged", bytearray(FORMAT_1.read_bytes())
    offset, net, intact = random.randrange(len(data)), CNet(), CNet()
    data[offset : offset + removed] = inserted
    path.write_bytes(data)
    if try_read_file(net.Load, path):
        intact.Load(FORMAT_1)
        assert net.export_state()[0] == intact.export_state()[0]
        assert_equal(net.export_state()[1], intact.export_state()[1])


def iterate_entries(value):
    """Yield every (container, key) in JSON data."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from iterate_entries(value[key])


VALUES = st.sampled_from([None, -1, 0, 1, 5, 5000, 1 << 24, 1 << 70, 0.5, "x", [], [1 << 30], {}, 0x7885, 0x8056])
ARRAYS = st.sampled_from([None, np.zeros(0), np.ones((4, 5), bool), np.ones(4, np.int64), np.full(4, 1e300)])


@settings(max_examples=200)
@given(st.randoms(use_true_random=True), VALUES | ARRAYS)
def test_invalid_content_with_a_valid_checksum_loads_or_raises_a_clear_error(tmp_path_factory, random, value):
    path, (content, arrays) = tmp_path_factory.getbasetemp() / "nonsense", container.read_model(FORMAT_1, "net", dict)
    if isinstance(value, np.ndarray):
        arrays[random.choice(sorted(arrays))] = value
    elif value is None and random.random() < 0.5:
        del arrays[random.choice(sorted(arrays))]
    else:
        parent, key = random.choice(list(iterate_entries(content)))
        parent[key] = value
    container.write_model(path, "net", content, arrays)
    try_read_file(CNet().Load, path)


def test_a_small_file_cannot_claim_a_large_net(path):
    content, arrays = CNet(PLAIN).export_state()
    content.layers[0].count = content.layers[1].count = 5000
    container.write_model(path, "net", content, arrays)
    assert not try_read_file(CNet().Load, path)
