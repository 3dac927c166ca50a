"""A causal language model in this process. Importing this module imports PyTorch and transformers."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import peft
import torch
import transformers

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from trajectory.seal.adapter_metadata import PromptTemplate
from trajectory.seal.prompts import DIRECTION_PREFIXES, SYSTEM_PROMPT, is_unparsable_prefix

BATCH_SIZE = 50
MAX_REPLY_TOKENS = 192


def has_automatic_bos(tokenizer: Any) -> bool:
    return bool(tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id])


def _build_template(tokenizer: Any) -> PromptTemplate:
    placeholder = "<prompt>"
    if not tokenizer.chat_template:
        return PromptTemplate(f"{SYSTEM_PROMPT}\n\n", "\n\n")
    options = {"tokenize": False, "add_generation_prompt": True}
    try:
        chat = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": placeholder}]
        text = tokenizer.apply_chat_template(chat, **options)
    except jinja2.TemplateError:  # some models have no system role
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": f"{SYSTEM_PROMPT}\n\n{placeholder}"}], **options
        )
    if has_automatic_bos(tokenizer):
        text = text.removeprefix(tokenizer.bos_token)
    return PromptTemplate(*text.split(placeholder))


def _count_common_prefix(rows: Sequence[Sequence[int]]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


class LanguageModel:
    def __init__(self, base: str, is_training: bool = False) -> None:
        """Load `base`, a name on the Hugging Face hub or a directory.

        A CPU uses bfloat16 only for training, where it is twice as fast: it would round a score to about 0.1.
        """
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        if self.device == "cuda":
            use_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            use_bfloat16 = is_training and torch.cpu.get_capabilities().get("avx512_bf16", False)
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(base, trust_remote_code=False)
            self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                base,
                dtype=torch.bfloat16 if use_bfloat16 else torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
            )
        except (OSError, ValueError) as error:
            raise NeuroNetError(
                f"cannot load {base} ({str(error).strip().splitlines()[0]}). If it is gated, accept its licence on "
                "huggingface.co and run `hf auth login`; or name an open model, such as "
                "--base HuggingFaceTB/SmolLM2-135M-Instruct"
            ) from None
        self.model.to(self.device).eval()
        self.template = _build_template(self.tokenizer)

    @staticmethod
    def load_finetuned(directory: StrPath, base: str, prompt_template: PromptTemplate) -> "LanguageModel":
        """The base model with the folder's adapter merged into its weights."""
        if not (Path(directory) / "adapter_model.safetensors").is_file():
            raise NeuroNetError(f"{directory} has no adapter_model.safetensors")
        self = LanguageModel(base)
        self.model = peft.PeftModel.from_pretrained(self.model, str(directory)).merge_and_unload().eval()
        self.template = prompt_template
        return self

    def _encode_prompt(self, prompt: str) -> list[int]:
        return list(self.tokenizer(self.template(prompt))["input_ids"])

    def _encode_response(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def _pad_left(self, rows: Sequence[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        width = max(map(len, rows))
        tokens = [[self.tokenizer.eos_token_id] * (width - len(row)) + row for row in rows]
        mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        return torch.tensor(tokens, device=self.device), torch.tensor(mask, device=self.device)

    def compute_loss(self, prompts: Sequence[str], responses: Sequence[str]) -> tuple[torch.Tensor, int]:
        """Return the summed cross-entropy of the responses' tokens, the end token included, and the token count."""
        encoded_responses = [[*self._encode_response(text), self.tokenizer.eos_token_id] for text in responses]
        tokens, mask = self._pad_left(
            [self._encode_prompt(p) + a for p, a in zip(prompts, encoded_responses, strict=True)]
        )
        targets, target_mask = self._pad_left(encoded_responses)
        logits = self.model(
            input_ids=tokens[:, :-1],
            attention_mask=mask[:, :-1],
            position_ids=(mask.cumsum(1)[:, :-1] - 1).clamp(min=0),
            logits_to_keep=targets.shape[1],
            use_cache=False,
        ).logits[:, -targets.shape[1] :]
        labels = targets.masked_fill(target_mask == 0, -100).flatten()
        total = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels, reduction="sum")
        return total, int(target_mask.sum())

    @torch.no_grad()
    def generate_replies(self, prompts: Sequence[str]) -> Iterator[str]:
        """Yield complete replies, sampled as in the article. Generation stops early for one that cannot parse."""
        for offset in range(0, len(prompts), BATCH_SIZE):
            tokens, mask = self._pad_left(
                [self._encode_prompt(prompt) for prompt in prompts[offset : offset + BATCH_SIZE]]
            )

            def decode_replies(generated: torch.Tensor, prompt_length: int = tokens.shape[1]) -> list[str]:
                return list(self.tokenizer.batch_decode(generated[:, prompt_length:], skip_special_tokens=True))

            def should_stop(generated: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
                return torch.tensor(
                    [is_unparsable_prefix(text) for text in decode_replies(generated)], device=self.device
                )

            generated = self.model.generate(
                input_ids=tokens,
                attention_mask=mask,
                max_new_tokens=MAX_REPLY_TOKENS,
                do_sample=True,
                temperature=0.55,
                top_p=0.92,
                top_k=30,
                stopping_criteria=[should_stop],
                pad_token_id=self.tokenizer.eos_token_id,
            )
            yield from decode_replies(generated)

    @torch.no_grad()
    def score_prompts(self, prompts: Sequence[str]) -> Iterator[tuple[str, float]]:
        """Yield each prompt with the log-odds of UP against DOWN, from one forward pass and in any order.

        The score is NaN if the reply would more likely than not start with something other than a direction.
        """
        up, down = (self._encode_response(text) for text in DIRECTION_PREFIXES)
        label = up[: _count_common_prefix([up, down])]
        rows = sorted(((self._encode_prompt(prompt), prompt) for prompt in prompts), key=lambda row: len(row[0]))
        # The system prompt is over half of every input, so it is computed once.
        prefix_length = min(
            _count_common_prefix([self._encode_prompt(""), *(row[0] for row in rows)]), len(self._encode_prompt("")) - 1
        )
        system = torch.tensor([self._encode_prompt("")[:prefix_length]], device=self.device)
        cache = self.model(input_ids=system, use_cache=True, logits_to_keep=1).cache
        for _, equal_length_rows in itertools.groupby(
            rows, key=lambda row: len(row[0])
        ):  # equal lengths need no padding
            while batch := list(itertools.islice(equal_length_rows, BATCH_SIZE)):  # noqa: B031
                batch_cache = copy.deepcopy(cache)
                batch_cache.batch_repeat_interleave(len(batch))
                tokens = torch.tensor([row[0][prefix_length:] + label for row in batch], device=self.device)
                logits = self.model(input_ids=tokens, cache=batch_cache, logits_to_keep=len(label) + 1).logits
                log_probabilities = logits[:, -len(label) - 1 :].float().log_softmax(-1)
                up_log_probability, down_log_probability = (
                    log_probabilities[:, -1, up[len(label)]],
                    log_probabilities[:, -1, down[len(label)]],
                )
                direction_log_probability = log_probabilities[:, range(len(label)), label].sum(1) + torch.logaddexp(
                    up_log_probability, down_log_probability
                )
                log_odds = torch.where(
                    direction_log_probability.exp() > 0.5, up_log_probability - down_log_probability, torch.nan
                )
                yield from zip((row[1] for row in batch), log_odds.tolist(), strict=True)
