"""A trading state of format version 1 loads with every field."""

import shutil
from contextlib import closing
from pathlib import Path

from trajectory.terminal.state import PendingOrder, StateStore


def test_format_1_trading_state(tmp_path):
    path = Path(shutil.copy(Path(__file__).parent / "data" / "trading_state.json", tmp_path))
    for _ in range(2):  # the second load reads what the first has rewritten
        with closing(StateStore(path)) as store:
            state = store.state
    assert state.last_decided_bars == {"EURUSD": 1_700_000_040}
    assert state.pending_orders == {"EURUSD": PendingOrder(1_700_000_101, [71, 72], [5], -0.3, True)}
    assert state.last_stop_losses == {"EURUSD": 1.0915}
    assert (state.day, state.day_equity, state.day_floating, state.is_halted) == (19_675, 10_012.5, -3.25, True)
