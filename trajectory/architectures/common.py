"""Layer descriptions and weight initialisation shared by the architectures."""

from typing import Any

import numpy as np

from neuronet import constants as c
from neuronet.description import CLayerDescription
from neuronet.net import CNet
from trajectory.settings import NActions, Settings

Layers = list[CLayerDescription]
CROSS_GAIN = 3


def layer(kind: int, **fields: Any) -> CLayerDescription:
    """Return a layer description whose activation defaults to NONE."""
    fields.setdefault("activation", c.NONE)
    return CLayerDescription(kind, **fields)


def dense(count: int, activation: int = c.NONE) -> CLayerDescription:
    return layer(c.defNeuronBaseOCL, count=count, activation=activation)


def conv(count: int, window: int, out: int, activation: int = c.NONE, layers: int = 1) -> CLayerDescription:
    """Describe a convolution over `count` non-overlapping windows."""
    sizes = {"count": count, "window": window, "step": window, "window_out": out, "layers": layers}
    return layer(c.defNeuronConvOCL, activation=activation, **sizes)


def window_input(s: Settings) -> Layers:
    """Describe the (HistoryBars, BarDescr) input, newest bar first: optional ACEEMD, then normalisation."""
    size = s.HistoryBars * s.BarDescr
    denoise = [layer(c.defNeuronACEEMD, count=s.HistoryBars, window=s.BarDescr)] * s.ACEEMD
    return [dense(size), *denoise, layer(c.defNeuronBatchNormWithNoise, count=size, batch=s.BatchSize)]


def describe_trunk(
    s: Settings, inputs: int, latent: tuple[int, int], key: int = 8, tokens: int = 1, activation: int = c.SoftPlus
) -> Layers:
    """Describe cross-attention from `inputs` values, split into `tokens`, to a `latent` of (tokens, width)."""
    streams = {"windows": [inputs // tokens, latent[1]], "units": [tokens, latent[0]]}
    return [
        dense(inputs),
        layer(c.defNeuronBatchNormOCL, count=inputs, batch=s.BatchSize),
        layer(c.defNeuronCrossDMHAttention, step=4, layers=2, window_out=key, **streams),
        dense(s.LatentCount, c.TANH),
        dense(s.LatentCount, activation),
    ]


def describe_forecast_head(s: Settings, latent: tuple[int, int], bars: int) -> Layers:
    """Describe the map from a `latent` of (tokens, width) to the standardised features of the next `bars` bars."""
    tokens, width = latent
    mix = [layer(c.defNeuronTransposeOCL, count=tokens, window=bars), conv(bars, tokens, s.BarDescr, c.TANH)]
    return [
        dense(tokens * width),
        conv(tokens, width, bars, c.TANH),
        *(mix if bars > 1 else [dense(s.BarDescr, c.TANH)]),
        layer(c.defNeuronBatchNormOCL, count=bars * s.BarDescr),
    ]


def heads(s: Settings, latent: tuple[int, int]) -> dict[str, Layers]:
    """Describe LightGTS's six nets other than the encoder, for a `latent` of (tokens, width)."""
    sampled = [dense(2 * NActions), layer(c.defNeuronVAEOCL, count=NActions), conv(2, 3, 3, c.SIGMOID)]
    return {
        **{
            f"frc{i}": describe_forecast_head(s, latent, bars)
            for i, bars in enumerate((1, s.NForecast // 2, s.NForecast))
        },
        "actor": [*describe_trunk(s, s.AccountDescr, latent), *sampled],
        "director": [*describe_trunk(s, NActions, latent, activation=c.TANH), dense(1, c.SIGMOID)],
        "critic": [*describe_trunk(s, NActions, latent), dense(1)],
    }


def describe_mamba_blocks(steps: int, width: int, state_size: int, head_count: int, block_count: int) -> Layers:
    """Describe Mamba4Cast's blocks on (steps, width). As in its authors' code, there are no residual connections."""
    shape = {"count": steps, "window": width}
    kinds: tuple[tuple[int, dict[str, int]], ...] = (
        (c.defNeuronLayerNorm, {}),
        (c.defNeuronMamba2, {"window_out": state_size, "step": head_count}),
        (c.defNeuronLayerNorm, {}),
        (c.defNeuronInception, {"window_out": width}),
    )
    return [layer(kind, **shape, **fields) for kind, fields in kinds * block_count]


def open_to_latent(net: CNet, constant: float) -> None:
    """Initialise a trunk so that the latent z affects its output from the first step.

    With default weights the cross-attention attenuates z about 1000-fold, and normalising a small token retains little
    more than the sign of its lots. So the projections of z are scaled up and made invariant to SoftPlus's common
    offset, the other branches start at 0, and `constant` in each masked input gives the lots a reference scale.
    """
    weights = net.weights()
    is_masked = weights["1.gamma"] == 0
    weights["1.beta"][is_masked] = np.resize([1, -1], is_masked.sum()) * constant
    for path, array in weights.items():
        *owners, part = path.split(".")
        if "cross" in owners and part in ("kv_proj", "value", "scale1", "scale2"):
            if part != "kv_proj":
                array[:, :-1] -= array[:, :-1].mean(axis=1, keepdims=True)
                array[:, -1] = 0
            array[:, :-1] *= CROSS_GAIN
        elif part in ("scale2", "ff2"):
            array[:] = 0
    net.set_weights(weights)
