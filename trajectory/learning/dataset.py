"""Study's dataset: bars, or recorded passes over them."""

import functools
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.memory import Float32Array
from trajectory.bars.series import Bars
from trajectory.replay import TrajectoryDataset
from trajectory.terms.symbol_terms import SymbolTerms


@dataclass(frozen=True)
class TrainingDataset:
    """Each of `rows` has a full window before it and a full horizon after it. With `recorded`, one row per step."""

    bars: Bars
    features: Float32Array
    spreads: NDArray[np.float64]
    rows: NDArray[np.int64]
    periods: list[tuple[int, int]]
    recorded: TrajectoryDataset | None = None

    @functools.cached_property
    def checksum(self) -> int:
        checksum = zlib.crc32(self.spreads.data, zlib.crc32(self.features.data))
        checksum = zlib.crc32(self.rows[[0, -1]].tobytes(), checksum)
        for context_bars in self.bars.context.values():
            checksum = zlib.crc32(context_bars.close.tobytes(), checksum)
        return zlib.crc32(self.recorded.orders.data, checksum) if self.recorded else checksum


def compute_cost_points(
    spreads: NDArray[np.float64], price: NDArray[np.float64], time: NDArray[np.int64], terms: SymbolTerms
) -> NDArray[np.float64]:
    """Return the spread plus the commission of a round trip, in points."""
    return np.asarray(spreads + terms.commission / terms.point / terms.compute_price_unit_value(price, time))
