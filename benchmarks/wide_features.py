"""One informative feature among 20 useless ones, beside LightGBM: `python -m benchmarks.wide_features BARS_DIRECTORY`.

The informative one is a deliberate look-ahead, GBPUSD's next return, used as a strong signal on real EURUSD bars.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

from experts.Study import study
from trajectory.backtest import backtest, position_policy
from trajectory.reader import read_bars

LENGTHS = 2, 4, 8, 16, 32, 64, 96, 128, 192, 256
MIN_PREDICTED_MOVE = 2e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars_directory", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    bars, other = (read_bars(args.bars_directory / f"{name}_M15_2025-2026.csv.xz") for name in ("EURUSD", "GBPUSD"))
    close = pd.Series(bars.close, bars.time)
    columns = {"next_return": pd.Series(other.close, other.time).pct_change().shift(-1).reindex(bars.time)}
    for length in LENGTHS:
        columns[f"return{length}"] = close.pct_change(length)
        columns[f"deviation{length}"] = close.pct_change().rolling(length).std()
    features, split = pd.DataFrame(columns).fillna(0), bars.resolve_index("2025-11-01")
    bars = dataclasses.replace(bars, extra={name: features[name].to_numpy() for name in columns})
    next_moves = (bars.close - bars.open)[1:split]
    predictions = np.asarray(LGBMRegressor(verbose=-1).fit(features[: split - 1], next_moves).predict(features))
    boosting_policy = position_policy(np.sign(predictions) * (np.abs(predictions) > MIN_PREDICTED_MOVE))
    for seed in args.seeds:
        agent = study(bars[:split], settings={"Features": list(columns)}, seed=seed, quiet=True)
        conditions = agent.metadata.terms, agent.metadata.rule
        profit, boosting_profit = (
            backtest(bars, split, policy, *conditions).net_profit
            for policy in (agent.create_policy(bars), boosting_policy)
        )
        print(f"seed {seed}: agent {profit:,.0f}, LightGBM {boosting_profit:,.0f}, {profit / boosting_profit:.0%}")


if __name__ == "__main__":
    main()
