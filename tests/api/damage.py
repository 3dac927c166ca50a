"""The check that every file reader must pass on a damaged file."""

import tracemalloc

from neuronet import NeuroNetError

MAX_BYTES = 20 << 20


def try_read_file(read, path):
    """Return whether `read(path)` succeeded. An error must be one line that names `path`; memory is limited."""
    tracemalloc.start()
    try:
        read(path)
    except NeuroNetError as error:
        assert str(path) in str(error) and "\n" not in str(error)
        return False
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MAX_BYTES
    return True
