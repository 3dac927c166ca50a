"""An agent's settings, under the original's names where it has them. docs/settings.md says what each does."""

import enum
import math
from typing import Annotated, get_type_hints

from msgspec import Meta

from neuronet.errors import NeuroNetError
from trajectory.features.standard import FEATURE_NAMES, Indicators, compute_warm_up

Count = Annotated[int, Meta(ge=1, le=4096)]
Weight = Annotated[float, Meta(ge=0, le=1000)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Points = Annotated[float, Meta(ge=0, le=1e12)]
NActions = 6


class Mutability(enum.Flag):
    """Where a setting may differ from the value stored in a model. Every field of Settings is marked with one."""

    FIXED = enum.auto()  # nowhere
    ORDER_RULE = enum.auto()  # in a command that trades without training
    STUDY = enum.auto()
    ONLINE = enum.auto()


FIXED, ORDER_RULE, STUDY, ONLINE = Mutability.FIXED, Mutability.ORDER_RULE, Mutability.STUDY, Mutability.ONLINE


class Settings(Indicators):
    """The defaults are LightGTS's; an architecture's DEFAULTS change some. 0 means "chosen for the data and device"."""

    # The model.
    HistoryBars: Annotated[int, Meta(ge=8, le=4096), FIXED] = 120
    NForecast: Annotated[int, Meta(ge=2, le=256), FIXED] = 15
    AccountDescr: Annotated[int, Meta(ge=12, le=13), FIXED] = 13
    NSkills: Annotated[Count, FIXED] = 8
    EmbeddingSize: Annotated[Count, FIXED] = 8
    Segments: Annotated[Count, FIXED] = 12
    LatentCount: Annotated[Count, FIXED] = 64
    LatentLayer: Annotated[int, Meta(ge=-256, le=256), FIXED] = -1
    NExperts: Annotated[Count, FIXED] = 12
    TopK: Annotated[Count, FIXED] = 2
    BatchSize: Annotated[int, Meta(ge=2, lt=1 << 31), FIXED] = 10_000  # the BatchNorms' window length
    ACEEMD: Annotated[bool, FIXED] = False
    Features: Annotated[tuple[str, ...], Meta(max_length=64), FIXED] = ()
    FeatureColumns: Annotated[tuple[str, ...], Meta(max_length=256), FIXED] = ()  # set by Study
    AlphaModel: Annotated[bool, FIXED] = True
    Reward: Annotated[str, FIXED] = ""
    DiscFactor: Annotated[float, Meta(gt=0, le=0.99), FIXED] = 0.9
    MaxTP: Annotated[Points, ORDER_RULE] = 0.0
    MaxSL: Annotated[Points, ORDER_RULE] = 0.0
    Band: Annotated[Fraction, ORDER_RULE] = 0.2
    TrailAfter: Annotated[int, Meta(ge=0, le=1_000_000), ORDER_RULE] = 5

    # Study.
    Samples: Annotated[int, Meta(ge=0, le=10**11), STUDY] = 0
    Batch: Annotated[int, Meta(ge=0, le=1 << 16), STUDY] = 0
    Steps: Annotated[int, Meta(ge=1, le=10**8), STUDY] = 3000
    Horizon: Annotated[int, Meta(ge=0, le=1000), STUDY] = 0  # the alpha model's holding horizon, in bars
    LearningRate: Annotated[Fraction, STUDY] = 1.5e-3
    ForecastWeight: Annotated[Weight, STUDY] = 0.4
    MoveWeight: Annotated[Weight, STUDY] = 0.2
    CostWeight: Annotated[Weight, STUDY] = 0.9
    VetoWeight: Annotated[Weight, STUDY] = 0.1
    DriftWeight: Annotated[Weight, STUDY] = 0.3
    StopsWeight: Annotated[Weight, STUDY] = 0.005
    TeacherWeight: Annotated[Weight, STUDY] = 0.0

    # StudyOnline.
    OnlineRate: Annotated[Fraction, ONLINE] = 1e-3
    ActorUpdate: Annotated[int, Meta(ge=1, le=1000), ONLINE] = 5
    Buffer_Size: Annotated[int, Meta(ge=1000, le=1_000_000), ONLINE] = 31_000
    TDSteps: Annotated[Count, ONLINE] = 24
    TargetUpdate: Annotated[int, Meta(ge=1, le=1_000_000), ONLINE] = 1440
    tau: Annotated[Fraction, ONLINE] = 0.9

    def __post_init__(self) -> None:
        if self.Horizon and not self.AlphaModel:
            raise NeuroNetError("Horizon applies only with AlphaModel = true; without it, DiscFactor sets the horizon")

    @property
    def custom_column_names(self) -> tuple[str, ...]:
        """The names of the input columns after the standard ones. A feature function may return several."""
        return self.FeatureColumns or self.Features

    @property
    def BarDescr(self) -> int:
        return len(FEATURE_NAMES) + len(self.custom_column_names)

    @property
    def warm_up_bars(self) -> int:
        """The number of closed bars that one decision needs."""
        return compute_warm_up(self) + self.HistoryBars

    @property
    def horizon(self) -> int:
        """The future bars that a training sample reads: until the discount is below 1e-4, and at least NForecast."""
        return max(math.ceil(math.log(1e-4) / math.log(self.DiscFactor)), self.NForecast)


SETTING_MUTABILITY: dict[str, Mutability] = {
    name: FIXED if name in Indicators.__struct_fields__ else annotation.__metadata__[-1]
    for name, annotation in get_type_hints(Settings, include_extras=True).items()
    if name in Settings.__struct_fields__
}


def get_setting_names(mutability: Mutability) -> list[str]:
    """Return the names of the settings that are marked with one of the flags in `mutability`."""
    return [name for name, flag in SETTING_MUTABILITY.items() if flag in mutability]
