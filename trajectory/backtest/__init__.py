"""The back-test loop and its simulated broker."""

from trajectory.backtest.loop import backtest, position_policy
from trajectory.backtest.simulator import Simulator

__all__ = ["Simulator", "backtest", "position_policy"]
