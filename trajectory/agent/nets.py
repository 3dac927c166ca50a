"""An agent's nets and their connections."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from neuronet import constants as c
from neuronet.engine.device import Device
from neuronet.engine.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.basic import CVAE, CNeuronBatchNormOCL
from neuronet.net import CNet
from trajectory.agent.alpha import POSITION_COLUMNS
from trajectory.architectures import build_descriptions, initialize_architecture_weights
from trajectory.architectures.common import Layers, dense, layer, open_to_latent
from trajectory.settings import NActions, Settings

EVALUATORS = "director", "critic", "twin"
LATENT_WINDOW_LENGTH = 512
KL_WEIGHT = 0.001


class AgentNets(dict[str, CNet]):
    """The architecture's nets by name, and "latent", the BatchNorm that normalizes z."""

    def __init__(self, nets: Mapping[str, CNet], settings: Settings) -> None:
        super().__init__(nets)
        self.settings = settings
        if missing := {"encoder", "latent", "actor", "director", "critic"} - set(nets):
            raise NeuroNetError(f"the net {min(missing)!r} is missing")
        encoder = self["encoder"]
        self.device, self.heads = encoder.GetOpenCL(), sorted(name for name in nets if name.startswith("frc"))
        self.latent_size = z = encoder.Layer(settings.LatentLayer).Neurons()
        forecast_size = settings.NForecast * settings.BarDescr
        time_count = settings.HistoryBars if encoder.runner.second_size else 0
        self._validate_shapes(
            "encoder", settings.HistoryBars * settings.BarDescr, time_count, None if self.heads else forecast_size
        )
        self._validate_shapes("latent", z, 0, z)
        self._validate_shapes("actor", settings.AccountDescr, z, NActions)
        for name in set(EVALUATORS) & set(nets):
            self._validate_shapes(name, NActions, z, 1)
        for name in self.heads:
            self._validate_shapes(name, z, 0, forecast_size if name == self.heads[-1] else None)
            if self[name].Layer(-1).Neurons() > forecast_size:
                raise NeuroNetError(f"{name} has more than NForecast * BarDescr = {forecast_size} outputs")

    def _validate_shapes(self, name: str, inputs: int, second: int, outputs: int | None) -> None:
        net = self[name]
        actual_sizes = net.runner.input_size, net.runner.second_size, net.Layer(-1).Neurons()
        for part, actual, expected in zip(
            ("input", "second input", "output"), actual_sizes, (inputs, second, outputs), strict=True
        ):
            if expected not in (None, actual):
                raise NeuroNetError(f"the {name}'s {part} has {actual} values, expected {expected}")

    @classmethod
    def from_architecture(cls, arch: str, settings: Settings, device: Device, seed: int) -> Self:
        descriptions = build_descriptions(arch, settings)
        nets = {name: create_net(arch, name, layers, device, seed) for name, layers in descriptions.items()}
        if "encoder" in nets:
            z = nets["encoder"].Layer(settings.LatentLayer).Neurons()
            normalization = [dense(z), layer(c.defNeuronBatchNormOCL, count=z, batch=LATENT_WINDOW_LENGTH)]
            nets["latent"] = create_net(arch, "latent", normalization, device, seed)
        return cls(nets, settings)

    def encode_window(self, window: Tensor, time_count: Tensor, train: bool) -> Tensor:
        """Return the normalized latent z of `window`."""
        raw = self["encoder"].record_forward(window, time_count, train, last=self.settings.LatentLayer)[-1]
        return self["latent"].record_forward(raw, train=train)[-1]

    def encode_and_forecast(self, window: Tensor, time_count: Tensor, train: bool) -> tuple[Tensor, list[Tensor]]:
        """Return z and each head's standardized forecast, or without heads the encoder's unscaled output."""
        outputs = self["encoder"].record_forward(window, time_count, train)
        raw = outputs[self.settings.LatentLayer]
        forecasts = [self[name].record_forward(raw, train=train)[-1] for name in self.heads] or outputs[-1:]
        return self["latent"].record_forward(raw, train=train)[-1], forecasts


def create_net(arch: str, name: str, layers: Layers, device: Device, seed: int) -> CNet:
    """Return a net whose initial weights depend on `seed` and `name`.

    Initially the Actor reads only its position and the evaluators only the net lots. The other inputs are noise at
    that stage, and masking them makes training several times faster.
    """
    try:
        net = CNet(layers, device, int(np.random.SeedSequence([seed, *name.encode()]).generate_state(1)[0]))
    except NeuroNetError as error:
        raise NeuroNetError(f"{name}: {error}") from None
    if name in ("actor", *EVALUATORS) and isinstance(net.Layer(1), CNeuronBatchNormOCL):
        gamma = np.zeros(net.runner.input_size)
        gamma[POSITION_COLUMNS if name == "actor" else 0] = 1
        net.set_weights({"1.gamma": gamma})
        if name in EVALUATORS:
            open_to_latent(net, 2)
    for index in range(len(layers)):
        if isinstance(sampler := net.Layer(index), CVAE):
            sampler.SetKLDMult(KL_WEIGHT)
    initialize_architecture_weights(arch, name, net)
    return net
