"""Output files: locked and checked before a job starts, and replaced atomically when it saves."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from neuronet.errors import NeuroNetError, OutputError

StrPath = str | os.PathLike[str]
RENAME_TIMEOUT_SECONDS = 5.0
RENAME_RETRY_SECONDS = 0.05


@contextmanager
def _report_write_errors(path: StrPath) -> Iterator[None]:
    """Convert an OSError, which names a temporary file or no file, to an OutputError that names `path`."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def _get_temporary_path(path: StrPath) -> Path:
    target = Path(path).resolve()
    return target.with_name(f".{target.name}.{os.getpid()}-{threading.get_native_id()}.tmp")


@contextmanager
def _write_temporary_file(path: StrPath) -> Iterator[BinaryIO]:
    """Yield the temporary file of `path`, then flush it to disk. An exception deletes it."""
    temporary_path = _get_temporary_path(path)
    with _report_write_errors(path), ExitStack() as cleanup:
        _validate_not_directory(path)
        temporary_path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            cleanup.callback(temporary_path.unlink, missing_ok=True)
            yield file
            file.flush()
            os.fsync(file.fileno())
        cleanup.pop_all()


def _validate_not_directory(path: StrPath) -> None:
    if Path(path).is_dir():
        raise OutputError(f"cannot write {path}: it is a directory")


def _rename_temporary_file(path: StrPath) -> None:
    """Windows denies the rename while another program, such as an antivirus or Excel, has either file open."""
    temporary_path, deadline = _get_temporary_path(path), time.monotonic() + RENAME_TIMEOUT_SECONDS
    while True:
        try:
            temporary_path.replace(Path(path).resolve())
            return
        except OSError as error:
            if not isinstance(error, PermissionError) or time.monotonic() >= deadline:
                reason = error.strerror or error
                raise OutputError(f"cannot replace {path}: {reason}; the new content is in {temporary_path}") from error
        time.sleep(RENAME_RETRY_SECONDS)


@contextmanager
def write_atomically(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is complete and on disk, so a crash leaves the old file."""
    with _write_temporary_file(path) as file:
        yield file
    _rename_temporary_file(path)


def write_files_atomically(contents: Mapping[Path, bytes] | Mapping[str, bytes]) -> None:
    """Write every file before renaming any, so that a failed write leaves all the old files."""
    with ExitStack() as cleanup:
        for path, content in contents.items():
            with _write_temporary_file(path) as file:
                file.write(content)
            cleanup.callback(_get_temporary_path(path).unlink, missing_ok=True)
        cleanup.pop_all()
    for path in contents:
        _rename_temporary_file(path)


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def lock_output(path: StrPath | None, is_directory: bool = False) -> Iterator[None]:
    """Reserve the output `path` for this thread. Raise at once if it is not writable or another run has reserved it.

    The lock is re-entrant, and the operating system releases it if the process dies. None is a no-op.
    """
    if path is None:
        yield
        return
    from filelock import FileLock, Timeout  # 0.1 s, which programs that write nothing should not pay

    target = Path(path).resolve()
    directory = target if is_directory else target.parent
    lock_path = directory / (".neuronet.lock" if is_directory else f".{target.name}.lock")
    with ExitStack() as cleanup:
        with _report_write_errors(path):
            if not is_directory:
                _validate_not_directory(path)
            if target.exists() and not os.access(target, os.W_OK):
                raise OutputError(f"cannot write {path}: it is read-only")
            for ancestor in (*reversed(directory.parents), directory):
                if not ancestor.exists():
                    cleanup.callback(_remove_empty_directory, ancestor)
                elif not ancestor.is_dir():
                    raise OutputError(f"cannot write {path}: {ancestor} is not a directory")
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            lock = FileLock(lock_path, timeout=0, is_singleton=True)
            try:
                cleanup.enter_context(lock)
            except Timeout:
                raise NeuroNetError(f"another run is writing {path}; wait for it or choose another output") from None
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):  # Windows cannot delete an open file; there the release deletes it
                    lock_path.unlink()
