"""Convert an agent's feature forecasts to bars."""

import numpy as np

from trajectory.agent.model import Agent
from trajectory.bars.series import Bars, Float64Array
from trajectory.features.standard import BODY, FEATURE_NAMES, HIGH, LOW, RSI, VOLUME
from trajectory.forecasting.scoring import ForecastBatch, Origins

MIN_ERROR_COUNT = 20  # non-overlapping earlier forecasts, because an agent has no interval of its own


def get_feature_names(agent: Agent) -> list[str]:
    """Return the names of the features that are forecast without conversion: those from index `RSI` on."""
    return [*FEATURE_NAMES[RSI:], *agent.settings.custom_column_names]


def get_first_origin(agent: Agent, horizon: int) -> int:
    return agent.warm_up_bars - 1 + (MIN_ERROR_COUNT + 1) * horizon


def convert_features_to_bars(agent: Agent, features: Float64Array, last_close: Float64Array) -> dict[str, Float64Array]:
    """Convert (origins, horizon, features) to columns of (origins, horizon). Each open is the previous close."""
    close = last_close[:, None] + features[..., BODY].cumsum(1)
    open_price = close - features[..., BODY]
    return {
        "open": open_price,
        "high": np.maximum.reduce([open_price + features[..., HIGH], open_price, close]),
        "low": np.minimum.reduce([open_price + features[..., LOW], open_price, close]),
        "close": close,
        "tick_volume": np.maximum(1000 * features[..., VOLUME], 0),
    } | {name: features[..., RSI + i] for i, name in enumerate(get_feature_names(agent))}


def compute_agent_forecasts(
    agent: Agent, bars: Bars, column: str, values: Float64Array, origins: Origins
) -> ForecastBatch:
    """Forecast `column`, whose actual values are `values`.

    The bounds are uncalibrated: they lie one mean absolute change of the last HistoryBars bars from the forecast.
    """
    columns = convert_features_to_bars(agent, agent.forecast(bars, origins).astype(np.float64), bars.close[origins])
    mean = columns.pop(column)
    history = values[origins[:, None] - np.arange(agent.settings.HistoryBars)]
    half_width = np.abs(np.diff(history)).mean(1, keepdims=True)
    return ForecastBatch(mean, mean - half_width, mean + half_width, columns)
