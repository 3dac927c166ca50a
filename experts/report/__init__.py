"""Back-test reports: MetaTrader's metrics, baselines, significance tests and diagnostics."""

from experts.report.run import account_run, backtest_run
from experts.report.text import printed_summary
from experts.report.writer import write_report

__all__ = ["account_run", "backtest_run", "printed_summary", "write_report"]
