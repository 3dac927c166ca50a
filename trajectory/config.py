"""The TOML file behind `--config`, and the rules for applying its values to a settings struct."""

import difflib
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath

TABLE_NAMES = ("terms", "research", "evaluate", "search", "trade", "seal", "pretrain")
IMPORT_KEY = "Import"
MAX_CONFIG_BYTES = 1 << 20


def read_config(path: StrPath) -> dict[str, Any]:
    if Path(path).stat().st_size > MAX_CONFIG_BYTES:
        raise NeuroNetError(f"{path} exceeds the limit of {MAX_CONFIG_BYTES >> 20} MB for a config file")
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise NeuroNetError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line_number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(line_number[1]) - 1 if line_number else -1].strip()
        raise NeuroNetError(f"{path} has a TOML syntax error: {error}: {line[:80]!r}") from None
    except (ValueError, RecursionError):
        raise NeuroNetError(f"{path} has a number that is too long or a value that is nested too deeply") from None


def read_table(path: StrPath | None, table: str | None = None) -> dict[str, Any]:
    """Return the values of `table`, or by default the agent's settings outside the tables. No `path` gives none."""
    config = {} if path is None else read_config(path)
    if table is None:
        return {key: value for key, value in config.items() if key not in (*TABLE_NAMES, IMPORT_KEY)}
    values = config.get(table, {})
    if not isinstance(values, dict):
        raise NeuroNetError(f"{path}: {table} must be a table, written [{table}]")
    return values


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return "; did you mean X?" for the closest of `valid_names`, ignoring case and underscores, or ""."""
    names_by_key = {valid.lower().replace("_", ""): valid for valid in valid_names}
    matches = difflib.get_close_matches(name.lower().replace("_", ""), names_by_key, n=1, cutoff=0.7)
    return f"; did you mean {names_by_key[matches[0]]}?" if matches else ""


def apply_overrides[S: msgspec.Struct](base: S, values: Mapping[str, Any]) -> S:
    """Return a copy of `base` with `values` applied, validated against the fields' names, types and bounds."""
    valid_names = type(base).__struct_encode_fields__
    for name in values:
        if name not in valid_names:
            raise NeuroNetError(f"bad setting: unknown field `{name}`{suggest_name(str(name), valid_names)}")
    # NumPy scalars, as a parameter search or a notebook produces them, become Python numbers.
    builtin_values = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}
    try:
        return msgspec.convert(msgspec.to_builtins(base) | builtin_values, type(base))
    except msgspec.ValidationError as error:
        invalid_name = re.search(r"`\$\.(\w+)", str(error))
        value_text = f" (value: {values[invalid_name[1]]!r:.60})" if invalid_name and invalid_name[1] in values else ""
        raise NeuroNetError(f"bad setting: {error}{value_text}") from None


def validate_resume(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> None:
    """Raise if a value of `requested` differs from the one that a model has `stored`. None requests nothing."""
    for name, value in requested.items():
        if value is not None and value != stored[name]:
            raise NeuroNetError(
                f"cannot change {name} from {stored[name]} to {value} in a trained model; use a new --model path"
            )


def merge_settings[S: msgspec.Struct](stored: S, overrides: Mapping[str, Any], mutable_names: Collection[str]) -> S:
    """Return a model's `stored` settings with `overrides` applied. Only `mutable_names` may change."""
    merged = apply_overrides(stored, overrides)
    merged_values = msgspec.to_builtins(merged)
    fixed_values = {name: merged_values[name] for name in overrides if name not in mutable_names}
    validate_resume(msgspec.to_builtins(stored), fixed_values)
    return merged


def reject_settings(values: Mapping[str, Any], command: str, allowed: Collection[str] = ()) -> None:
    """Raise if `values` has an agent setting, other than those `allowed`, that `command` would not apply."""
    if names := [name for name in values if name not in allowed]:
        raise NeuroNetError(
            f"{command} does not use the setting{'s' * (len(names) > 1)} {', '.join(names)}; "
            "use a --config file without " + ("them" if len(names) > 1 else "it")
        )
