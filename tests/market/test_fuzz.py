"""Corrupt and oversized files of every format give valid content or a one-line error, in bounded time and memory."""

import contextlib
import gzip
import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from neuronet.errors import NeuroNetError

MAX_MEMORY, TIMEOUT, ROUNDS = 1 << 30, 120, 60


def write_samples(directory):
    import openpyxl
    import pyarrow as pa
    import pyarrow.parquet

    from experts.Research import record_policy_passes
    from tests.api.test_files import FORMAT_1
    from tests.nnw.test_files import SEEDS
    from trajectory.bars.series import COLUMNS, write_bars
    from trajectory.synthetic import synthetic_market

    bars = synthetic_market("walk", 0, 460)
    write_bars(bars[:40], directory / "a.csv")
    text = (directory / "a.csv").read_bytes()
    pyarrow.parquet.write_table(pa.table({name: getattr(bars, name)[:40] for name in COLUMNS}), directory / "a.parquet")
    workbook = openpyxl.Workbook()
    for line in text.decode().replace('"', "").splitlines():
        workbook.active.append(line.split(","))
    workbook.save(directory / "a.xlsx")
    with zipfile.ZipFile(directory / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", text)
    (directory / "a.gz").write_bytes(gzip.compress(text))
    (directory / "a.xz").write_bytes(lzma.compress(text))
    (directory / "a.txt").write_bytes(text.decode().encode("utf-16"))
    (directory / "a.nnw").write_bytes(SEEDS[0])
    (directory / "a.model").write_bytes(FORMAT_1.read_bytes())
    for name in ("a.bd", "a.pool"):
        record_policy_passes(bars, directory / name, 2)
    return {path: path.read_bytes() for path in sorted(directory.glob("a.*"))}


def corrupt_content(content, rng):
    """Headers and footers hold the lengths, so most corruptions go there."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        offset = int(rng.choice([rng.integers(24), rng.integers(len(content)), -rng.integers(5, 400)])) % len(content)
        content[offset : offset + 4] = [rng.bytes(4), b"\xff\xff\xff\x7f", b"\0" * 4, b"9999", b""][rng.integers(5)]
    return content if rng.random() < 0.8 else content[: rng.integers(len(content))]


def read_and_validate(path):
    """Raise NeuroNetError, or assert that the content of `path` is valid."""
    from neuronet.formats.container import read_model
    from neuronet.formats.content import NetContent
    from neuronet.formats.nnw import read_net
    from trajectory.reader import read_bars
    from trajectory.replay import load_trajectory_dataset

    if path.suffix in (".nnw", ".model"):
        weights = read_net(path).weights if path.suffix == ".nnw" else read_model(path, "net", NetContent)[1]
        assert all(np.isfinite(array).all() for array in weights.values())
        return
    if path.suffix in (".bd", ".pool"):
        bars = load_trajectory_dataset(path, 120, 5, symbol="SYNTHETIC", timeframe="M1", spread=5).bars
    else:
        bars = read_bars(path)
    assert np.all(bars.low > 0) and np.all(bars.high >= bars.close) and np.isfinite(bars.high).all()


def fuzz_readers(directory, rounds):
    rng, files = np.random.default_rng(0), write_samples(directory)
    for path, content in files.items():
        read_and_validate(path)
        for _ in range(rounds):
            path.write_bytes(corrupt_content(content, rng))
            try:
                read_and_validate(path)
            except NeuroNetError as error:
                assert "\n" not in str(error), error

    text = files[directory / "a.csv"]
    compression_bomb = gzip.compress(text + b"," * 1500 + b"\n" * 500_000)
    for content in (compression_bomb, text + b"1" * 20_000_000, b"," * 40_000 + b"\n" + text):
        (directory / "big").write_bytes(content)
        with contextlib.suppress(NeuroNetError):
            read_and_validate(directory / "big")
    status = Path("/proc/self/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    assert peak < MAX_MEMORY, peak


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux")
def test_corrupt_files_of_every_format(tmp_path):
    code = (
        "import pathlib, resource, sys; from tests.market.test_fuzz import MAX_MEMORY, ROUNDS, fuzz_readers;"
        "resource.setrlimit(resource.RLIMIT_DATA, (4 * MAX_MEMORY,) * 2);"
        "fuzz_readers(pathlib.Path(sys.argv[1]), ROUNDS)"
    )
    root = Path(__file__).parents[2]
    process = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=root, timeout=TIMEOUT, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()[-3000:]
