"""Compare a run in MetaTrader, in the Strategy Tester or live, with the same run in the simulator."""

from experts.reconcile.comparison import Reconciliation, reconcile_run
from experts.reconcile.tester_report import read_tester_report

__all__ = ["Reconciliation", "read_tester_report", "reconcile_run"]
