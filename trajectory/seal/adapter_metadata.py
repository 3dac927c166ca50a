"""`seal.json`, the metadata that `seal finetune` writes beside a LoRA adapter."""

import importlib.util
from pathlib import Path

import msgspec

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically
from trajectory.seal.calibration import ConfidenceCalibration
from trajectory.seal.dataset import validate_version

VERSION = 1
METADATA_FILE_NAME = "seal.json"


def require_modules(*modules: str) -> None:
    missing_modules = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing_modules:
        raise NeuroNetError(f'missing {", ".join(missing_modules)}; install the extra: pip install ".[llm]"')


class PromptTemplate(msgspec.Struct, frozen=True):
    """The chat template's text around a prompt. It is stored because some templates write today's date into it."""

    prefix: str = msgspec.field(name="before")
    suffix: str = msgspec.field(name="after")

    def __call__(self, prompt: str) -> str:
        return self.prefix + prompt + self.suffix


class HoldoutMetrics(msgspec.Struct, frozen=True):
    """A language model's metrics on holdout examples."""

    perplexity: float
    parse_rate: float
    example_count: int = msgspec.field(name="examples")


class AdapterMetadata(msgspec.Struct, frozen=True):
    base: str
    template: PromptTemplate = msgspec.field(name="frame")
    digest: str
    timeframe: int
    boundary: str
    base_metrics: HoldoutMetrics = msgspec.field(name="before")
    tuned_metrics: HoldoutMetrics = msgspec.field(name="after")
    weight_change: float
    calibration: ConfidenceCalibration
    version: int = VERSION

    def save(self, directory: StrPath) -> None:
        with write_atomically(Path(directory) / METADATA_FILE_NAME) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)))

    @staticmethod
    def load(directory: StrPath) -> "AdapterMetadata":
        path = Path(directory) / METADATA_FILE_NAME
        if not path.is_file():
            raise NeuroNetError(
                f"{directory} is not a directory written by `seal finetune`: it has no {METADATA_FILE_NAME}"
            )
        try:
            validate_version(path.read_bytes(), VERSION, path)
            return msgspec.json.decode(path.read_bytes(), type=AdapterMetadata)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise NeuroNetError(f"{path} is damaged: {error}") from None
