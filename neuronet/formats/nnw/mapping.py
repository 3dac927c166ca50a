"""Maps the original's records to description fields, and lists the layers whose outputs differ."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.formats.nnw.records import Record, RecordType

# Layers whose first matrix is stored in the previous layer's record.
DENSE_TYPES = RecordType.BASE, RecordType.BASE_SAM, RecordType.FQF, RecordType.SOFT_ACTOR_CRITIC
BATCH_NORMS = RecordType.BATCH_NORM, RecordType.NOISY_BATCH_NORM

_NORM_DIFFERENCE = "normalises rows by their variance instead of their standard deviation"
_TIME_DIFFERENCE = "rounds times to float32 and keeps updating its statistics out of train mode"
_HEAD_SUM_DIFFERENCE = "sums each head's outputs"
_PRODUCT_DIFFERENCE = "leaves half of each product at 1"
# Any other layer in FIELDS reproduces the original's outputs out of train mode.
DIFFERENCES: dict[int, str] = {
    RecordType.VAE: "adds noise out of train mode too",
    RecordType.CONCAT_DIFF: "normalises each row",
    RecordType.POSITION_ENCODER: _TIME_DIFFERENCE,
    RecordType.EMBEDDING: _TIME_DIFFERENCE,
    RecordType.ADAPT_CONV: "derives its patch length from an incorrect Fourier transform",
    RecordType.COMPLEX_ATTENTION: "projects with real weights, and has a different norm and softmax",
    RecordType.MH_CONV: _HEAD_SUM_DIFFERENCE,
    **dict.fromkeys([RecordType.SWIGLU, RecordType.CG_CONV, RecordType.FQF], _PRODUCT_DIFFERENCE),
    RecordType.SOFT_ACTOR_CRITIC: f"samples a quantile out of train mode too, and {_PRODUCT_DIFFERENCE}",
    RecordType.SSM_2D: "does not restore its sizes on loading",
    RecordType.LSTM: "shares weight rows between units, and overwrites the state while reading it",
    RecordType.MULTI_WINDOW_CONV: "writes all windows' results to the same outputs",
    **dict.fromkeys(
        [
            RecordType.MLMH,
            RecordType.SPARSE_ATTENTION,
            RecordType.MH2,
            RecordType.MH2_CROSS,
            RecordType.MLKV,
            RecordType.RMAT,
            RecordType.NODE,
            RecordType.CONFORMER,
            RecordType.TIDE,
            RecordType.FEDW,
            RecordType.CHIMERA,
        ],
        _NORM_DIFFERENCE,
    ),
    **dict.fromkeys(
        [RecordType.SELF_ATTENTION, RecordType.CROSS_ATTENTION, RecordType.RESIDUAL_CONV, RecordType.PROB_ATTENTION],
        _NORM_DIFFERENCE,
    ),
    **dict.fromkeys(
        [RecordType.FEED_FORWARD, RecordType.DMH, RecordType.CROSS_DMH],
        f"{_NORM_DIFFERENCE}, and {_HEAD_SUM_DIFFERENCE}",
    ),
    **dict.fromkeys([RecordType.SPARSE_EXPERTS, RecordType.TIME_MOE], f"{_NORM_DIFFERENCE}, and {_PRODUCT_DIFFERENCE}"),
}


def get_output_count(record: Record) -> int:
    return len(record["output"])


def _get_conv_fields(record: Record, variables: str = "variables") -> Record:
    count = get_output_count(record) // (record["window_out"] * record["variables"])
    return {name: record[name] for name in ("window", "step", "window_out")} | {
        "count": count,
        variables: record["variables"],
    }


def _get_batch_norm_fields(record: Record) -> Record:
    # With a memory of 1 the original is the identity, and stores the previous layer's activation.
    return {
        "count": get_output_count(record),
        "batch": record["memory"],
        "activation": record["activation"] if record["memory"] > 1 else None,
    }


def _get_projection_fields(record: Record, periods: NDArray[np.float32]) -> Record:
    if not len(periods):
        raise NeuroNetError("the list of periods is empty")
    conv = _get_conv_fields(record["conv"])
    return {"count": conv["count"], "window": conv["window"], "windows": periods, "batch": record["norm"]["memory"]}


def _get_position_encoder_fields(record: Record) -> Record:
    return _get_projection_fields(record, record["periods"]) | {
        "window_out": record["conv"]["window_out"] // (2 * len(record["periods"]))
    }


def _get_embedding_fields(record: Record) -> Record:
    width = record["conv"]["window_out"] + record["time"]["conv"]["window_out"]
    return _get_projection_fields(record, record["time"]["periods"]) | {"window_out": width}


def _get_attention_fields(record: Record) -> Record:
    return {
        "count": record["count"],
        "window": record["window"],
        "window_out": record["key_size"],
        "step": record["heads"],
    }


def _get_cross_attention_fields(record: Record) -> Record:
    streams = {
        "units": [record["count"], record["cross_count"]],
        "windows": [record["window"], record["kv_proj"]["window"]],
    }
    return streams | {"window_out": record["key_size"], "step": record["heads"]}


def _get_mh_conv_fields(record: Record) -> Record:
    return _get_conv_fields(record) | {"variables": 1, "heads": [record["variables"], record["heads"]]}


def _get_feed_forward_fields(record: Record) -> Record:
    # Each of the two maps limits its head count to its input count.
    heads = [record["ff1"]["variables"], max(record["ff1"]["heads"], record["ff2"]["heads"])]
    return _get_mh_conv_fields(record["ff1"]) | {"step": 1, "heads": heads}


def _get_experts_fields(record: Record) -> Record:
    experts = record["experts_out"]["experts"]
    return _get_conv_fields(record["shared"]["a"]) | {
        "layers": experts,
        "step": min(record["gates"]["top_k_minus_one"] + 1, experts),
    }


def _get_time_moe_fields(record: Record) -> Record:
    fields, experts_fields = (
        _get_cross_attention_fields(record["blocks"][0]["cross"]),
        _get_experts_fields(record["blocks"][0]["moe"]),
    )
    fields["windows"] += [experts_fields["window_out"], experts_fields["step"]]
    fields["units"] += [experts_fields["layers"]]
    return fields | {"layers": len(record["blocks"])}


def _copy_fields(record: Record, names: str) -> Record:
    return {name: record[name] for name in names.split()}


def _get_dense_fields(record: Record) -> Record:
    return {"count": get_output_count(record), "activation": record["activation"]}


def _get_concatenate_fields(record: Record) -> Record:
    row_length = len(record["weights"]) // max(get_output_count(record), 1)
    return _get_dense_fields(record) | {"step": record["step"], "window": max(row_length - record["step"] - 1, 0)}


def _get_multi_model_fields(record: Record) -> Record:
    if not record["holds_weights"]:
        raise NeuroNetError("the record stores no weights")
    output_count = get_output_count(record)
    window = len(record["next_weights"]) // max(output_count, 1) - 1
    return {"window": window, "count": output_count // record["step"]} | _copy_fields(record, "step activation")


def _get_position_code_fields(record: Record) -> Record:
    """The width is not stored: the table's first row is the leading run of 0, 1, 0, 1, ..."""
    table = record["table"]
    is_first_row = np.abs(table - np.arange(len(table)) % 2) < 1e-4
    window = max(int(np.argmin(np.append(is_first_row, False))), 1)
    return {"window": window, "count": get_output_count(record) // window}


def _get_multi_window_fields(record: Record) -> Record:
    count = get_output_count(record) // (record["variables"] * len(record["windows"]) * record["window_out"])
    return _copy_fields(record, "windows step window_out activation") | {"count": count, "layers": record["variables"]}


def _get_quantile_fields(record: Record) -> Record:
    count = get_output_count(record)
    return {"count": count, "window_out": get_output_count(record["logits"]) // max(count, 1)}


def _get_mlmh_fields(record: Record) -> Record:
    return _get_attention_fields(record) | _copy_fields(record, "layers activation")


def _get_two_stream_fields(record: Record) -> Record:
    units, windows = [record["count"], record["cross_count"]], [record["window"], record["cross_window"]]
    return {"units": units, "windows": windows, "window_out": record["key_size"], "step": record["heads"]}


def _get_mlkv_fields(record: Record) -> Record:
    heads = [record["heads"], record["kv_heads"]]
    return _get_two_stream_fields(record) | _copy_fields(record, "layers step") | {"heads": heads}


def _get_rmat_fields(record: Record) -> Record:
    blocks = record["blocks"]
    memory = blocks[0]["residual"]["bn0"]["memory"]
    return _get_attention_fields(blocks[0]["own"]) | {"layers": len(blocks), "batch": memory}


def _get_tide_fields(record: Record) -> Record:
    widths, memory = [block["window_out"] for block in record["encoder"][:-1]], record["decoder"]["bn0"]["memory"]
    return _copy_fields(record, "window window_out count step") | {"windows": widths, "batch": memory}


def _get_grid_fields(projection: Record) -> Record:
    over_units, over_width = projection["first"], projection["second"]
    return {
        "units": [over_units["window"], over_units["window_out"]],
        "windows": [over_width["window"], over_width["window_out"]],
    }


FIELDS: dict[int, Callable[[Record], Record]] = {
    RecordType.BASE: _get_dense_fields,
    RecordType.CONV: lambda record: _get_conv_fields(record, "layers") | {"activation": record["activation"]},
    RecordType.PROOF: lambda record: {
        "count": get_output_count(record),
        "window": record["window"],
        "step": record["step"],
    },
    RecordType.BATCH_NORM: _get_batch_norm_fields,
    RecordType.NOISY_BATCH_NORM: _get_batch_norm_fields,
    RecordType.REVIN_DENORM: lambda record: {"count": get_output_count(record), "layers": record["source"]},
    RecordType.TRANSPOSE: lambda record: {"count": record["count"], "window": record["window"]},
    RecordType.TRANSPOSE_RCD: lambda record: (
        FIELDS[RecordType.TRANSPOSE](record)
        | {"step": get_output_count(record) // (record["count"] * record["window"])}
    ),
    RecordType.VAE: lambda record: {"count": get_output_count(record)},
    RecordType.CONCAT_DIFF: lambda record: {
        "count": record["count"],
        "layers": record["variables"],
        "step": record["step"],
    },
    RecordType.POSITION_ENCODER: _get_position_encoder_fields,
    RecordType.EMBEDDING: _get_embedding_fields,
    RecordType.ADAPT_CONV: lambda record: _get_conv_fields(record) | {"step": 1},
    RecordType.ROPE: lambda record: {
        "count": len(record["table"]) // record["window"],
        "window": record["window"],
        "variables": record["variables"],
    },
    RecordType.COMPLEX_ATTENTION: lambda record: _get_attention_fields(record) | {"layers": record["layers"]},
    RecordType.SELF_ATTENTION: _get_attention_fields,
    RecordType.CROSS_ATTENTION: _get_cross_attention_fields,
    RecordType.MH_CONV: lambda record: _get_mh_conv_fields(record) | {"activation": record["activation"]},
    RecordType.FEED_FORWARD: _get_feed_forward_fields,
    RecordType.SWIGLU: lambda record: _get_conv_fields(record["a"]),
    RecordType.SPARSE_EXPERTS: _get_experts_fields,
    RecordType.DMH: lambda record: (
        _get_attention_fields(record["blocks"][0]["own"]) | {"layers": len(record["blocks"])}
    ),
    RecordType.CROSS_DMH: lambda record: (
        _get_cross_attention_fields(record["blocks"][0]["cross"]) | {"layers": len(record["blocks"])}
    ),
    RecordType.TIME_MOE: _get_time_moe_fields,
    RecordType.RESIDUAL_CONV: lambda record: (
        _get_conv_fields(record["conv0"]) | {"step": 1, "batch": record["bn0"]["memory"]}
    ),
    RecordType.PROB_ATTENTION: lambda record: _get_attention_fields(record) | {"batch": record["bn0"]["memory"]},
    RecordType.CONCATENATE: _get_concatenate_fields,
    RecordType.SOFTMAX: lambda record: {
        "count": get_output_count(record) // max(record["rows"], 1),
        "step": record["rows"],
    },
    RecordType.DROPOUT: lambda record: {"count": get_output_count(record), "probability": record["probability"]},
    RecordType.MULTI_MODEL: _get_multi_model_fields,
    RecordType.CG_CONV: lambda record: {"count": get_output_count(record), "window": get_output_count(record["gate"])},
    RecordType.FIXED_POSITION_CODE: _get_position_code_fields,
    RecordType.LEARNED_POSITION_CODE: lambda record: {"count": get_output_count(record)},
    RecordType.PATCHING: lambda record: _copy_fields(record, "window window_out step count layers activation"),
    RecordType.BASE_SAM: lambda record: _get_dense_fields(record) | {"probability": record["rho"]},
    RecordType.CONV_SAM: lambda record: FIELDS[RecordType.CONV](record) | {"probability": record["rho"]},
    RecordType.FREDF: lambda record: _copy_fields(record, "window count step probability"),
    RecordType.EMBEDDING_STACK: lambda record: _copy_fields(record, "count window_out windows"),
    RecordType.LSTM: lambda record: {"count": get_output_count(record) // record["layers"], "layers": record["layers"]},
    RecordType.MULTI_WINDOW_CONV: _get_multi_window_fields,
    RecordType.FQF: _get_quantile_fields,
    RecordType.SOFT_ACTOR_CRITIC: lambda record: _get_quantile_fields(record) | _copy_fields(record, "activation"),
    RecordType.MLMH: _get_mlmh_fields,
    RecordType.SPARSE_ATTENTION: lambda record: _get_mlmh_fields(record) | _copy_fields(record, "probability"),
    RecordType.MH2: _get_attention_fields,
    RecordType.MH2_CROSS: _get_two_stream_fields,
    RecordType.MLKV: _get_mlkv_fields,
    RecordType.RMAT: _get_rmat_fields,
    RecordType.NODE: lambda record: _copy_fields(record, "window step count"),
    RecordType.CONFORMER: lambda record: _get_attention_fields(record) | _copy_fields(record, "layers"),
    RecordType.TIDE: _get_tide_fields,
    RecordType.FEDW: lambda record: _copy_fields(record, "window count window_out"),
    RecordType.SSM_2D: lambda record: _get_grid_fields(record["p0"]),
    RecordType.CHIMERA: lambda record: _get_grid_fields(record["r"]),
}


def compute_rope_table(count: int, window: int) -> NDArray[np.float64]:
    """Return the cosines and sines of the rotation angles, as the original stores them in a RoPE record."""
    angle = np.arange(count)[:, None] / 10000 ** (np.arange(0, window, 2) / window)
    return np.stack([np.cos(angle), np.sin(angle)], -1).ravel()


def compute_position_table(count: int, window: int) -> NDArray[np.float64]:
    """Return the table that the original stores in a PositionEncoder record."""
    column = np.arange(window)
    angle = np.arange(count)[:, None] / 10000 ** (column // 2 * 2 / window)
    return np.where(column % 2, np.cos(angle), np.sin(angle)).ravel()


# The constant table that a record stores, from the description's count and window.
TABLES: dict[int, Callable[[int, int], NDArray[np.float64]]] = {
    RecordType.ROPE: compute_rope_table,
    RecordType.FIXED_POSITION_CODE: compute_position_table,
}
