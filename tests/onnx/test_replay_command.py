import numpy as np

from experts.cli import main
from experts.report import backtest_run, write_report
from trajectory.backtest import backtest, position_policy
from trajectory.orders import default_rule
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for


def test_replay_uses_the_reports_account(tmp_path):
    bars = synthetic_market("momentum", count=600)
    terms = terms_for(bars, {"currency": "JPY"})
    policy = position_policy(np.sign(bars.close - bars.open))
    result = backtest(bars, 500, policy, terms, default_rule(bars[:500], terms), deposit=2_500_000)
    write_report(tmp_path / "report", [backtest_run(result, bars)], {})
    assert main(["export", "--signals", str(tmp_path / "report"), "--out", str(tmp_path / "replay")]) == 0
    lines = (tmp_path / "replay" / "replay.ini").read_text(encoding="utf-16").splitlines()
    assert {"Deposit=2500000", "Currency=JPY"} <= set(lines)
