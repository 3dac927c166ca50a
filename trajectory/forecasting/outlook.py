"""The forecast after the last bar, with the model's accuracy on the earlier bars."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from neuronet.errors import NeuroNetError
from trajectory.agent.model import Agent
from trajectory.bars.series import PRICE_COLUMNS, Bars, Float64Array, TimeOrIndex
from trajectory.bars.timeframes import TimestampArray, build_time_index
from trajectory.features.standard import RSI
from trajectory.forecasting import agents
from trajectory.forecasting.calibration import calibrate_intervals, sample_calibration_origins
from trajectory.forecasting.forecaster import MIN_HISTORY, Forecaster
from trajectory.forecasting.scoring import ForecastScore, score_forecasts, select_scored_origins
from trajectory.forecasting.timeline import compute_future_times, infer_period
from trajectory.reader import BarSource, convert_bars

if TYPE_CHECKING:
    import pandas as pd

MAX_PERIOD = 10_080  # a week of M1 bars
STANDARD_COLUMNS = *PRICE_COLUMNS, "tick_volume"


@dataclass(frozen=True)
class ForecastResult:
    column: str
    level: float
    period: int
    history: Float64Array  # the column's value at each input bar
    time: TimestampArray  # open times of the future bars; `mean`, `low` and `high` have the same length
    mean: Float64Array
    low: Float64Array
    high: Float64Array
    others: dict[str, Float64Array]  # an agent's other columns, or a forecaster's regime probabilities
    score: ForecastScore | None  # None if there are no out-of-sample bars to score on

    @property
    def output_columns(self) -> dict[str, Float64Array]:
        return {"forecast": self.mean, "lower": self.low, "upper": self.high} | self.others

    def to_frame(self) -> "pd.DataFrame":
        """Return `output_columns`, indexed by the open times of the future bars."""
        import pandas as pd

        return pd.DataFrame(self.output_columns, index=build_time_index(self.time))


def get_required_columns(model: Forecaster | Agent, column: str) -> list[str]:
    """Return the columns that a bar file must have, beyond the standard ones, to forecast `column`."""
    return model.metadata.required_columns if isinstance(model, Agent) else [column] * (column not in STANDARD_COLUMNS)


def _get_column_values(model: Forecaster | Agent, bars: Bars, column: str) -> Float64Array:
    names = agents.get_feature_names(model) if isinstance(model, Agent) else list(bars.extra)
    if column not in (*STANDARD_COLUMNS, *names):
        raise NeuroNetError(f"unknown column {column!r}; choose from {', '.join((*STANDARD_COLUMNS, *names))}")
    if column in STANDARD_COLUMNS:
        values = getattr(bars, column)
    elif isinstance(model, Agent):
        values = model.compute_features(bars)[:, RSI + names.index(column)]
    else:
        values = bars.extra[column]
    if not np.any(values):
        raise NeuroNetError(f"{column} is 0 on every bar, so there is nothing to forecast")
    return np.asarray(values, np.float64)


def outlook(
    model: Forecaster | Agent,
    bars: BarSource,
    column: str = "close",
    horizon: int | None = None,
    level: float = 0.8,
    period: int | None = None,
    start: TimeOrIndex = 0,
) -> ForecastResult:
    """Forecast `column` for `horizon` bars and score the model on the bars from `start`, an index or a date, on.

    `level` is the interval's coverage, and `period` the length of the series' cycle in bars. An agent is scored only on
    bars after its training period.
    """
    bars = convert_bars(bars, get_required_columns(model, column))
    max_horizon = model.settings.NForecast
    horizon = max_horizon if horizon is None else horizon
    period = infer_period(bars.time, bars.timeframe) if period is None else period
    if not 1 <= horizon <= max_horizon:
        raise NeuroNetError(f"horizon must be 1 to {max_horizon} bars for this model, got {horizon}")
    if not 0 < level < 1:
        raise NeuroNetError(f"level must be between 0% and 100%, got {100 * level:g}%")
    if not 1 <= period <= MAX_PERIOD:
        raise NeuroNetError(f"period must be 1 to {MAX_PERIOD:,} bars, got {period}")
    values = _get_column_values(model, bars, column)
    if isinstance(model, Agent):
        first_origin, min_origin = model.warm_up_bars - 1, agents.get_first_origin(model, horizon)
        if len(bars) <= min_origin:
            raise NeuroNetError(f"an agent's forecast needs {min_origin + 1} bars, got {len(bars)}")
        training_end = bars.index(max((last + 1 for _, last in model.metadata.trained_periods), default=0))
        min_origin = max(min_origin, training_end - 1)
    else:
        first_origin = min_origin = max(MIN_HISTORY, min(model.settings.HistoryBars, len(bars) // 2)) - 1
    scored_origins = select_scored_origins(max(min_origin, bars.resolve_index(start) - 1, period), len(bars), horizon)
    origins = np.append(scored_origins, len(bars) - 1)
    calibration_origins = sample_calibration_origins(first_origin, len(bars), horizon)
    all_origins = np.union1d(origins, calibration_origins)
    if isinstance(model, Agent):
        all_forecasts = agents.compute_agent_forecasts(model, bars, column, values, all_origins)
    else:
        all_forecasts = model.predict(values, bars.time, bars.timeframe, all_origins, period, level)
    forecasts, calibration_forecasts = (
        all_forecasts.select_rows(all_origins.searchsorted(subset), horizon)
        for subset in (origins, calibration_origins)
    )
    forecasts = calibrate_intervals(values, origins, forecasts, calibration_origins, calibration_forecasts, level)
    mean, low, high = forecasts.mean, forecasts.low, forecasts.high
    time = compute_future_times(bars.time, bars.timeframe, 1 + np.arange(horizon))
    others = {name: array[-1] for name, array in forecasts.others.items()}
    score = None
    if len(scored_origins):
        score = score_forecasts(values, scored_origins, mean[:-1], low[:-1], high[:-1], period)
    return ForecastResult(column, level, period, values, time, mean[-1], low[-1], high[-1], others, score)
