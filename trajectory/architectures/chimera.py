"""The Mamba4Cast article's model: padded multi-window convolutions alternate with Chimera state space layers."""

from typing import Any

from neuronet import constants as c
from neuronet.description import CLayerDescription
from neuronet.errors import NeuroNetError
from trajectory.architectures import Descriptions, aceformer
from trajectory.architectures.common import Layers, layer, window_input
from trajectory.bars.timeframes import DAY, HOUR
from trajectory.settings import Settings

ARTICLE_SIZES = {"HistoryBars": 120, "EmbeddingSize": 32, "NSkills": 5, "LatentCount": 256}
DEFAULTS: dict[str, Any] = aceformer.DEFAULTS | {"HistoryBars": 24, "EmbeddingSize": 6, "NSkills": 2, "LatentCount": 64}
LEARNING_RATE_FACTORS = aceformer.LEARNING_RATE_FACTORS
initialize_weights = aceformer.initialize_weights
WINDOWS, STRIDE = [3, 5, 7], 3
HISTORY_MULTIPLE = 12  # the length is halved twice, and divided by STRIDE after the first time


def CreateDescriptions(settings: Settings) -> Descriptions:
    """Describe the nets. NSkills is the number of filters of each convolution window."""
    length, filter_count = settings.HistoryBars, settings.NSkills
    if length % HISTORY_MULTIPLE:
        raise NeuroNetError(f"HistoryBars must be a multiple of {HISTORY_MULTIPLE} for chimera, got {length}")

    def describe_convolution(row_count: int, position_count: int) -> CLayerDescription:
        sizes = {"count": position_count, "layers": row_count, "step": STRIDE, "window_out": filter_count}
        return layer(c.defNeuronMultiWindowsConvWPadOCL, windows=WINDOWS, activation=c.SoftPlus, **sizes)

    embedding_positions = -(-settings.EmbeddingSize // STRIDE)
    channels = embedding_positions * len(WINDOWS) * filter_count
    normalization = {"count": channels * length, "batch": settings.BatchSize}  # the size never changes from here on
    embedding = {"window": settings.BarDescr, "window_out": settings.EmbeddingSize, "batch": settings.BatchSize}
    encoder: Layers = window_input(settings)
    scaler_index = len(encoder) - 1
    encoder += [
        layer(c.defMamba4CastEmbeding, count=length, windows=[HOUR, DAY], **embedding),
        describe_convolution(length, embedding_positions),
        layer(c.defNeuronBatchNormOCL, **normalization),
        layer(c.defNeuronTransposeOCL, count=length, window=channels),
    ]
    for _ in range(2):
        for _ in range(2):
            encoder += [
                describe_convolution(channels, length // STRIDE),
                layer(c.defNeuronProofOCL, count=channels * length, window=filter_count, step=filter_count),
            ]
        encoder += [
            layer(c.defNeuronBatchNormOCL, **normalization),
            layer(c.defNeuronChimera, windows=[length, length // 2], units=[channels, 2 * channels]),
            layer(c.defNeuronBatchNormOCL, **normalization),
        ]
        channels, length = 2 * channels, length // 2
    encoder += aceformer.describe_forecast_layers(settings, (channels, length), scaler_index)
    return {"encoder": encoder, **aceformer.describe_decision_nets(settings, (channels, length))}
