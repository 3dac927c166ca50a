"""Bars, timeframes and symbol names."""

from trajectory.bars.series import Bars, write_bars

__all__ = ["Bars", "write_bars"]
