"""The original's .bd format. Every record holds a full window, so files are large and are streamed in blocks."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically
from trajectory.features.standard import FEATURE_NAMES, HIGH, LOW, Indicators
from trajectory.replay.passes import (
    ACTION_SIZE,
    BALANCE_COLUMN,
    EQUITY_COLUMN,
    REWARD_SIZE,
    STOP_COLUMNS,
    STrajectory,
    deduplicate_series,
)
from trajectory.replay.reconstruction import WindowAccumulator, reconstruct_series

MaxTP = 1000  # points in a stored TP or SL of 1
Buffer_Size = 31_000  # the original reads only passes shorter than this
MAX_WINDOW_LENGTH = 10_000
MAX_RANGE_RATIO = 30  # between the passes of one market, in quiet and volatile periods
_RECORD_FIELDS = ("state", "account", "action", "returns")
_PASS_HEADER = struct.Struct("<if")
_BLOCK_SIZE = 1 << 24


@dataclass(frozen=True)
class StoredPass:
    """The location and summary of a complete pass in a .bd file."""

    offset: int  # of its first record
    step_count: int
    window_length: int
    DiscountFactor: float
    profit: float
    bar_range: float  # the mean of high - low in its first and last window

    def __len__(self) -> int:
        return self.step_count


def is_bd_path(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".bd"


def _build_record_dtype(window_length: int) -> np.dtype[Any]:
    sizes = (window_length * len(FEATURE_NAMES), 8, ACTION_SIZE, REWARD_SIZE)
    fields = [
        [(f"{field} size", "<i4"), (field, "<f4", (size,))] for field, size in zip(_RECORD_FIELDS, sizes, strict=True)
    ]
    return np.dtype(sum(fields, []))


def index_bd(path: StrPath) -> tuple[list[StoredPass], str]:
    """Return the complete passes without reading their records, and a description of any damage after them."""
    file_size = Path(path).stat().st_size
    passes: list[StoredPass] = []
    with Path(path).open("rb") as file:
        declared_count = int.from_bytes(file.read(4), "little", signed=True)
        if file_size < 4 or declared_count < 0:
            raise NeuroNetError(f"{path} is not a .bd file")
        try:
            while len(passes) < declared_count:
                passes.append(_read_pass_summary(file, file_size))
        except NeuroNetError as error:
            return passes, f"pass {len(passes) + 1:,} of {declared_count:,} {error}"
        return passes, f"{file_size - file.tell():,} bytes follow the last pass" if file.tell() < file_size else ""


def _read_pass_summary(file: BinaryIO, file_size: int) -> StoredPass:
    header = file.read(_PASS_HEADER.size + 4)
    if len(header) < _PASS_HEADER.size + 4:
        raise NeuroNetError("is missing: the file is truncated")
    step_count, discount, value_count = struct.unpack("<ifi", header)
    window_length, remainder = divmod(value_count, len(FEATURE_NAMES))
    if step_count < 1 or remainder or not 1 < window_length <= MAX_WINDOW_LENGTH or not 0 <= discount <= 1:
        raise NeuroNetError(
            f"is damaged: its header declares {step_count} steps of {value_count} values, discounted by {discount:g}"
        )
    record_dtype, offset = _build_record_dtype(window_length), file.tell() - 4
    if offset + step_count * record_dtype.itemsize > file_size:
        raise NeuroNetError(
            f"is truncated after {(file_size - offset) // record_dtype.itemsize:,} of its {step_count:,} steps"
        )
    records = np.concatenate([_read_records(file, offset, record_dtype, step, 1) for step in (0, step_count - 1)])
    profit = float(records["account"][1, EQUITY_COLUMN]) - float(records["account"][0, BALANCE_COLUMN])
    bar_range = compute_bar_range(records["state"].reshape(-1, len(FEATURE_NAMES)))
    return StoredPass(offset, step_count, window_length, discount, profit, bar_range)


def compute_bar_range(features: NDArray[np.float32]) -> float:
    return float(np.mean(features[:, HIGH] - features[:, LOW], dtype=np.float64))


def validate_bar_ranges(path: StrPath, bar_ranges: Sequence[float]) -> None:
    """Raise if the passes' mean `bar_ranges` are too different for one market. The format stores no symbol."""
    positive_ranges = [bar_range for bar_range in bar_ranges if bar_range > 0]
    if positive_ranges and max(positive_ranges) > MAX_RANGE_RATIO * min(positive_ranges):
        raise NeuroNetError(
            f"{path} cannot hold passes with mean bar ranges of both {min(positive_ranges):.2g} and "
            f"{max(positive_ranges):.2g}: use one file per symbol and timeframe"
        )


def _read_records(
    file: BinaryIO, offset: int, record_dtype: np.dtype[Any], step: int, record_count: int
) -> NDArray[Any]:
    file.seek(offset + step * record_dtype.itemsize)
    block = np.frombuffer(file.read(record_count * record_dtype.itemsize), record_dtype)
    for field in _RECORD_FIELDS:
        sizes, values = block[f"{field} size"], block[field]
        if (is_invalid := sizes != values.shape[1]).any():
            reason = f"its {field} has {sizes[is_invalid][0]} values, not {values.shape[1]}"
        elif not (values.min() > -1e15 and values.max() < 1e15):
            is_invalid, reason = (
                ~(np.abs(values) < 1e15).all(1),
                f"its {field} holds a value that is not finite or exceeds 1e15",
            )
        else:
            continue
        raise NeuroNetError(f"is damaged at step {step + is_invalid.argmax() + 1:,}: {reason}")
    return block


def _iterate_blocks(file: BinaryIO, stored: StoredPass) -> Iterator[NDArray[Any]]:
    record_dtype = _build_record_dtype(stored.window_length)
    count = _BLOCK_SIZE // record_dtype.itemsize
    for step in range(0, stored.step_count, count):
        yield _read_records(file, stored.offset, record_dtype, step, min(count, stored.step_count - step))


def read_bd(
    path: StrPath, symbol: str, timeframe: int, indicators: Indicators | None = None
) -> tuple[list[STrajectory], list[str]]:
    """Return the complete passes, and notes on damage and assumptions. The format stores no symbol or timeframe."""
    index, damage = index_bd(path)
    passes: list[STrajectory] = []
    notes: dict[str, None] = {}
    with Path(path).open("rb") as file:
        for pass_number, stored in enumerate(index, 1):
            try:
                windows, accounts, actions, returns = _load_pass(file, stored)
            except NeuroNetError as error:
                damage = f"pass {pass_number:,} of {len(index):,} {error}"
                break
            series, rows, series_notes = reconstruct_series(
                windows, accounts[:, 7], symbol, timeframe, indicators or Indicators()
            )
            notes |= dict.fromkeys(series_notes)
            accounts[:, 6] = accounts[:, 4] + accounts[:, 5] - accounts[:, 6]
            actions = np.maximum(actions, 0)
            actions[:, STOP_COLUMNS] *= MaxTP
            trajectory = STrajectory(series, rows, accounts[:, :7], actions, returns, stored.DiscountFactor)
            trajectory = deduplicate_series(trajectory, passes)
            passes.append(trajectory)
    validate_bar_ranges(path, [stored.bar_range for stored in index[: len(passes)]])
    if not passes:
        raise NeuroNetError(f"{path} holds no complete pass" + (f": {damage}" if damage else ""))
    damage_note = f"{path}: {damage}; read: {len(passes):,} complete passes, {sum(map(len, passes)):,} steps"
    return passes, [damage_note, *notes] if damage else [*notes]


def _load_pass(
    file: BinaryIO, stored: StoredPass
) -> tuple[WindowAccumulator, NDArray[Any], NDArray[Any], NDArray[Any]]:
    windows, small_arrays = WindowAccumulator(stored.window_length), []
    for block in _iterate_blocks(file, stored):
        windows.add_block(block["state"].reshape(len(block), stored.window_length, len(FEATURE_NAMES)))
        small_arrays.append([block[field].copy() for field in _RECORD_FIELDS[1:]])
    accounts, actions, returns = (np.concatenate(column) for column in zip(*small_arrays, strict=True))
    return windows, accounts, actions, returns


def write_bd(path: StrPath, passes: Sequence[STrajectory | StoredPass]) -> None:
    """Write `passes` to `path`. A `StoredPass` is copied byte for byte from the existing file at `path`."""
    with write_atomically(path) as file:
        file.write(struct.pack("<i", len(passes)))
        for entry in passes:
            file.write(_PASS_HEADER.pack(len(entry), entry.DiscountFactor))
            if isinstance(entry, STrajectory):
                file.writelines(block.data for block in _encode_pass(entry))
                continue
            with Path(path).open("rb") as old_file:
                try:
                    file.writelines(block.data for block in _iterate_blocks(old_file, entry))
                except NeuroNetError as error:
                    raise NeuroNetError(f"{path} is unchanged: one of its passes {error}") from None


def _encode_pass(trajectory: STrajectory) -> Iterator[NDArray[np.uint8]]:
    series = trajectory.series
    record_dtype = _build_record_dtype(series.window_length)
    count = _BLOCK_SIZE // record_dtype.itemsize
    for start in range(0, len(trajectory), count):
        steps = slice(start, start + count)
        rows, accounts = trajectory.rows[steps], trajectory.accounts[steps]
        block = np.empty(len(rows), record_dtype)
        for field in _RECORD_FIELDS:
            block[f"{field} size"] = block[field].shape[1]
        block["state"] = series.features.take(rows[:, None] - np.arange(series.window_length), 0).reshape(len(rows), -1)
        # The original stores the floating profit minus the age penalty; AccountState stores the penalty.
        net_profit = accounts[:, 4] + accounts[:, 5] - accounts[:, 6]
        block["account"] = np.column_stack([accounts[:, :6], net_profit, series.bars.time[rows]])
        block["action"] = trajectory.actions[steps]
        block["action"][:, STOP_COLUMNS] /= MaxTP
        block["returns"] = trajectory.returns[steps]
        yield block.view(np.uint8)
