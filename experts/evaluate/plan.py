"""The settings of a walk-forward evaluation."""

from typing import Annotated

import msgspec

from experts.report.significance import MAX_VARIANTS
from neuronet.errors import NeuroNetError
from trajectory.architectures import ARCHITECTURES

PlanCount = Annotated[int, msgspec.Meta(ge=1, le=100)]
OpenFraction = Annotated[float, msgspec.Meta(gt=0, lt=1)]


class Plan(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[evaluate]` table, as docs/evaluate.md describes it."""

    arch: str | Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ARCHITECTURES[0]
    folds: PlanCount | None = None  # None: the command's default, or as many as `retrain_every` gives
    seeds: PlanCount | None = None  # None: the command's default
    seed: Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)] = 0
    online: bool = False
    variants: Annotated[int, msgspec.Meta(ge=1)] = 1
    train_share: OpenFraction = 0.5
    online_share: OpenFraction = 0.2
    rolling: bool = False
    retrain_every: int | str | None = None

    @property
    def architectures(self) -> tuple[str, ...]:
        return (self.arch,) if isinstance(self.arch, str) else tuple(dict.fromkeys(self.arch))

    def fill_defaults(self, fold_count: int, seed_count: int) -> "Plan":
        """Return the plan with `seeds` set, and `folds` too unless `retrain_every` replaces it."""
        if self.folds is not None and self.retrain_every is not None:
            raise NeuroNetError("folds and retrain_every both set the test periods: give only one")
        folds = self.folds or (fold_count if self.retrain_every is None else None)
        return msgspec.structs.replace(self, folds=folds, seeds=self.seeds or seed_count)

    def count_variants(self, candidate_count: int) -> int:
        """Return the number of variants that the user declares for a run that compares `candidate_count`."""
        if (count := self.variants * candidate_count) > MAX_VARIANTS:
            raise NeuroNetError(f"the verdict can be corrected for at most {MAX_VARIANTS} variants, got {count}")
        return count
