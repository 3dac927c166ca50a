"""Mamba4Cast: the time embedding, then causal convolutions and selective state-space blocks, oldest bar first."""

from typing import Any

from neuronet import constants as c
from neuronet.errors import NeuroNetError
from trajectory.architectures import Descriptions
from trajectory.architectures.common import conv, describe_mamba_blocks, heads, layer, window_input
from trajectory.bars.timeframes import DAY, HOUR
from trajectory.settings import Settings

DEFAULTS: dict[str, Any] = {"EmbeddingSize": 16}
STATE_SIZE, HEADS, BLOCKS = 8, 4, 1


def CreateDescriptions(settings: Settings) -> Descriptions:
    """Describe the nets. The latent is the newest NSkills steps, each a function of all earlier bars."""
    bars, width, tokens = settings.HistoryBars, settings.EmbeddingSize, settings.NSkills
    if width % 4 or width < 8 or tokens > bars:
        raise NeuroNetError("EmbeddingSize must be a multiple of 4 from 8 on, and NSkills at most HistoryBars")
    sequence = {"count": bars, "window": width}
    embedding = {
        "window": 2 * settings.BarDescr,
        "window_out": width,
        "windows": [HOUR, DAY],
        "batch": settings.BatchSize,
    }
    encoder = [
        *window_input(settings),
        layer(c.defNeuronConcatDiff, count=bars, layers=settings.BarDescr, step=1),
        layer(c.defMamba4CastEmbeding, count=bars, **embedding),
        layer(c.defNeuronReverse, **sequence),
        layer(c.defNeuronInception, window_out=width, activation=c.GELU, **sequence),
        *describe_mamba_blocks(bars, width, STATE_SIZE, HEADS, BLOCKS),
        layer(c.defNeuronReverse, **sequence),
        conv(tokens, width, width),
    ]
    return {"encoder": encoder, **heads(settings, (tokens, width))}
