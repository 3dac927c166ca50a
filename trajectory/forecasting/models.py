"""Settings and layer descriptions of the two forecasters. Both output five heads for each future bar."""

from typing import Annotated, Any, Literal

import msgspec

from neuronet import constants as c
from neuronet.description import CLayerDescription
from neuronet.errors import NeuroNetError
from neuronet.layers.forecast import HEAD_WIDTH, TOKEN_WIDTH
from neuronet.layers.periodic import REFERENCE_PERIOD
from trajectory.architectures.common import describe_mamba_blocks, layer
from trajectory.bars.timeframes import DAY, HOUR, MINUTE, MONTH, WEEK
from trajectory.config import apply_overrides

TOKEN_WINDOW_LENGTH = 20_000
SmallCount = Annotated[int, msgspec.Meta(ge=1, le=64)]


class ForecasterSettings(msgspec.Struct, forbid_unknown_fields=True):
    arch: Literal["mamba4cast", "lightgts"] = "mamba4cast"
    HistoryBars: Annotated[int, msgspec.Meta(ge=32, le=1024)] = 168
    NForecast: Annotated[int, msgspec.Meta(ge=1, le=256)] = 24
    EmbeddingSize: Annotated[int, msgspec.Meta(ge=4, le=1024)] = 32
    Layers: SmallCount = 2
    Heads: SmallCount = 4
    StateSize: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
    MarketShare: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.4
    Samples: Annotated[int, msgspec.Meta(ge=1, le=10**10)] = 256_000
    Batch: Annotated[int, msgspec.Meta(ge=1, le=65_536)] = 32
    LearningRate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 3e-3


TRAINING_SETTINGS = "MarketShare", "Samples", "Batch", "LearningRate"  # may change when a run is resumed
DEFAULTS: dict[str, dict[str, Any]] = {
    "lightgts": {"HistoryBars": 336, "NForecast": 96, "EmbeddingSize": 64, "Layers": 1, "Batch": 64}
}
# LightGTS assumes that a patch holds whole cycles, so it trains on timeframes where 48 bars are whole days.
TRAINING_TIMEFRAMES = {
    "mamba4cast": (MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, HOUR, HOUR, 4 * HOUR, DAY, DAY, WEEK, MONTH),
    "lightgts": tuple(days * DAY // REFERENCE_PERIOD for days in (1, 2, 2, 3, 3, 4, 8, 10)),
}


def build_forecaster_settings(values: dict[str, Any]) -> ForecasterSettings:
    """Return the defaults of the architecture `values["arch"]` with `values` applied."""
    settings = apply_overrides(ForecasterSettings(), DEFAULTS.get(str(values.get("arch")), {}) | values)
    if settings.arch == "lightgts" and settings.StateSize != ForecasterSettings().StateSize:
        raise NeuroNetError("StateSize applies only to arch mamba4cast, not to lightgts")
    return settings


def _describe_mamba4cast(settings: ForecasterSettings) -> list[CLayerDescription]:
    steps, width = settings.HistoryBars + settings.NForecast, settings.EmbeddingSize
    return [
        layer(c.defNeuronBaseOCL, count=settings.HistoryBars),
        layer(c.defNeuronMinMaxScale, count=settings.HistoryBars),
        layer(c.defNeuronCalendarTokens, count=steps, window=settings.HistoryBars),
        layer(c.defNeuronInception, count=steps, window=TOKEN_WIDTH, window_out=width, activation=c.GELU),
        *describe_mamba_blocks(steps, width, settings.StateSize, settings.Heads, settings.Layers),
        layer(c.defNeuronForecastHeads, count=steps, window=width, window_out=settings.NForecast),
        layer(c.defNeuronMinMaxDenorm, count=settings.NForecast, layers=1),
    ]


def _describe_lightgts(settings: ForecasterSettings, patch: int) -> list[CLayerDescription]:
    past, future = (-(-bars // REFERENCE_PERIOD) for bars in (settings.HistoryBars, settings.NForecast))
    width = settings.EmbeddingSize
    stack = {"window": width, "step": settings.Heads, "layers": settings.Layers, "batch": TOKEN_WINDOW_LENGTH}
    return [
        layer(c.defNeuronBaseOCL, count=past * patch),
        layer(c.defNeuronFlexProjection, count=past, window=patch, window_out=width),
        layer(c.defNeuronPeriodicEncoder, count=past, **stack),
        layer(c.defNeuronPeriodicDecoder, count=past + 1, window_out=future, **stack),
        layer(c.defNeuronFlexResize, count=future, window=width, window_out=patch, layers=HEAD_WIDTH),
        layer(c.defNeuronForecastHeads, count=future * patch, window=HEAD_WIDTH, window_out=future * patch),
    ]


def CreateDescriptions(settings: ForecasterSettings, patch: int = REFERENCE_PERIOD) -> list[CLayerDescription]:
    """Describe the layers. LightGTS's weights fit any `patch` length; its history and horizon are whole patches."""
    return _describe_mamba4cast(settings) if settings.arch == "mamba4cast" else _describe_lightgts(settings, patch)
