import math
from dataclasses import replace

import pytest

from neuronet.errors import NeuroNetError
from tests.seal.helpers import make_fake_scorer, make_m15_bars, make_market_data
from trajectory.orders.broker import BUY, SELL
from trajectory.seal.backtest import backtest_strategy
from trajectory.seal.decision import DISAGREEMENT, LOW_CONFIDENCE, NO_REPLY, OUT_OF_RANGE, SealStrategy
from trajectory.seal.indicators import LOOKBACK
from trajectory.seal.model import SealModel
from trajectory.seal.settings import SealSettings
from trajectory.seal.trading import HOLD

BARS = make_m15_bars("reversion", 5, 1000, "EURUSD")
SETTINGS = SealSettings()


@pytest.fixture(scope="module")
def model(model_file):
    return SealModel.load(model_file)


def test_a_decision_is_the_same_from_its_lookback_alone(model):
    strategy = SealStrategy(SETTINGS, model)
    signals = strategy.compute_signals(BARS, 0)
    assert {signal.side for signal in signals.values()} == {BUY, SELL, HOLD}
    for bar, signal in list(signals.items())[::3]:
        (single,) = strategy.compute_signals(BARS[bar + 1 - LOOKBACK : bar + 1], 0).values()
        assert single == pytest.approx(signal, abs=1e-5)


def test_seal_holds_outside_the_training_range(model):
    extreme_bars = replace(BARS, high=BARS.high + 0.01)
    assert {
        (signal.side, signal.reason)
        for signal in SealStrategy(SETTINGS, model).compute_signals(extreme_bars, 0).values()
    } == {(HOLD, OUT_OF_RANGE)}


@pytest.mark.parametrize(
    ("score", "slope", "side", "reason"),
    [
        (2.0, 1, BUY, "signal"),
        (-2.0, 1, SELL, "signal"),
        (0.3, 1, HOLD, LOW_CONFIDENCE),
        (9.0, 0, HOLD, LOW_CONFIDENCE),
        (math.nan, 1, HOLD, NO_REPLY),
        (None, 1, HOLD, NO_REPLY),
    ],
)
def test_the_llm_alone(tmp_path, score, slope, side, reason):
    signals = SealStrategy(SETTINGS, None, make_fake_scorer(tmp_path, lambda _: score, slope)).compute_signals(
        BARS, 900
    )
    assert {(signal.side, signal.reason) for signal in signals.values()} == {(side, reason)}


def test_both_parts_must_agree_and_only_signals_are_scored(model, tmp_path):
    scorer, ungated_settings = make_fake_scorer(tmp_path, lambda _: 2.0), SealSettings(min_prob=0)
    single, combined = (
        SealStrategy(ungated_settings, model, optional_scorer).compute_signals(BARS, 0)
        for optional_scorer in (None, scorer)
    )
    for seal_signal, joint_signal in zip(single.values(), combined.values(), strict=True):
        assert (joint_signal.side, joint_signal.reason) == (
            (HOLD, DISAGREEMENT) if seal_signal.side == SELL else (seal_signal.side, seal_signal.reason)
        )
        if joint_signal.side:
            assert joint_signal.confidence == pytest.approx((seal_signal.confidence + 1 / (1 + math.exp(-2))) / 2)
    assert len(scorer.backend.requested_prompts) == sum(signal.side != HOLD for signal in single.values())


def test_scores_are_cached_but_timeouts_are_not(tmp_path):
    make_fake_scorer(tmp_path, {"up": 1.5, "garbled": math.nan}.get).compute_scores(["up", "garbled", "late"])
    reopened = make_fake_scorer(tmp_path, lambda _: -1.0)
    assert reopened.compute_scores(["late", "up", "garbled", "up"]) == pytest.approx(
        [-1, 1.5, math.nan, 1.5], nan_ok=True
    )
    assert reopened.backend.requested_prompts == ["late"]


def test_symbols_share_one_account_and_fill_at_the_next_open(tmp_path):
    other = make_m15_bars(seed=6, bar_count=950, symbol="GBPUSD")
    strategy = SealStrategy(SETTINGS, None, make_fake_scorer(tmp_path, lambda _: -2.0))
    run = backtest_strategy(strategy, [make_market_data(BARS, 700), make_market_data(other, 800)])
    deals = run.history.deals
    for bars, start in (BARS, 700), (other, 800):
        times, prices = zip(
            *((deal.time, deal.price) for deal in deals if deal.entry and deal.symbol == bars.symbol), strict=True
        )
        assert times[0] == bars.time[start] and len(times) > 3
        assert prices == pytest.approx(bars.open[bars.time.searchsorted(times)])
    assert run.history.equity[-1] == pytest.approx(10_000 + sum(deal.profit for deal in deals))


def test_trained_model_rejects_different_trade_settings(model):
    with pytest.raises(NeuroNetError, match="SL_ATR = 4"):
        SealStrategy(SealSettings(sl_atr=2), model)
