"""LightGTS: patches as long as each series' main period, complex attention, and a sparse mixture of experts."""

from typing import Any

from neuronet import constants as c
from neuronet.errors import NeuroNetError
from trajectory.architectures import Descriptions
from trajectory.architectures.common import heads, layer, window_input
from trajectory.bars.timeframes import DAY, HOUR
from trajectory.settings import Settings

DEFAULTS: dict[str, Any] = {}


def CreateDescriptions(settings: Settings) -> Descriptions:
    bars, skills, width, segments = settings.HistoryBars, settings.NSkills, settings.EmbeddingSize, settings.Segments
    if width % 2 or segments > bars or skills < 5:
        raise NeuroNetError("EmbeddingSize must be even, Segments at most HistoryBars, and NSkills at least 5")
    pairs = width // 2 * skills
    encoder = [
        *window_input(settings),
        layer(c.defNeuronConcatDiff, count=bars, layers=settings.BarDescr, step=1),
        layer(
            c.defMamba4CastEmbeding,
            count=bars,
            window=2 * settings.BarDescr,
            window_out=skills,
            windows=[HOUR, DAY],
            batch=settings.BatchSize,
        ),
        layer(c.defNeuronTransposeOCL, count=bars, window=skills),
        layer(c.defNeuronAdaptConv, count=segments, window=2 * bars // segments, variables=skills, window_out=width),
        layer(c.defNeuronRoPE, count=segments, window=width, variables=skills),
        layer(c.defNeuronTransposeRCDOCL, count=skills, window=segments, step=width),
        layer(
            c.defNeuronComplexMLMHAttentionOCL, count=segments, window=pairs, window_out=pairs // 4, layers=3, step=4
        ),
        layer(
            c.defNeuronTimeMoEAttention,
            windows=[width, width, 8, settings.TopK],
            units=[skills, skills * segments, settings.NExperts],
            window_out=width,
            layers=3,
            step=4,
        ),
    ]
    return {"encoder": encoder, **heads(settings, (skills, width))}
