"""An agent's per-bar decisions and forecasts as DataFrames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from neuronet.engine.memory import Float32Array
from trajectory.backtest.loop import BacktestResult
from trajectory.bars.series import Bars
from trajectory.bars.timeframes import TimestampArray, build_time_index
from trajectory.orders.rule import Reason

if TYPE_CHECKING:
    import pandas as pd

ACTION_NAMES = "buy_lots", "buy_tp", "buy_sl", "sell_lots", "sell_tp", "sell_sl"


def build_decision_frame(bars: Bars, result: BacktestResult) -> "pd.DataFrame":
    """Return one row for each decision, indexed by the closed bar that it follows."""
    import pandas as pd

    frame = pd.DataFrame(result.actions, build_time_index(bars.time[result.start - 1 : -1]), list(ACTION_NAMES))
    reason_names = [reason.name.lower().replace("_", " ") for reason in Reason]
    return frame.assign(
        signal=frame["buy_lots"] - frame["sell_lots"],
        position=result.lots,
        reason=pd.Categorical.from_codes(result.reasons.astype(int), pd.Index(reason_names)),
    )


def build_forecast_frame(
    times: TimestampArray, forecasts: Float32Array, feature_names: Sequence[str]
) -> "pd.DataFrame":
    """Return (rows, steps, features) `forecasts` with the columns (feature, bars ahead)."""
    import pandas as pd

    steps = range(1, forecasts.shape[1] + 1)
    columns = pd.MultiIndex.from_product([list(feature_names), steps], names=["feature", "bars_ahead"])
    return pd.DataFrame(forecasts.transpose(0, 2, 1).reshape(len(times), -1), build_time_index(times), columns)
