"""The checks of a `--config` file that precede every command, so that no command ignores a misplaced name."""

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.config import IMPORT_KEY, TABLE_NAMES, read_config, read_table, suggest_name
from trajectory.settings import Settings
from trajectory.terms.symbol_terms import SymbolTerms

TABLES_WITH_SETTING_NAMES = "pretrain", "research", "search"


def validate_config(path: StrPath) -> None:
    """Raise for an unknown top-level key or table, and for an agent setting that stands inside a table."""
    top_level_names = *Settings.__struct_fields__, IMPORT_KEY
    for name, value in read_config(path).items():
        if name in TABLE_NAMES:
            out_of_table_names = [key for key in read_table(path, name) if key in top_level_names and key[0].isupper()]
            if out_of_table_names and name not in TABLES_WITH_SETTING_NAMES:
                raise NeuroNetError(f"{path}: {out_of_table_names[0]} is under [{name}]; move it above the first table")
        elif name not in top_level_names:
            if isinstance(value, dict):
                hint = suggest_name(name, TABLE_NAMES) or f"; the tables are {', '.join(TABLE_NAMES)}"
                raise NeuroNetError(f"{path}: unknown table [{name}]{hint}")
            if name.lower() in SymbolTerms.__struct_fields__:
                raise NeuroNetError(f"{path}: {name} is a symbol term; write {name.lower()} under [terms]")
            term_hint = suggest_name(name, SymbolTerms.__struct_fields__).replace("?", " under [terms]?")
            raise NeuroNetError(f"{path}: unknown setting {name}{suggest_name(name, top_level_names) or term_hint}")
