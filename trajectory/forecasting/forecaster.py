"""A forecaster: its net and settings, its model file, and prediction in the units of the input series."""

import math

import msgspec
import numpy as np
from scipy.special import stdtrit

from neuronet.engine.device import Device
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.container import read_model, write_model
from neuronet.formats.content import NetContent
from neuronet.layers.forecast import HEAD_WIDTH
from neuronet.layers.periodic import REFERENCE_PERIOD
from neuronet.net import CNet
from trajectory.bars.series import Float64Array
from trajectory.bars.timeframes import TimestampArray
from trajectory.forecasting.models import CreateDescriptions, ForecasterSettings
from trajectory.forecasting.scoring import ForecastBatch, Origins
from trajectory.forecasting.timeline import TIMESTAMP_LIMIT, compute_future_times

KIND = "forecaster"
MIN_HISTORY = 30
MAX_CHUNK_VALUES = 1 << 22  # input values per call of the net
REGIME_NAMES = "down", "flat", "up"
DEGREES_OF_FREEDOM = 5  # of the Student's t distribution that fits the errors on held-out synthetic series


class _ForecasterContent(msgspec.Struct):
    settings: ForecasterSettings
    seed: int
    samples: int
    losses: dict[str, float]
    net: NetContent


def standardise_windows(past: Float64Array) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return (standardised rows of `past`, their means, their standard deviations).

    This runs in float64 because float32 cannot resolve small changes of a large price.
    """
    window_mean, window_std = past.mean(1, keepdims=True), past.std(1, keepdims=True)
    return (past - window_mean) / np.where(window_std > 0, window_std, 1), window_mean, window_std


class Forecaster:
    def __init__(self, settings: ForecasterSettings, seed: int = 0, device: Device | str | None = None) -> None:
        self.settings, self.seed = settings, seed
        self.net = CNet(CreateDescriptions(settings), device, seed)
        self.samples, self.losses = 0, dict[str, float]()  # samples trained on; losses of the last round

    @classmethod
    def load(cls, path: StrPath, device: Device | str | None = None) -> "Forecaster":
        content, arrays = read_model(path, KIND, _ForecasterContent)
        forecaster = cls(content.settings, content.seed, device)
        forecaster.net.restore_state(content.net, arrays)
        forecaster.samples, forecaster.losses = content.samples, content.losses
        return forecaster

    def save(self, path: StrPath) -> None:
        net, arrays = self.net.export_state()
        write_model(path, KIND, _ForecasterContent(self.settings, self.seed, self.samples, self.losses, net), arrays)

    def _build_net_for_period(self, period: int) -> CNet:
        """Return the net; for LightGTS, resized to patches of a multiple of `period`, at least REFERENCE_PERIOD."""
        patch = period * -(-REFERENCE_PERIOD // period)
        if self.settings.arch != "lightgts" or patch == REFERENCE_PERIOD:
            return self.net
        net, weights = CNet(CreateDescriptions(self.settings, patch), self.net.GetOpenCL()), self.net.weights()
        # A longer patch scales tokens up and outputs down by `gain`; the net was trained at one scale only.
        gain = math.sqrt(patch / REFERENCE_PERIOD)
        net.set_weights(weights | {"1": weights["1"] / gain, "4": weights["4"] * gain})
        return net

    def predict(
        self,
        values: Float64Array,
        time: TimestampArray,
        timeframe: int,
        origins: Origins,
        period: int,
        level: float = 0.8,
    ) -> ForecastBatch:
        """Forecast from each of `origins`, using no later bar. A short history is padded with its first bar."""
        if origins.min() + 1 < MIN_HISTORY:
            raise NeuroNetError(f"a forecast needs at least {MIN_HISTORY} bars, not {origins.min() + 1}")
        net = self._build_net_for_period(period)
        chunks = np.array_split(origins, math.ceil(len(origins) * net.runner.input_size / MAX_CHUNK_VALUES))
        outputs = [self._predict_chunk(net, values, time, timeframe, chunk, level) for chunk in chunks]
        mean, low, high, *probabilities = np.concatenate(outputs, axis=1)
        return ForecastBatch(mean, low, high, dict(zip(REGIME_NAMES, probabilities, strict=True)))

    def _predict_chunk(
        self, net: CNet, values: Float64Array, time: TimestampArray, timeframe: int, origins: Origins, level: float
    ) -> Float64Array:
        """Return (mean, low, high and the regime probabilities, origins, NForecast)."""
        horizon = self.settings.NForecast
        rows = np.maximum(origins[:, None] + np.arange(1 - net.runner.input_size, 1), 0)
        (past, window_mean, window_std), times = standardise_windows(values[rows]), None
        if net.runner.second_size:
            future_times = [
                compute_future_times(time[: origin + 1], timeframe, 1 + np.arange(horizon)) for origin in origins
            ]
            times = np.hstack([time[rows], future_times]).clip(0, TIMESTAMP_LIMIT - 1)
        heads = net.predict(past, times).reshape(len(origins), -1, HEAD_WIDTH)[:, :horizon].astype(np.float64)
        mean = window_mean + window_std * heads[..., 0]
        half_width = (
            stdtrit(DEGREES_OF_FREEDOM, (1 + level) / 2)
            * math.sqrt(1 - 2 / DEGREES_OF_FREEDOM)
            * window_std
            * np.exp(heads[..., 1] / 2)
        )
        lower_bound = np.where(values[rows].min(1, keepdims=True) >= 0, 0, -np.inf)  # no negative volume or price
        weights = np.exp(heads[..., 2:] - heads[..., 2:].max(-1, keepdims=True))
        probabilities = np.moveaxis(weights / weights.sum(-1, keepdims=True), -1, 0)
        return np.concatenate([np.maximum([mean, mean - half_width, mean + half_width], lower_bound), probabilities])
