"""The `[seal]` table of a config file. Its keys are these names in capitals, as in the article."""

from typing import Annotated

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class SealSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="upper"):
    # The trade. Rewards are computed for these values, so a trained model fixes them.
    prediction_horizon: Count = 96
    decision_bars: Count = 4
    sl_atr: Positive = 4.0
    tp_atr: Positive = 4.0

    # The entry threshold and the position size.
    min_prob: Annotated[float, Meta(ge=0, lt=100)] = 60.0
    risk_percent: Annotated[float, Meta(gt=0, le=100)] = 1.0
    llm_timeout: Positive = 20.0

    holdout: Annotated[float, Meta(gt=0, le=0.4)] = 0.2

    # The dataset and fine-tuning.
    finetune_samples: Annotated[int, Meta(ge=8, le=10_000_000)] = 2000
    balance_ratio: Positive = 1.0
    min_move_percent: Annotated[float, Meta(ge=0, le=100)] = 0.05
    finetune_epochs: Count = 3
    finetune_batch: Count = 4
    finetune_accumulation: Count = 4
    finetune_rate: Positive = 2e-4
    lora_rank: Annotated[int, Meta(ge=1, le=1024)] = 16
    eval_samples: Count = 100

    # SEAL.
    population: Annotated[int, Meta(ge=1, le=1000)] = 10
    survivors: Count = 3
    generations: Count = 10
    generation_steps: Count = 40
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 128
    hidden: Annotated[int, Meta(ge=1, le=4096)] = 32
    learning_rate: Positive = 1e-3
    gamma: Annotated[float, Meta(ge=0, lt=1)] = 0.95
    mutation: Fraction = 0.1
    max_difficulty: Fraction = 1.0
    adversary: bool = True
    curriculum: bool = True
    evolution: bool = True


# A trained SEAL does not depend on these, so they can differ from its stored values.
MUTABLE_NAMES = (
    *("MIN_PROB", "RISK_PERCENT", "LLM_TIMEOUT", "BALANCE_RATIO", "MIN_MOVE_PERCENT", "LORA_RANK", "EVAL_SAMPLES"),
    *(name for name in SealSettings.__struct_encode_fields__ if name.startswith("FINETUNE_")),
)
