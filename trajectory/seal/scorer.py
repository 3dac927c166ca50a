"""Scores prompts with the fine-tuned model, and caches the scores on disk."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from tqdm import tqdm

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import Float64Array
from trajectory.seal.adapter_metadata import AdapterMetadata, require_modules

CACHE_FILE_NAME = "scores.sqlite"


class ScoringBackend(Protocol):
    def score_prompts(self, prompts: Sequence[str]) -> Iterator[tuple[str, float]]: ...


class LlmScorer:
    def __init__(self, directory: StrPath, ollama: str | None = None, timeout: float = 20.0) -> None:
        """Use the model that `seal finetune` wrote to `directory`, in this process or on the server at `ollama`."""
        self.directory, self.metadata, self.ollama, self.timeout = (
            Path(directory),
            AdapterMetadata.load(directory),
            ollama,
            timeout,
        )

    @cached_property
    def backend(self) -> ScoringBackend:
        """Loaded on first use: a test whose scores are all cached needs no model."""
        if self.ollama:
            require_modules("ollama")
            from trajectory.seal.ollama import OllamaModel

            return OllamaModel(self.directory, self.metadata, self.ollama, self.timeout)
        require_modules("torch", "transformers", "peft")
        from trajectory.seal.language import LanguageModel

        return LanguageModel.load_finetuned(self.directory, self.metadata.base, self.metadata.template)

    def compute_scores(self, prompts: Sequence[str]) -> Float64Array:
        """Return the log-odds of UP for each prompt; NaN if the reply timed out or did not start with a direction."""
        model_key = f"{self.metadata.digest} {'ollama' if self.ollama else 'transformers'}"
        scores_by_prompt: dict[str, float] = {}
        try:
            with closing(sqlite3.connect(self.directory / CACHE_FILE_NAME, isolation_level=None)) as cache:
                cache.execute("PRAGMA synchronous = OFF")
                cache.execute("CREATE TABLE IF NOT EXISTS scores (model, prompt, score, PRIMARY KEY (model, prompt))")
                for prompt in prompts:
                    for (score,) in cache.execute(
                        "SELECT score FROM scores WHERE model=? AND prompt=?", (model_key, prompt)
                    ):
                        scores_by_prompt[prompt] = math.nan if score is None else score
                if uncached_prompts := sorted(set(prompts) - set(scores_by_prompt)):
                    for prompt, score in tqdm(
                        self.backend.score_prompts(uncached_prompts),
                        desc="scoring",
                        total=len(uncached_prompts),
                        delay=2,
                    ):
                        scores_by_prompt[prompt] = score
                        cache.execute("INSERT OR REPLACE INTO scores VALUES (?, ?, ?)", (model_key, prompt, score))
        except sqlite3.Error as error:
            raise NeuroNetError(
                f"cannot use {self.directory / CACHE_FILE_NAME}, a cache that may be deleted: {error}"
            ) from None
        return np.array([scores_by_prompt.get(prompt, math.nan) for prompt in prompts], dtype=np.float64)
