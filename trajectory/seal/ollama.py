"""The fine-tuned model behind an Ollama server, through Ollama's own client."""

import json
import math
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx
import ollama

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.seal.adapter_metadata import AdapterMetadata, require_modules
from trajectory.seal.prompts import DIRECTION_PREFIXES

PREFIX_TOKEN_COUNT = 12


class OllamaModel:
    def __init__(self, directory: StrPath, metadata: AdapterMetadata, host: str, timeout: float) -> None:
        """Upload the model to the server at `host`, unless it is there. Its name contains the adapter's digest."""
        self.name, self.template, self.host = f"neuronet-seal:{metadata.digest}", metadata.template, host
        try:
            self.client = ollama.Client(host, timeout=timeout)
            weakref.finalize(self, self.client.close)
            if all(model.model != self.name for model in self.client.list().models):
                self._upload_model(directory, metadata)
            with ollama.Client(host) as client:  # loading must not count towards the timeout
                client.generate(self.name, keep_alive="24h")
        except (ConnectionError, httpx.HTTPError, httpx.InvalidURL, ollama.ResponseError, ValueError) as error:
            raise self._build_error(error) from None

    def _build_error(self, error: Exception) -> NeuroNetError:
        return NeuroNetError(f"Ollama at {self.host} (started with `ollama serve`) cannot serve {self.name}: {error}")

    def _upload_model(self, directory: StrPath, metadata: AdapterMetadata) -> None:
        require_modules("torch", "transformers", "peft")
        from trajectory.seal.language import LanguageModel, has_automatic_bos

        print(f"uploading {directory} to Ollama as {self.name}", file=sys.stderr)
        language_model = LanguageModel.load_finetuned(directory, metadata.base, metadata.template)
        with tempfile.TemporaryDirectory() as merged_directory, ollama.Client(self.host) as client:
            language_model.model.save_pretrained(merged_directory)
            language_model.tokenizer.save_pretrained(merged_directory)
            _restore_config_keys(Path(merged_directory), has_automatic_bos(language_model.tokenizer))
            files = {path.name: client.create_blob(path) for path in Path(merged_directory).iterdir()}
            client.create(self.name, files=files)

    def score_prompts(self, prompts: Sequence[str]) -> Iterator[tuple[str, float]]:
        """Like `LanguageModel.score_prompts`. A prompt whose reply times out is omitted."""
        for prompt in prompts:
            try:
                reply = self.client.generate(
                    self.name,
                    self.template(prompt),
                    raw=True,
                    logprobs=True,
                    top_logprobs=20,
                    keep_alive="24h",
                    options={"temperature": 0, "repeat_penalty": 1, "num_predict": PREFIX_TOKEN_COUNT, "stop": ["\n"]},
                )
            except httpx.TimeoutException:
                continue
            except (ConnectionError, httpx.HTTPError, ollama.ResponseError) as error:
                raise self._build_error(error) from None
            yield prompt, _compute_log_odds(reply)


def _restore_config_keys(merged_directory: Path, has_bos: bool) -> None:
    """Add the keys that Ollama reads and transformers no longer writes; Ollama would silently use defaults."""
    rope = json.loads((merged_directory / "config.json").read_bytes()).get("rope_parameters") or {}
    keys: dict[str, dict[str, object]] = {"tokenizer_config.json": {"add_bos_token": has_bos}}
    if "rope_theta" in rope:
        scaling = None if rope["rope_type"] == "default" else rope
        keys["config.json"] = {"rope_theta": rope["rope_theta"], "rope_scaling": scaling}
    for name, new_keys in keys.items():
        (merged_directory / name).write_text(
            json.dumps(json.loads((merged_directory / name).read_bytes()) | new_keys), encoding="utf-8"
        )


def _compute_log_odds(reply: ollama.GenerateResponse) -> float:
    """Return the log-odds of UP against DOWN at the first token of `reply` at which the two differ."""
    generated_text, log_probability = "", 0.0
    for token in reply.logprobs or ():
        if not all(prefix.startswith(generated_text + token.token) for prefix in DIRECTION_PREFIXES):
            continuations = [
                (generated_text + candidate.token, candidate.logprob) for candidate in token.top_logprobs or ()
            ]
            continuations = [
                (text, logprob)
                for text, logprob in continuations
                if sum(prefix.startswith(text) for prefix in DIRECTION_PREFIXES) == 1
            ]
            up_log_probability, down_log_probability = (
                max((value for text, value in continuations if prefix.startswith(text)), default=-30.0)
                for prefix in DIRECTION_PREFIXES
            )
            return (
                up_log_probability - down_log_probability
                if math.exp(log_probability + up_log_probability) + math.exp(log_probability + down_log_probability)
                > 0.5
                else math.nan
            )
        generated_text, log_probability = generated_text + token.token, log_probability + token.logprob
    return math.nan
