"""A summary of any file that neuronet writes. No OpenCL device is opened and no user code runs."""

import csv
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.container import read_format_version, read_model, read_model_kind
from neuronet.formats.nnw.reader import read_nnw
from trajectory.agent.model import AGENT_FILE_KIND, read_metadata
from trajectory.architectures import ARCHITECTURES, build_settings
from trajectory.bars.timeframes import format_time, format_timeframe
from trajectory.reader import read_bars
from trajectory.replay.bd import index_bd
from trajectory.settings import Settings

MAX_LINE_LENGTH, MAX_FIELD_COUNT, MAX_JSON_BYTES = 300, 60, 1 << 28
_KIND_LABELS = {"seal": "SEAL model", "trajectories": "trajectory pool"}
_EXPORT_LABELS = {".onnx": "ONNX model", ".mq5": "MQL5 expert", ".html": "report page", ".png": "plot"}
_REPORT_KEYS = "version", "symbols", "timeframe", "first", "last", "currency", "deposit", "net_profit", "trades", "edge"
_NEXT_COMMANDS = {
    "agent": ("test", "--bars", "BARS.csv", "--model"),
    "forecaster": ("forecast", "--bars", "BARS.csv", "--model"),
    "seal": ("seal", "test", "--bars", "BARS.csv", "--model"),
    "trajectories": ("study", "--model", "agent.safetensors", "--trajectories"),
}


@dataclass
class FileDescription:
    kind: str
    fields: dict[str, str] = field(default_factory=dict)
    next_command: tuple[str, ...] = ()  # the arguments of the command that usually reads the file

    def __str__(self) -> str:
        width = max(map(len, self.fields), default=0)
        lines = [self.kind, *(f"  {name:<{width}}  {value}" for name, value in self.fields.items())]
        # A file's text must not reach the terminal as control sequences.
        return "\n".join("".join(c if c.isprintable() else "?" for c in line[:MAX_LINE_LENGTH]) for line in lines)


def describe_file(path: StrPath) -> FileDescription:
    """Describe the file at `path`, or the report or adapter in that directory."""
    path = Path(path)
    if path.is_dir():
        if not (json_paths := sorted(path.glob("*.json"), key=lambda item: item.name != "report.json")):
            raise NeuroNetError(f"{path} is a directory without a report; name a file")
        path = json_paths[0]
    with path.open("rb") as file:
        header = file.read(9)
        file.seek(0)
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    describers: dict[str, Callable[[Path], FileDescription]] = {
        ".nnw": _describe_nnw,
        ".bd": _describe_bd,
        ".json": _describe_json,
        ".jsonl": _describe_json_lines,
        ".safetensors": _describe_container,
        **dict.fromkeys(_EXPORT_LABELS, _describe_export),
    }
    is_container = header[6:] == b"\0\0{"  # safetensors: a 64-bit header length, then the JSON header
    description = (_describe_container if is_container else describers.get(path.suffix.lower(), _describe_table))(path)
    description.fields |= {"size": f"{path.stat().st_size:,} bytes", "sha256": checksum}
    return description


def _flatten_values(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict) and all(not item or not isinstance(item, dict | list) for item in value.values()):
            yield prefix + key, ", ".join(f"{name} = {item}" for name, item in value.items())
        elif isinstance(value, dict) and prefix.count(".") < 2:
            yield from _flatten_values(value, f"{prefix}{key}.")
        elif isinstance(value, dict | list):
            is_short = len(value) <= 4 and len(str(value)) < 100
            yield prefix + key, str(value) if is_short else f"{len(value):,} entries"
        else:
            yield prefix + key, str(value)


def _summarize_values(values: Any) -> dict[str, str]:
    """Return the scalars of decoded JSON, the top level first, and the lengths of its lists."""
    fields = list(_flatten_values(values)) if isinstance(values, dict) else []
    return dict(sorted(fields, key=lambda item: "." in item[0])[:MAX_FIELD_COUNT])


def _describe_container(path: Path) -> FileDescription:
    kind = read_model_kind(path)
    content, arrays = read_model(path, kind, object)
    fields = _describe_agent(path) if kind == AGENT_FILE_KIND else _summarize_values(content)
    fields["arrays"] = f"{len(arrays):,}, with {sum(array.size for array in arrays.values()):,} values"
    next_command = (*_NEXT_COMMANDS[kind], str(path)) if kind in _NEXT_COMMANDS else ()
    return FileDescription(
        f"{_KIND_LABELS.get(kind, kind)}, format version {read_format_version(path)}", fields, next_command
    )


def _describe_agent(path: Path) -> dict[str, str]:
    metadata = read_metadata(path)
    run, terms, rule = metadata.training_run, metadata.terms, metadata.rule
    defaults = msgspec.structs.asdict(build_settings(metadata.arch) if metadata.arch in ARCHITECTURES else Settings())
    settings = [f"{k} = {v}" for k, v in msgspec.structs.asdict(metadata.settings).items() if v != defaults[k]]
    fields = {
        "architecture": f"{metadata.arch}, seed {metadata.seed}",
        "market": f"{terms.symbol or 'unnamed symbol'} {format_timeframe(metadata.timeframe)}",
        "study": "not started",
    }
    if run:
        state = "unfinished" if metadata.unfinished_run else "finished"
        fields["study"] = f"{state}: {run.completed_steps:,} of {run.total_steps:,} steps of {run.batch_size} samples"
    for label, periods in {"trained on": metadata.trained_periods, **metadata.periods_by_symbol}.items():
        if label == "trained on" or metadata.earlier_symbols:
            fields[label] = ", ".join(f"{format_time(first)} to {format_time(last)}" for first, last in periods)
    fields |= {
        "fine-tuned until": "" if metadata.online_until is None else format_time(metadata.online_until),
        "alpha model": metadata.alpha.describe_findings() if metadata.alpha else "none",
        "calibration slope": f"{metadata.calibration_slope:.2f}",
        "account": f"{metadata.deposit:,.2f} {terms.currency}, at most {rule.max_lots:g} lots",
        "stops": f"TP up to {rule.max_tp:g} points, SL up to {rule.max_sl:g} points",
        "commission": f"{terms.commission:g} {terms.currency} a lot",
        "fixed spread": "" if metadata.spread is None else f"{metadata.spread:g} points",
        "feature functions": ", ".join(metadata.feature_functions),
        "feature columns": ", ".join(metadata.required_columns),
        "context": ", ".join(metadata.context_symbols),
        "changed settings": ", ".join(settings),
    }
    return {name: value for name, value in fields.items() if value}


def _describe_nnw(path: Path) -> FileDescription:
    content, weights = read_nnw(path, warm_start=True)
    fields = {"layers": str(len(content.layers)), "weights": f"{sum(array.size for array in weights.values()):,}"}
    return FileDescription("net in the original's .nnw format", fields, ("convert", str(path), "net.safetensors"))


def _describe_bd(path: Path) -> FileDescription:
    passes, damage_note = index_bd(path)
    fields = {"passes": f"{len(passes):,}"} | ({"damage": damage_note} if damage_note else {})
    return FileDescription("trajectories in the original's .bd format", fields)


def _describe_json(path: Path) -> FileDescription:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise NeuroNetError(f"{path} exceeds the limit of {MAX_JSON_BYTES >> 20} MB for a JSON file")
    try:
        values = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NeuroNetError(f"{path} is not a JSON file of neuronet: {error}") from None
    if "verdict" in values or "net_profit" in values:
        verdict = values.get("verdict")
        summary = {key: values[key] for key in _REPORT_KEYS if key in values}
        summary["verdict"] = verdict.get("text") if isinstance(verdict, dict) else verdict
        return FileDescription("report", _summarize_values(summary), ("compare", str(path.parent), "OTHER_REPORT"))
    if path.name.lower().endswith(".terms.json") and isinstance(values.get("terms"), dict):
        return FileDescription("symbol terms", _summarize_values(values.pop("terms") | values))
    return FileDescription("SEAL adapter" if "digest" in values else "JSON state", _summarize_values(values))


def _describe_json_lines(path: Path) -> FileDescription:
    event_counts: Counter[str] = Counter()
    times: list[str] = []
    with path.open("rb") as file:
        for line in file:
            try:
                record = msgspec.json.decode(line, type=dict[str, Any])
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                record = {"event": "unreadable"}
            event_counts[str(record.get("event", "example"))] += 1
            if "utc" in record:
                times[1:] = [str(record["utc"])]
    fields = {"records": ", ".join(f"{count:,} {name}" for name, count in event_counts.most_common())}
    if not times:
        return FileDescription("SEAL dataset" if event_counts["example"] else "JSON lines", fields)
    return FileDescription("trading journal", fields | {"period (UTC)": " to ".join(times)}, ("journal", str(path)))


def _describe_export(path: Path) -> FileDescription:
    if path.suffix.lower() == ".html" and (json_path := path.with_suffix(".json")).is_file():
        return FileDescription("report page", _describe_json(json_path).fields)
    return FileDescription(_EXPORT_LABELS[path.suffix.lower()])


def _describe_table(path: Path) -> FileDescription:
    """Describe a bar file, or else a CSV table such as a report's trades.csv."""
    try:
        bars = read_bars(path)
    except NeuroNetError as error:
        if path.suffix.lower() != ".csv":
            raise NeuroNetError(f"{path} is not a file that neuronet writes, nor a bar file: {error}") from None
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            column_names = next(csv.reader([file.readline(10_000)]), [])
            fields = {"columns": ", ".join(column_names), "rows": f"{sum(1 for _ in file):,}"}
        return FileDescription("CSV table (not readable as bars)", fields)
    return FileDescription("bar file", {"bars": str(bars)}, ("bars", str(path)))
