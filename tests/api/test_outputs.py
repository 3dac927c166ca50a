"""Locking of outputs, and atomic writes."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from neuronet import NeuroNetError, files
from neuronet.files import lock_output, write_atomically, write_files_atomically

LOCK_HOLDER_SCRIPT = """
import sys
from neuronet.files import lock_output

with lock_output(sys.argv[1], is_directory=sys.argv[2] == "True"):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("is_directory", [False, True])
def test_a_locked_output_is_rejected_until_its_holder_dies(is_directory, tmp_path):
    path = tmp_path / "output"
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, path, str(is_directory)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as holder:
        assert holder.stdout.readline() == "locked\n"
        for _ in range(2):  # a rejected run must not delete the holder's lock
            with pytest.raises(NeuroNetError, match="another run is writing .*output"), lock_output(path, is_directory):
                pass
        with lock_output(tmp_path / "other", is_directory):
            pass
        holder.kill()
    with lock_output(path, is_directory):
        pass


def test_the_lock_is_reentrant_and_leaves_no_files(tmp_path):
    path = tmp_path / "new" / "directory" / "model"
    with lock_output(path):
        with lock_output(str(path)), lock_output(None):
            pass
        assert [entry.name for entry in path.parent.iterdir()] == [".model.lock"]
    assert list(tmp_path.iterdir()) == []


def test_an_unwritable_output_is_rejected_at_the_start(tmp_path, monkeypatch):
    def deny_creation(**_):
        raise PermissionError(errno.EACCES, "Permission denied", "temporary")

    (tmp_path / "file").touch()
    for path, is_directory, reason in [
        (tmp_path, False, "it is a directory"),
        (tmp_path / "file", True, "is not a directory"),
        (tmp_path / "file" / "model", False, "is not a directory"),
        (tmp_path / "model", False, "Permission denied"),
    ]:
        monkeypatch.setattr("tempfile.TemporaryFile", deny_creation)  # permissions do not restrict root
        with pytest.raises(NeuroNetError, match=reason) as raised, lock_output(path, is_directory):
            pass
        assert str(raised.value).startswith(f"cannot write {path}: ")


def deny_renames(monkeypatch, count):
    rename, remaining = os.replace, iter(range(count))

    def rename_unless_denied(source, target):
        if next(remaining, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        rename(source, target)

    monkeypatch.setattr("os.replace", rename_unless_denied)


def test_a_sharing_violation_is_retried(tmp_path, monkeypatch):
    deny_renames(monkeypatch, 3)
    with write_atomically(tmp_path / "state") as file:
        file.write(b"new")
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"new"]


def test_a_failed_rename_keeps_the_old_and_the_new_content(tmp_path, monkeypatch):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    deny_renames(monkeypatch, 10**6)
    monkeypatch.setattr(files, "RENAME_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(NeuroNetError, match="cannot replace .*state: Access") as raised, write_atomically(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"old"
    assert Path(str(raised.value).partition("the new content is in ")[2]).read_bytes() == b"new"


def test_a_failed_write_replaces_none_of_several_files(tmp_path, monkeypatch):
    def fail_on_large_file(descriptor):
        if os.fstat(descriptor).st_size > 3:
            raise OSError(errno.EFBIG, "File too large")

    paths = [tmp_path / name for name in ("report.json", "report.html")]
    write_files_atomically(dict.fromkeys(paths, b"old"))
    monkeypatch.setattr("os.fsync", fail_on_large_file)
    with pytest.raises(OSError, match=r"cannot write .*report\.html: File too large"):
        write_files_atomically({paths[0]: b"new", paths[1]: b"large"})
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old", b"old"]
