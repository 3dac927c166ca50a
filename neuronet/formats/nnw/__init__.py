"""The original's .nnw files, as layer descriptions and named arrays."""

from neuronet.formats.nnw.reader import OriginalNet, read_net, read_nnw, validate_equivalence
from neuronet.formats.nnw.records import RecordType
from neuronet.formats.nnw.writer import list_incompatibilities, write_nnw

__all__ = [
    "OriginalNet",
    "RecordType",
    "list_incompatibilities",
    "read_net",
    "read_nnw",
    "validate_equivalence",
    "write_nnw",
]
