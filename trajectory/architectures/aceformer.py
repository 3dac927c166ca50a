"""ACEFormer: probabilistic attention between learned series, each halved three times by convolution and pooling."""

from typing import Any

from neuronet import constants as c
from neuronet.net import CNet
from trajectory.architectures import Descriptions
from trajectory.architectures.common import (
    Layers,
    conv,
    dense,
    describe_trunk,
    layer,
    open_to_latent,
    window_input,
)
from trajectory.settings import NActions, Settings

DEFAULTS: dict[str, Any] = {
    "AccountDescr": 12,
    "NSkills": 32,
    "LatentCount": 256,
    "LatentLayer": -6,  # the original's layer 16, indexed from the end so that ACEEMD does not shift it
    "TrailAfter": 0,
    "Steps": 2500,
    "LearningRate": 4e-4,  # the wide layers of the Actor and its evaluators saturate at LightGTS's rate
    "OnlineRate": 2e-4,
    "ForecastWeight": 3.0,  # a latent of 480 values overfits unless the forecast loss constrains it
    "TeacherWeight": 0.1,
}
LEARNING_RATE_FACTORS = {"encoder": 4, "latent": 20}
HEADS, KEY_SIZE = 4, 32
FILTERS = 5, 3, 3


def CreateDescriptions(settings: Settings) -> Descriptions:
    skills, width = settings.NSkills, settings.HistoryBars
    encoder: Layers = window_input(settings)
    scaler_index = len(encoder) - 1
    encoder += [conv(width, settings.BarDescr, skills), layer(c.defNeuronTransposeOCL, count=width, window=skills)]
    for filters in FILTERS:
        attention = {
            "count": skills,
            "window": width,
            "step": HEADS,
            "window_out": KEY_SIZE,
            "batch": settings.BatchSize,
        }
        width = (width + 1) // 2
        encoder += [
            layer(c.defNeuronMHProbAttention, **attention),
            conv(width, 2, filters, layers=skills),
            layer(c.defNeuronProofOCL, count=skills * width, window=filters, step=filters),
            layer(c.defNeuronBatchNormOCL, count=skills * width, batch=settings.BatchSize),
        ]
    encoder += [
        layer(c.defNeuronDMHAttention, count=skills, window=width, step=HEADS, layers=2, window_out=KEY_SIZE),
        *describe_forecast_layers(settings, (skills, width), scaler_index),
    ]
    return {"encoder": encoder, **describe_decision_nets(settings, (skills, width))}


def describe_forecast_layers(settings: Settings, latent: tuple[int, int], scaler_index: int) -> Layers:
    """Describe the map from a `latent` of (series, width) to NForecast bars in the units of layer `scaler_index`."""
    (series_count, width), horizon = latent, settings.NForecast
    return [
        conv(1, width, 4 * horizon, c.SoftPlus, series_count),
        conv(1, 4 * horizon, horizon, c.TANH, series_count),
        layer(c.defNeuronTransposeOCL, count=series_count, window=horizon),
        conv(horizon, series_count, settings.BarDescr, c.TANH),
        layer(c.defNeuronRevInDenormOCL, count=horizon * settings.BarDescr, layers=scaler_index),
    ]


def describe_decision_nets(settings: Settings, latent: tuple[int, int]) -> Descriptions:
    return {
        "actor": [*describe_trunk(settings, settings.AccountDescr, latent, KEY_SIZE), dense(NActions, c.SIGMOID)],
        "director": [*describe_trunk(settings, NActions, latent, KEY_SIZE, tokens=2), dense(1, c.SIGMOID)],
        "critic": [*describe_trunk(settings, NActions, latent, KEY_SIZE, tokens=2), dense(1)],
    }


def initialize_weights(name: str, net: CNet) -> None:
    """Initialise the Actor's wide cross-attention in the same way as the Director's and the Critic's."""
    if name == "actor":
        open_to_latent(net, 1)
