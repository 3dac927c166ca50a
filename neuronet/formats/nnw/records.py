"""The binary layout of a .nnw file. One `construct` definition per record both parses and serialises it."""

import io
from enum import IntEnum
from typing import Any

import construct as c
import numpy as np
from construct import this

from neuronet.errors import NeuroNetError
from neuronet.formats.content import MAX_LAYERS
from neuronet.layers.neuron import MAX_BLOCKS

Record = dict[str, Any]
MAX_LIST_LENGTH = 64  # of a description's `windows`


class RecordType(IntEnum):
    """The type ids with which a record begins."""

    BASE = 0x7883
    CONV = 0x7885
    PROOF = 0x7886
    MLMH = 0x7889
    DROPOUT = 0x7890
    BATCH_NORM = 0x7891
    VAE = 0x7892
    LSTM = 0x7893
    SOFTMAX = 0x7894
    FQF = 0x7895
    SPARSE_ATTENTION = 0x7896
    MULTI_MODEL = 0x7897
    CONCATENATE = 0x7898
    SOFT_ACTOR_CRITIC = 0x7899
    EMBEDDING_STACK = 0x7900
    FIXED_POSITION_CODE = 0x7901
    TRANSPOSE = 0x7902
    MH2 = 0x7903
    CG_CONV = 0x7904
    MH2_CROSS = 0x7909
    RESIDUAL_CONV = 0x7911
    NODE = 0x7915
    CONFORMER = 0x7916
    REVIN_DENORM = 0x7917
    LEARNED_POSITION_CODE = 0x7919
    PATCHING = 0x7921
    TIDE = 0x7922
    LEGENDRE = 0x7923
    FEDW = 0x7924
    FREDF = 0x7926
    COMPLEX_ATTENTION = 0x7927
    MLKV = 0x7931
    TRANSPOSE_RCD = 0x7950
    SELF_ATTENTION = 0x7967
    RMAT = 0x7968
    POOLING = 0x7969
    CROSS_ATTENTION = 0x7973
    NOISY_BATCH_NORM = 0x7978
    BASE_SAM = 0x7983
    CONV_SAM = 0x7984
    MH_CONV = 0x7997
    FEED_FORWARD = 0x7998
    DMH = 0x7999
    CROSS_DMH = 0x8000
    SSM_2D = 0x8026
    CHIMERA = 0x8027
    GATES = 0x8032
    PROB_ATTENTION = 0x8044
    POSITION_ENCODER = 0x8045
    EMBEDDING = 0x8046
    MULTI_WINDOW_CONV = 0x8047
    CONCAT_DIFF = 0x8048
    SWIGLU = 0x8053
    MASK_CONV = 0x8054
    SPARSE_EXPERTS = 0x8055
    TIME_MOE = 0x8056
    ADAPT_CONV = 0x8057
    ROPE = 0x8058


def create_marker(type_id: int) -> Any:
    return c.Const(b"\xff" * 8 + type_id.to_bytes(4, "little"))


UINT = c.Int32ul
SIZE = c.NoneOf(UINT, [0])
# Records are parsed from bytes in memory, so a length beyond the end of the file fails without an allocation.
BUFFER: Any = c.ExprAdapter(
    c.FocusedSeq(
        "floats",
        create_marker(0x7882),
        "floats" / c.Prefixed(c.ExprAdapter(UINT, c.obj_ * 4, c.obj_ // 4), c.GreedyBytes),
    ),
    lambda data, _: np.frombuffer(data, "<f4"),
    lambda array, _: np.asarray(array, "<f4").tobytes(),
)
BUFFER_LIST = c.FocusedSeq(
    "buffers", create_marker(0x7778), "buffers" / c.PrefixedArray(c.OneOf(UINT, range(9 * MAX_BLOCKS + 1)), BUFFER)
)
MOMENTS = c.Array(lambda record: 2 if record.optimization else 1, BUFFER)  # SGD stores only its last update
LAYOUTS: dict[int, Any] = {}


def create_size_fields(names: str) -> list[Any]:
    return [name / SIZE for name in names.split()]


def create_inner_fields(type_id: RecordType, names: str) -> list[Any]:
    return [name / LAYOUTS[type_id] for name in names.split()]


def create_record_list(*records: Any) -> list[Any]:
    """A list of inner records, which become fields of the enclosing record."""
    return [create_marker(0x7787), c.Const(len(records), UINT), *records]


def create_block_list(**block: RecordType) -> list[Any]:
    """A list in which the same inner records repeat."""
    count = c.OneOf(UINT, range(len(block), len(block) * MAX_BLOCKS + 1, len(block)))
    block_count = c.ExprAdapter(count, c.obj_ // len(block), c.obj_ * len(block))
    return [
        create_marker(0x7787),
        "blocks" / c.PrefixedArray(block_count, c.Struct(**{n: LAYOUTS[k] for n, k in block.items()})),
    ]


def define_layout(type_id: RecordType, parent: RecordType, *fields: Any) -> None:
    """A class stores its own id, its parent's fields, then its own."""
    LAYOUTS[type_id] = c.Struct("type" / c.Const(type_id, UINT), *LAYOUTS[parent].subcons[1:], *fields)


LAYOUTS[RecordType.BASE] = c.Struct(
    "type" / c.Const(RecordType.BASE, UINT),
    "activation" / c.OneOf(c.Int32sl, range(-1, 7)),
    "optimization" / c.OneOf(UINT, range(4)),
    *(name / UINT for name in ("batch", "t", "train")),
    *(name / BUFFER for name in ("output", "previous_output", "gradient")),
    "holds_weights" / c.OneOf(UINT, (0, 1)),
    "next_weights" / c.If(this.holds_weights, BUFFER),  # a dense layer's matrix is stored in the previous layer
    "next_moments" / c.If(this.holds_weights, MOMENTS),
)
define_layout(RecordType.PROOF, RecordType.BASE, *create_size_fields("window step"))
define_layout(
    RecordType.CONV,
    RecordType.PROOF,
    "weights" / BUFFER,
    "moments" / MOMENTS,
    *create_size_fields("window_out variables"),
)
define_layout(RecordType.CONV_SAM, RecordType.CONV, "rho" / c.Float32l)
define_layout(RecordType.MH_CONV, RecordType.CONV, "heads" / UINT)
define_layout(RecordType.MASK_CONV, RecordType.CONV, "experts" / UINT)
define_layout(RecordType.ADAPT_CONV, RecordType.CONV, "frequencies" / BUFFER)
define_layout(RecordType.BATCH_NORM, RecordType.BASE, "memory" / UINT, "options" / BUFFER)
define_layout(RecordType.NOISY_BATCH_NORM, RecordType.BATCH_NORM)
define_layout(RecordType.REVIN_DENORM, RecordType.BATCH_NORM, "source" / UINT)
define_layout(RecordType.TRANSPOSE, RecordType.BASE, *create_size_fields("count window"))
define_layout(RecordType.TRANSPOSE_RCD, RecordType.TRANSPOSE)
define_layout(RecordType.VAE, RecordType.BASE, "kl_weight" / c.Float32l)
define_layout(RecordType.SOFTMAX, RecordType.BASE, "rows" / UINT)
define_layout(RecordType.CONCAT_DIFF, RecordType.BASE, *create_size_fields("count variables step"))
define_layout(RecordType.ROPE, RecordType.BASE, "table" / BUFFER, *create_size_fields("window variables"))

PROJECTION = *create_inner_fields(RecordType.CONV, "conv"), *create_inner_fields(RecordType.BATCH_NORM, "norm")
define_layout(RecordType.POSITION_ENCODER, RecordType.BASE, "periods" / BUFFER, *PROJECTION)
define_layout(
    RecordType.EMBEDDING, RecordType.BASE, *PROJECTION, *create_inner_fields(RecordType.POSITION_ENCODER, "time")
)

define_layout(
    RecordType.MLMH,
    RecordType.BASE,
    *create_size_fields("layers heads window count key_size"),
    *(name / BUFFER_LIST for name in ("qkv_values", "qkv", "scores", "heads_out", "ff_values", "ff")),
)

define_layout(RecordType.COMPLEX_ATTENTION, RecordType.MLMH)

POOL = *create_inner_fields(RecordType.CONV, "pool1 pool2"), *create_inner_fields(RecordType.SOFTMAX, "softmax")
RELATIVE = (
    *create_size_fields("window key_size heads count"),
    *create_inner_fields(RecordType.CONV, "query key value"),
    *create_inner_fields(RecordType.TRANSPOSE, "transposed"),
    *create_inner_fields(RecordType.BASE, "products"),
    *create_record_list(*create_inner_fields(RecordType.CONV, "bk1 bk2")),
    *create_record_list(*create_inner_fields(RecordType.CONV, "bv1 bv2")),
    *create_record_list(*create_inner_fields(RecordType.BASE, "gc gc_values")),
    *create_record_list(*create_inner_fields(RecordType.BASE, "gp gp_values")),
)
define_layout(
    RecordType.POOLING, RecordType.BASE, *create_size_fields("key_size heads count"), *create_record_list(*POOL)
)
define_layout(
    RecordType.SELF_ATTENTION,
    RecordType.BASE,
    *RELATIVE,
    *create_record_list(*create_inner_fields(RecordType.BASE, "heads_out"), *POOL),
    *create_record_list(
        *create_inner_fields(RecordType.BASE, "pooled"), *create_inner_fields(RecordType.CONV, "scale1 scale2")
    ),
)
define_layout(
    RecordType.CROSS_ATTENTION,
    RecordType.BASE,
    *RELATIVE,
    *create_record_list(
        *create_inner_fields(RecordType.BASE, "heads_out"), *create_inner_fields(RecordType.POOLING, "pooling")
    ),
    *create_record_list(*create_inner_fields(RecordType.CONV, "scale1 scale2")),
    "cross_count" / UINT,
    *create_record_list(
        *create_inner_fields(RecordType.BASE, "context"), *create_inner_fields(RecordType.CONV, "kv_proj")
    ),
)
define_layout(RecordType.FEED_FORWARD, RecordType.BASE, *create_inner_fields(RecordType.MH_CONV, "ff1 ff2"))
define_layout(RecordType.SWIGLU, RecordType.BASE, *create_inner_fields(RecordType.CONV, "a b"))
define_layout(
    RecordType.GATES, RecordType.SOFTMAX, *create_inner_fields(RecordType.CONV, "router"), "top_k_minus_one" / UINT
)
define_layout(
    RecordType.SPARSE_EXPERTS,
    RecordType.BASE,
    *create_inner_fields(RecordType.SWIGLU, "experts shared"),
    *create_inner_fields(RecordType.MASK_CONV, "experts_out"),
    *create_inner_fields(RecordType.CONV, "shared_out"),
    *create_inner_fields(RecordType.GATES, "gates"),
    *create_inner_fields(RecordType.CONV, "shared_gate"),
)
define_layout(
    RecordType.DMH, RecordType.BASE, *create_block_list(own=RecordType.SELF_ATTENTION, ff=RecordType.FEED_FORWARD)
)
define_layout(
    RecordType.CROSS_DMH,
    RecordType.BASE,
    *create_block_list(own=RecordType.SELF_ATTENTION, cross=RecordType.CROSS_ATTENTION, ff=RecordType.FEED_FORWARD),
)
define_layout(
    RecordType.TIME_MOE,
    RecordType.BASE,
    *create_block_list(own=RecordType.SELF_ATTENTION, cross=RecordType.CROSS_ATTENTION, moe=RecordType.SPARSE_EXPERTS),
)

define_layout(
    RecordType.RESIDUAL_CONV,
    RecordType.BASE,
    *(
        part
        for i in range(3)
        for part in (
            *create_inner_fields(RecordType.CONV_SAM, f"conv{i}"),
            *create_inner_fields(RecordType.BATCH_NORM, f"bn{i}"),
        )
    ),
    *create_inner_fields(RecordType.BASE, "scratch"),
    "window_out" / UINT,
)
define_layout(
    RecordType.PROB_ATTENTION,
    RecordType.RESIDUAL_CONV,
    *create_size_fields("window key_size heads count kept_queries sampled_keys"),
    *create_inner_fields(RecordType.CONV, "qkv"),
    *create_inner_fields(RecordType.BASE, "queries pairs top heads_out"),
    *create_inner_fields(RecordType.CONV, "pooling"),
    *create_inner_fields(RecordType.TRANSPOSE, "to_columns to_rows"),
    *create_inner_fields(RecordType.CONV, "scaling"),
)

# These classes store both Adam moments, whatever the description's optimizer.
ADAM_WEIGHTS = "weights" / BUFFER, "moments" / c.Array(2, BUFFER)
WINDOWS = "windows" / c.PrefixedArray(c.OneOf(UINT, range(1, MAX_LIST_LENGTH + 1)), SIZE)
define_layout(RecordType.CONCATENATE, RecordType.BASE, *create_size_fields("step"), *ADAM_WEIGHTS)
define_layout(RecordType.DROPOUT, RecordType.BASE, "probability" / c.Float64l)
define_layout(RecordType.MULTI_MODEL, RecordType.BASE, *create_size_fields("step"))
define_layout(RecordType.CG_CONV, RecordType.BASE, *create_inner_fields(RecordType.BASE, "gate signal gates signals"))
define_layout(RecordType.FIXED_POSITION_CODE, RecordType.BASE, "table" / BUFFER)
define_layout(RecordType.LEARNED_POSITION_CODE, RecordType.BASE, *create_inner_fields(RecordType.BASE, "source code"))
define_layout(
    RecordType.PATCHING, RecordType.BASE, *create_size_fields("window window_out step count layers"), *ADAM_WEIGHTS
)
define_layout(RecordType.BASE_SAM, RecordType.BASE, "rho" / c.Float32l)
define_layout(
    RecordType.FREDF,
    RecordType.BASE,
    *create_size_fields("window count"),
    "fft_length" / UINT,
    "step" / UINT,
    "probability" / c.Float32l,
)
define_layout(
    RecordType.EMBEDDING_STACK, RecordType.BASE, *ADAM_WEIGHTS, WINDOWS, *create_size_fields("window_out count")
)
define_layout(RecordType.LSTM, RecordType.BASE, *create_size_fields("window layers"), *ADAM_WEIGHTS)
# A convolution record in which window and step may be 0.
UNSIZED_CONV = "window" / UINT, "step" / UINT, *LAYOUTS[RecordType.CONV].subcons[-4:]
define_layout(RecordType.MULTI_WINDOW_CONV, RecordType.BASE, *UNSIZED_CONV, WINDOWS)
define_layout(RecordType.LEGENDRE, RecordType.BASE, *UNSIZED_CONV)

define_layout(
    RecordType.FQF,
    RecordType.BASE,
    *create_inner_fields(RecordType.BASE, "logits"),
    *create_inner_fields(RecordType.SOFTMAX, "softmax"),
    *create_inner_fields(RecordType.BASE, "embedding embedded hidden quantile quantiles"),
)
define_layout(RecordType.SOFT_ACTOR_CRITIC, RecordType.FQF, *create_inner_fields(RecordType.CONCATENATE, "alpha"))

define_layout(RecordType.SPARSE_ATTENTION, RecordType.MLMH, "probability" / c.Float32l)
define_layout(
    RecordType.MLKV,
    RecordType.MLMH,
    *create_size_fields("step kv_heads"),
    *(name / BUFFER_LIST for name in ("kv_values", "kv")),
    *create_size_fields("cross_window cross_count"),
)
define_layout(
    RecordType.MH2,
    RecordType.BASE,
    *create_inner_fields(RecordType.CONV, "q kv"),
    *create_inner_fields(RecordType.TRANSPOSE, "transposed"),
    *create_inner_fields(RecordType.CONV, "w0 ff1 ff2"),
    *create_size_fields("count window heads key_size"),
)
define_layout(RecordType.MH2_CROSS, RecordType.MH2, *create_size_fields("cross_window cross_count"))
define_layout(
    RecordType.RMAT,
    RecordType.BASE,
    *create_block_list(own=RecordType.SELF_ATTENTION, residual=RecordType.RESIDUAL_CONV),
)

define_layout(RecordType.NODE, RecordType.BASE, "buffers" / BUFFER_LIST, *create_size_fields("window step count"))
define_layout(
    RecordType.CONFORMER,
    RecordType.BASE,
    *create_inner_fields(RecordType.CONV, "qkv w0"),
    "node" / c.Array(3, LAYOUTS[RecordType.NODE]),
    *create_inner_fields(RecordType.CONV, "ff1 ff2"),
    *create_size_fields("window key_size heads layers count"),
)
define_layout(
    RecordType.TIDE,
    RecordType.BASE,
    *create_size_fields("window window_out count step"),
    "encoder" / c.PrefixedArray(c.OneOf(UINT, range(1, MAX_LIST_LENGTH + 2)), LAYOUTS[RecordType.RESIDUAL_CONV]),
    *create_inner_fields(RecordType.CONV, "residual"),
    *create_inner_fields(RecordType.RESIDUAL_CONV, "past future decoder"),
)
define_layout(
    RecordType.FEDW,
    RecordType.BASE,
    *create_inner_fields(RecordType.LEGENDRE, "wavelets"),
    *create_inner_fields(RecordType.SOFTMAX, "softmax"),
    *create_inner_fields(RecordType.CONV, "ff1 ff2"),
    *create_inner_fields(RecordType.BASE, "reconstruction"),
    *create_inner_fields(RecordType.BATCH_NORM, "norm"),
    *create_size_fields("window count window_out"),
)


def create_projection_list(name: str, starts_with_transpose: bool) -> Any:
    """A list that maps one axis of a matrix, transposes it and maps the other axis."""
    records = [
        *create_inner_fields(RecordType.TRANSPOSE, "input_transpose" if starts_with_transpose else ""),
        *create_inner_fields(RecordType.CONV, "first"),
        *create_inner_fields(RecordType.TRANSPOSE, "transpose"),
        *create_inner_fields(RecordType.CONV, "second"),
    ]
    return name / c.Struct(*create_record_list(*records))


define_layout(
    RecordType.SSM_2D,
    RecordType.BASE,
    *create_inner_fields(RecordType.BASE, "state"),
    create_projection_list("p0", starts_with_transpose=True),
    create_projection_list("p1", starts_with_transpose=False),
    *create_inner_fields(RecordType.CONV, "a b0 b1 c0 c1 delta0 delta1"),
)
define_layout(
    RecordType.CHIMERA,
    RecordType.BASE,
    *create_inner_fields(RecordType.SSM_2D, "s0 s1"),
    *create_inner_fields(RecordType.CONV, "q"),
    create_projection_list("r", starts_with_transpose=True),
)

HEADER = c.Struct(
    *(name / c.Float64l for name in ("error", "undefine", "forecast")),
    "time" / c.Int64sl,
    create_marker(0x7788),
    "layers" / UINT,
)
LAYER = c.FocusedSeq(
    "record",
    *create_record_list("record" / c.Switch(lambda layer: layer._params.type_id, LAYOUTS)),
)
TYPE_OFFSET = 16  # of a layer's type id, after the header of the enclosing list


def parse_header(data: bytes) -> Record:
    try:
        header = dict(HEADER.parse(data))
    except c.ConstructError:
        raise NeuroNetError("the file has no .nnw header") from None
    if header["layers"] > MAX_LAYERS:
        raise NeuroNetError(f"the header declares {header['layers']} layers; the limit is {MAX_LAYERS}")
    return header


def parse_file(data: bytes) -> tuple[Record, list[Record]]:
    """Return the header and each layer's record."""
    header, stream = parse_header(data), io.BytesIO(data)
    stream.seek(HEADER.sizeof())
    records = []
    for index in range(header["layers"]):
        start = stream.tell() + TYPE_OFFSET
        type_id = int.from_bytes(data[start : start + 4], "little")
        if start + 4 > len(data):
            raise NeuroNetError(f"the file is truncated: it ends before layer {index} of {header['layers']}")
        if type_id not in LAYOUTS:
            raise NeuroNetError(f"layer {index} has type {type_id:#x}, which neuronet does not support")
        try:
            records.append(LAYER.parse_stream(stream, type_id=type_id))
        except c.StreamError:
            raise NeuroNetError(f"the file is truncated or damaged: layer {index} extends past its end") from None
        except c.ConstructError:
            raise NeuroNetError(f"the file is damaged in layer {index}, before byte {stream.tell()}") from None
    if stream.tell() < len(data):
        raise NeuroNetError(f"the file is damaged: {len(data) - stream.tell()} bytes follow its last layer")
    return header, records


def serialize_file(header: Record, records: list[Record]) -> bytes:
    parts = [LAYER.build(record, type_id=record["type"]) for record in records]
    return b"".join([HEADER.build(header | {"layers": len(records)}), *parts])
