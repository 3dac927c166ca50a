"""LoRA fine-tuning on a dataset, evaluated on its holdout before and after. This module imports PyTorch."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from tqdm import tqdm

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.bars.series import format_time, parse_time
from trajectory.bars.timeframes import DAY
from trajectory.seal.adapter_metadata import AdapterMetadata, HoldoutMetrics, PromptTemplate
from trajectory.seal.calibration import ConfidenceCalibration, fit_calibration
from trajectory.seal.dataset import FinetuneExample
from trajectory.seal.language import LanguageModel
from trajectory.seal.prompts import parse_reply
from trajectory.seal.settings import SealSettings


def finetune_adapter(
    examples: Sequence[FinetuneExample], base: str, directory: StrPath, settings: SealSettings, seed: int = 0
) -> AdapterMetadata:
    """Train an adapter for the model `base`, and write it with its metadata to the new `directory`."""
    output_directory = Path(directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    if any(path.suffix != ".lock" for path in output_directory.iterdir()):
        raise NeuroNetError(f"{output_directory} is not empty; name a new directory, so that no model is overwritten")
    train, holdout = ([example for example in examples if example.split == split] for split in ("train", "holdout"))
    base = str(Path(base).resolve()) if Path(base).is_dir() else base
    torch.manual_seed(seed)
    try:
        base_metrics = _evaluate_holdout(LanguageModel(base), holdout[: settings.eval_samples], settings.finetune_batch)
        prompt_template, weight_change = _write_adapter(base, output_directory, train, settings, seed)
        language_model = LanguageModel.load_finetuned(
            output_directory, base, prompt_template
        )  # evaluate exactly what a test will load
        metadata = AdapterMetadata(
            base=base,
            template=prompt_template,
            digest=hashlib.sha256((output_directory / "adapter_model.safetensors").read_bytes()).hexdigest()[:16],
            timeframe=train[0].timeframe,
            boundary=format_time(max(parse_time(example.boundary) for example in examples)),
            base_metrics=base_metrics,
            tuned_metrics=_evaluate_holdout(language_model, holdout[: settings.eval_samples], settings.finetune_batch),
            weight_change=weight_change,
            calibration=_calibrate_scores(language_model, holdout),
        )
    except torch.OutOfMemoryError:
        raise NeuroNetError(f"{base} does not fit the GPU: set FINETUNE_BATCH = 1 or name a smaller --base") from None
    metadata.save(output_directory)
    return metadata


def _write_adapter(
    base: str, output_directory: Path, train: Sequence[FinetuneExample], settings: SealSettings, seed: int
) -> tuple[PromptTemplate, float]:
    language_model, rank = LanguageModel(base, is_training=True), settings.lora_rank
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    language_model.model = peft.get_peft_model(language_model.model, config)
    _train_adapter(language_model, train, settings, np.random.default_rng(seed))
    language_model.model.save_pretrained(str(output_directory), save_embedding_layers=False)
    return language_model.template, _compute_weight_change(language_model)


def _compute_loss(language_model: LanguageModel, batch: Sequence[FinetuneExample]) -> tuple[torch.Tensor, int]:
    return language_model.compute_loss([example.prompt for example in batch], [example.response for example in batch])


def _train_adapter(
    language_model: LanguageModel, train: Sequence[FinetuneExample], settings: SealSettings, rng: np.random.Generator
) -> None:
    step_size = settings.finetune_batch * settings.finetune_accumulation
    orders = [rng.permutation(len(train)) for _ in range(settings.finetune_epochs)]
    steps = [order[offset : offset + step_size] for order in orders for offset in range(0, len(train), step_size)]
    weights = [weight for weight in language_model.model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=settings.finetune_rate, weight_decay=0.0, fused=True)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, len(steps) // 10, len(steps))
    language_model.model.train()
    with tqdm(steps, desc="fine-tuning", unit="step") as progress:
        for step in progress:
            mean_loss = 0.0
            for offset in range(0, len(step), settings.finetune_batch):
                batch = [train[index] for index in step[offset : offset + settings.finetune_batch]]
                total, tokens = _compute_loss(language_model, batch)
                loss = total / tokens * len(batch) / len(step)
                torch.autograd.backward(loss)
                mean_loss += loss.item()
            if not torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                raise NeuroNetError("the gradient is no longer finite: lower FINETUNE_RATE")
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            progress.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)


@torch.no_grad()
def _evaluate_holdout(language_model: LanguageModel, holdout: Sequence[FinetuneExample], batch: int) -> HoldoutMetrics:
    losses = [
        _compute_loss(language_model, holdout[offset : offset + batch]) for offset in range(0, len(holdout), batch)
    ]
    perplexity = math.exp(sum(total.item() for total, _ in losses) / sum(tokens for _, tokens in losses))
    replies = tqdm(
        language_model.generate_replies([example.prompt for example in holdout]),
        desc="holdout replies",
        total=len(holdout),
    )
    return HoldoutMetrics(
        perplexity, sum(parse_reply(reply) is not None for reply in replies) / len(holdout), len(holdout)
    )


@torch.no_grad()
def _compute_weight_change(language_model: LanguageModel) -> float:
    """Return the norm of the adapter's weight deltas divided by the norm of the adapted matrices."""
    layers = [layer for layer in language_model.model.modules() if isinstance(layer, peft.tuners.lora.Linear)]
    delta_norm = sum(layer.get_delta_weight("default").float().square().sum().item() for layer in layers)
    return math.sqrt(delta_norm / sum(layer.weight.float().square().sum().item() for layer in layers))


def _calibrate_scores(language_model: LanguageModel, holdout: Sequence[FinetuneExample]) -> ConfidenceCalibration:
    prompts = sorted({example.prompt for example in holdout})
    scores = dict(tqdm(language_model.score_prompts(prompts), desc="calibrating", total=len(prompts)))
    scored_examples = [example for example in holdout if math.isfinite(scores[example.prompt])]
    return fit_calibration(
        [scores[example.prompt] for example in scored_examples],
        [scores[example.prompt] * example.change_percent > 0 for example in scored_examples],
        [parse_time(example.time) // DAY for example in scored_examples],
    )
