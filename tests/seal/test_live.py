"""`seal trade` against the fake terminal."""

import time

import pytest

from neuronet.errors import NeuroNetError
from tests.seal.helpers import make_fake_scorer, make_m15_bars, make_market_data, run_seal
from tests.terminal.conftest import install, read_journal  # noqa: F401
from trajectory.seal.backtest import backtest_strategy
from trajectory.seal.decision import NO_REPLY, SealStrategy
from trajectory.seal.live import trade_strategy
from trajectory.seal.model import SealModel
from trajectory.seal.settings import SealSettings
from trajectory.terminal.limits import TradeSettings
from trajectory.terminal.session import LiveSession

START = 700
MARKETS = [
    make_market_data(make_m15_bars("reversion", seed, 1100, symbol), START)
    for seed, symbol in ((5, "EURUSD"), (6, "GBPUSD"))
]


@pytest.fixture
def terminal(install):  # noqa: F811
    return install(*((market.bars, market.terms) for market in MARKETS), start=START)


def test_live_trades_are_the_backtests(terminal, model_file, tmp_path):
    (tmp_path / "c.toml").write_text("[trade]\nmax_daily_loss = 100\n")
    assert run_seal("trade", "--model", model_file, "--send", "--max-lots", 0.5, "--config", tmp_path / "c.toml") == 130
    run = backtest_strategy(SealStrategy(SealSettings(), SealModel.load(model_file)), MARKETS, max_lots=0.5)
    terminal.simulator.close_all()
    actual_deals = [(deal.time, deal.lots, deal.price) for deal in terminal.simulator.deals]
    assert len(actual_deals) > 20
    assert sorted(actual_deals) == sorted((deal.time, deal.lots, deal.price) for deal in run.history.deals)
    assert terminal.simulator.balance == pytest.approx(run.history.equity[-1])


def test_no_order_is_sent_without_the_send_flag(terminal, model_file):
    assert run_seal("trade", "--model", model_file, "--symbol", "GBPUSD") == 130
    assert {record["action"] for record in read_journal(terminal, "decision")} == {"buy", "sell", "hold"}
    assert not terminal.requests


def score_slowly(prompt):
    time.sleep(0.01)
    return 3.0


def raise_unavailable(prompt):
    raise NeuroNetError("the server is unavailable")


@pytest.mark.parametrize(
    ("get_score", "reason"), [(score_slowly, NO_REPLY), (raise_unavailable, "the server is unavailable")]
)
def test_a_late_or_missing_reply_means_hold(terminal, tmp_path, get_score, reason):
    terminal.last = START + 12
    strategy = SealStrategy(SealSettings(llm_timeout=0.005), None, make_fake_scorer(tmp_path / "llm", get_score))
    with LiveSession(["EURUSD"], TradeSettings(), send=True) as session, pytest.raises(KeyboardInterrupt):
        trade_strategy(session, strategy)
    assert reason in {record["why"] for record in read_journal(terminal, "decision")}
    assert not terminal.requests
