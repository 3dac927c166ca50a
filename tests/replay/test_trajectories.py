"""Recording passes, the pool, both file formats, and Study's dataset."""

import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experts.cli import main
from experts.Research import record_policy_passes
from neuronet.errors import NeuroNetError
from neuronet.files import lock_output
from neuronet.formats.container import read_model, write_model
from trajectory.agent.model import Agent
from trajectory.backtest.loop import backtest, position_policy
from trajectory.bars.series import PRICE_COLUMNS, write_bars
from trajectory.features.standard import ATR, RSI, Indicators, bar_features
from trajectory.orders.account import AccountState, compute_account_features
from trajectory.orders.rule import OrderRule
from trajectory.replay import bd, load_trajectory_dataset
from trajectory.replay.collection import ResearchSettings, build_feature_series, collect_passes
from trajectory.replay.passes import compute_pass_weights
from trajectory.replay.pool import TrajectoryPool
from trajectory.replay.record import record_pass
from trajectory.replay.store import load_store
from trajectory.synthetic import synthetic_market
from trajectory.terms.symbol_terms import terms_for

WINDOW_LENGTH, HORIZON, WEEKEND = 120, 30, 700
M1_BARS = synthetic_market("momentum", 0, 1000)
IS_AFTER_WEEKEND = np.arange(1000) >= WEEKEND
BARS = replace(
    M1_BARS,
    time=1_700_000_100 + 300 * np.arange(1000) + 172_800 * IS_AFTER_WEEKEND,
    timeframe=300,
    **{name: (getattr(M1_BARS, name) + 0.0017 * IS_AFTER_WEEKEND).round(5) for name in PRICE_COLUMNS},
)
TERMS, RULE = terms_for(BARS), OrderRule(0.5, 800, 600)
SERIES, FIRST_INDEX, _ = build_feature_series(BARS, 0, ResearchSettings(), TERMS, None)
FLAGS = {"symbol": "SYNTHETIC", "timeframe": "M5", "spread": 5}


def make_pass(seed, series=SERIES, first=FIRST_INDEX):
    fractions = np.random.default_rng(seed).choice([-1, -0.4, 0, 0.6], 100).repeat(10)
    return record_pass(series, first, position_policy(fractions, 0.5, 0.25), TERMS, RULE, 5000, 0.2)


def save_passes(path, *passes, capacity=10):
    pool = TrajectoryPool(path, capacity, passes[0].series)
    retained = [pool.add_pass(trajectory) for trajectory in passes]
    pool.save(TERMS, 5000, RULE.max_lots)
    return retained


def encode_bd(passes):
    """An independent writer, from lists of (state, account, action, returns)."""
    content = struct.pack("<i", len(passes))
    for records in passes:
        arrays = (np.asarray(array, "<f4").ravel() for record in records for array in record)
        content += struct.pack("<if", len(records), 0.2) + b"".join(
            struct.pack("<i", len(a)) + a.tobytes() for a in arrays
        )
    return content


def build_records(trajectory):
    return [
        (
            state,
            [*account[:6], np.float32(account[4] + account[5]) - np.float32(account[6]), account[7]],
            action / [1, 1000, 1000, 1, 1000, 1000],
            returns,
        )
        for state, account, action, returns in trajectory
    ]


def test_pass_records_the_policys_inputs_actions_and_rewards(tmp_path):
    fractions, policy_inputs = np.repeat([0, 0.6, -1, 0], 250), []

    def policy(closed_index, account):
        policy_inputs.append(account)
        return 0.1 + max(fractions[closed_index], 0), 0.5, 0.25, 0.1 + max(-fractions[closed_index], 0), 0.5, 0.25

    trajectory = record_pass(SERIES, FIRST_INDEX, policy, TERMS, RULE, 5000, 0.2)
    result = backtest(BARS, FIRST_INDEX, position_policy(fractions, 0.5, 0.25), TERMS, RULE, 5000)
    assert len(trajectory) == 1000 - FIRST_INDEX and trajectory.profit == pytest.approx(result.net_profit, abs=0.01)
    state, account, action, _ = trajectory[7]
    np.testing.assert_array_equal(state, bar_features(BARS)[FIRST_INDEX + 6 : FIRST_INDEX + 6 - WINDOW_LENGTH : -1])
    assert account[-1] == BARS.time[FIRST_INDEX + 6] and action == pytest.approx([0.3, 400, 150, 0, 400, 150])
    rewards, (balance, equity) = (
        trajectory.returns[:-1] - 0.2 * trajectory.returns[1:],
        trajectory.accounts.T[:2].astype(float),
    )
    np.testing.assert_allclose(rewards[:, 0], balance[1:] / balance[:-1] - 1, atol=2e-7)
    np.testing.assert_allclose(rewards[:, 1], equity[1:] / balance[:-1] - 1, atol=2e-7)
    recorded = AccountState._make([*trajectory.accounts[1:].astype(float).T, BARS.time[trajectory.rows[1:]]])
    np.testing.assert_allclose(
        compute_account_features(recorded, balance[:-1], equity[:-1], 0.5, 13), policy_inputs[1:], atol=1e-6
    )
    flat = fractions[trajectory.rows[:-1]] == 0
    np.testing.assert_allclose(
        rewards[:, 2], -SERIES.features[trajectory.rows[:-1], ATR] / balance[:-1] * flat, atol=1e-13
    )

    save_passes(tmp_path / "pool", trajectory)
    dataset = load_trajectory_dataset(tmp_path / "pool", WINDOW_LENGTH, HORIZON)
    assert dataset.get_actions(np.array([7]), RULE)[0] == pytest.approx([0.6, 0.5, 0.25, 0, 0.5, 0.25])
    assert (dataset.deposit, dataset.rule.max_lots, dataset.terms) == (5000, 0.5, TERMS)
    assert dataset.bars.synthetic and dataset.periods == [(BARS.time[300], BARS.time[-1])]


def test_the_store_round_trips_and_holds_the_bars_once(tmp_path):
    passes = [make_pass(seed) for seed in range(3)]
    save_passes(tmp_path / "pool", *passes[:2])
    save_passes(tmp_path / "pool", replace(passes[2], series=replace(SERIES)))
    for trajectory, loaded in zip(passes, load_store(tmp_path / "pool").passes, strict=True):
        assert all(
            np.array_equal(a, b) for step in (0, -1) for a, b in zip(trajectory[step], loaded[step], strict=True)
        )
    assert (tmp_path / "pool").stat().st_size < 56 * len(BARS) + 64 * sum(map(len, passes)) + 5000


@pytest.mark.parametrize("name", ["pool", "pool.bd"])
def test_worst_pass_is_replaced_only_in_a_full_pool(tmp_path, name):
    worst, third, second, best = sorted(
        (make_pass(seed) for seed in range(4)), key=lambda trajectory: trajectory.profit
    )
    assert save_passes(tmp_path / name, second, third, second, capacity=3) == [True, True, False]
    assert save_passes(tmp_path / name, worst, capacity=3) == [True]
    assert save_passes(tmp_path / name, best, worst, capacity=3) == [True, False]
    assert [trajectory.profit for trajectory in TrajectoryPool(tmp_path / name, 3, SERIES).all_passes] == [
        second.profit,
        third.profit,
        best.profit,
    ]


def test_pool_rejects_different_bars_and_foreign_files(tmp_path):
    save_passes(tmp_path / "pool", make_pass(0))
    for change in ({"symbol": "EURUSD"}, {"timeframe": 60}, {"synthetic": False}):
        with pytest.raises(NeuroNetError, match="name a new file"):
            TrajectoryPool(tmp_path / "pool", 5, replace(SERIES, bars=replace(BARS, **change)))
    for name in ("notes.txt", "notes.bd"):
        (tmp_path / name).write_text("something of the user's own")
        with pytest.raises(NeuroNetError):
            record_policy_passes(BARS, tmp_path / name, 1)
        assert (tmp_path / name).read_text() == "something of the user's own"


def test_damaged_and_newer_stores_are_rejected(tmp_path):
    save_passes(path := tmp_path / "pool", make_pass(0))
    content, arrays = read_model(path, "trajectories", dict)
    for change, message in (({"version": 2}, "upgrade"), ({"series": []}, "outside"), ({"passes": []}, "damaged")):
        write_model(path, "trajectories", content | change, arrays)
        with pytest.raises(NeuroNetError, match=message):
            load_store(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(NeuroNetError, match="truncated"):
        load_store(path)


def test_weights_follow_the_originals_rule(tmp_path):
    trajectory = make_pass(0)

    def compute_weights(*gains):
        return compute_pass_weights([replace(trajectory, returns=np.float32([[gain, 0, 0]])) for gain in gains])

    rank = np.array([0.2, 1.2, 2.2]) / 2.2  # the floor is 0 - 0.1 * 2, and the 80th percentile is 1.6
    expected = rank / (rank + 0.1) * np.exp(-np.array([2, 1, 0]) / 0.4)
    assert compute_weights(0, 1, 2) == pytest.approx(expected / expected.sum())
    assert list(compute_weights(0, 0)) == list(compute_weights(-3, -3)) == [0.5, 0.5]

    passes = [replace(make_pass(gain), returns=np.full_like(trajectory.returns, gain / 3)) for gain in range(3)]
    save_passes(tmp_path / "pool", *passes)
    dataset = load_trajectory_dataset(tmp_path / "pool", WINDOW_LENGTH, HORIZON)
    assert dataset.weights.reshape(3, -1).sum(1) == pytest.approx(expected / expected.sum())


def test_dataset_keeps_windows_and_horizons_inside_one_segment_and_the_period(tmp_path):
    later = replace(synthetic_market("walk", 1, 600), time=BARS.time[-1] + 300 * np.arange(9, 609), timeframe=300)
    save_passes(
        tmp_path / "pool",
        make_pass(0),
        make_pass(1, *build_feature_series(later, 0, ResearchSettings(), TERMS, None)[:2]),
    )
    indicators = Indicators(RSIPeriod=7)
    dataset = load_trajectory_dataset(tmp_path / "pool", 150, HORIZON, indicators)
    np.testing.assert_array_equal(
        dataset.features, np.vstack([bar_features(b, indicators)[300:] for b in (BARS, later)])
    )
    assert list(dataset.rows) == [*range(149, 700 - HORIZON), *range(849, 1000 - HORIZON)]
    sliced = load_trajectory_dataset(
        tmp_path / "pool", WINDOW_LENGTH, HORIZON, start=BARS.time[500], end=BARS.time[800], spread=9
    )
    assert (
        list(sliced.bars.time[sliced.rows]) == list(BARS.time[500 : 800 - HORIZON])
        and sliced.bars.time[-1] == BARS.time[799]
    )
    assert np.median(sliced.bars.spread) == sliced.bars.spread.min() == 9 and sliced.weights.sum() == pytest.approx(1)
    with pytest.raises(NeuroNetError, match="no step"):
        load_trajectory_dataset(tmp_path / "pool", WINDOW_LENGTH, HORIZON, end=BARS.time[430])
    with pytest.raises(NeuroNetError, match="recorded on SYNTHETIC M5"):
        load_trajectory_dataset(tmp_path / "pool", WINDOW_LENGTH, HORIZON, timeframe="H1")


def test_bd_has_the_originals_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(bd, "_BLOCK_SIZE", 100_000)
    passes = [make_pass(0), make_pass(1)]
    bd.write_bd(tmp_path / "a.bd", passes)
    content = (tmp_path / "a.bd").read_bytes()
    assert len(content) == 4 + 2 * (8 + 4404 * len(passes[0]))
    assert content == encode_bd([build_records(trajectory) for trajectory in passes])


def test_bd_gives_the_same_dataset_as_the_store_with_reconstructed_prices(tmp_path, monkeypatch):
    monkeypatch.setattr(bd, "_BLOCK_SIZE", 100_000)
    short_pass = make_pass(2, replace(SERIES, bars=SERIES.bars[:800], features=SERIES.features[:800]))
    for name in ("pool", "pool.bd"):
        save_passes(tmp_path / name, short_pass, make_pass(0), make_pass(1))
    # A .bd does not hold the last bar, on which nothing was decided.
    native = load_trajectory_dataset(tmp_path / "pool", WINDOW_LENGTH, HORIZON, end=BARS.time[-1])
    reconstructed = load_trajectory_dataset(tmp_path / "pool.bd", WINDOW_LENGTH, HORIZON, **FLAGS)
    assert reconstructed.notes == [] and reconstructed.bars.synthetic and reconstructed.rule == native.rule
    for name in ("features", "rows", "weights"):
        np.testing.assert_array_equal(getattr(reconstructed, name), getattr(native, name))
    np.testing.assert_array_equal(reconstructed.bars.time, native.bars.time)
    shift = reconstructed.bars.open[0] - native.bars.open[0]
    for name in PRICE_COLUMNS:
        np.testing.assert_allclose(getattr(reconstructed.bars, name) - shift, getattr(native.bars, name), atol=1e-12)
    np.testing.assert_allclose(reconstructed.get_actions(), native.get_actions(), rtol=1e-6)
    read, _ = bd.read_bd(tmp_path / "pool.bd", FLAGS["symbol"], BARS.timeframe, Indicators())
    for trajectory, other in zip(read, load_store(tmp_path / "pool", Indicators()).passes, strict=True):
        np.testing.assert_allclose(trajectory.accounts, other.accounts, rtol=1e-6, atol=1e-5)

    assert (
        "open at the previous close"
        in load_trajectory_dataset(tmp_path / "pool.bd", WINDOW_LENGTH, 1, Indicators(FastPeriod=5), **FLAGS).notes[0]
    )
    with pytest.raises(NeuroNetError, match="pass --timeframe, --spread"):
        load_trajectory_dataset(tmp_path / "pool.bd", WINDOW_LENGTH, HORIZON, symbol="EURUSD")
    for timeframe in ("M1", "M15"):
        with pytest.raises(NeuroNetError, match=f"not {timeframe} bars"):
            load_trajectory_dataset(tmp_path / "pool.bd", WINDOW_LENGTH, HORIZON, **FLAGS | {"timeframe": timeframe})


def test_bd_with_different_periods_gets_recomputed_indicators(tmp_path):
    save_passes(tmp_path / "a.bd", make_pass(0))
    indicators = Indicators(RSIPeriod=13)
    dataset = load_trajectory_dataset(tmp_path / "a.bd", WINDOW_LENGTH, HORIZON, indicators, **FLAGS)
    expected = bar_features(BARS, indicators)[-1 - len(dataset.features) : -1]
    np.testing.assert_allclose(dataset.features, expected, rtol=1e-4, atol=1e-8)
    assert "recomputed" in dataset.notes[0]


def test_bd_with_shifted_indicators_skipped_bars_and_rounded_times_is_aligned(tmp_path):
    features, rows = bar_features(M1_BARS), [*range(420, 600), *range(610, 900)]

    def build_state(t):
        window = features[t : t - WINDOW_LENGTH : -1].copy()
        window[:, RSI:] = features[t + 1 : t + 1 - WINDOW_LENGTH : -1, RSI:]
        window[0, RSI:] = features[t, RSI:] * 0.93  # the forming bar, after one tick
        return window

    steps = [
        (build_state(t), [900, 900, 0, 0, 0, 0, 0, M1_BARS.time[t]], [0.02, -0.01, 0.3, 0, 0, 0], [0, 0, 0])
        for t in rows
    ]
    (tmp_path / "a.bd").write_bytes(encode_bd([steps]))
    dataset = load_trajectory_dataset(
        tmp_path / "a.bd", WINDOW_LENGTH, HORIZON, symbol="EURUSD", timeframe="M1", spread=7
    )
    usable = [t for t in rows if t + HORIZON < (600 if t < 600 else 900)]
    assert len(dataset.notes) == 1 and "aligned" in dataset.notes[0]
    for offset in (2 - WINDOW_LENGTH, 0, HORIZON):
        np.testing.assert_array_equal(dataset.features[dataset.rows + offset], features[np.add(usable, offset)])
    error = np.abs(dataset.bars.time[dataset.rows] - M1_BARS.time[usable])
    assert error.max() <= 120 and np.mean(error == 0) > 0.9
    assert dataset.get_actions()[0, :3] == pytest.approx([1, 1, 300 / dataset.rule.max_sl])
    assert (dataset.terms.contract_size, dataset.terms.spread, dataset.deposit) == (100_000, 7, 900)


def test_a_truncated_bd_is_reported_with_what_could_be_read(tmp_path):
    save_passes(path := tmp_path / "a.bd", make_pass(0), make_pass(1))
    path.write_bytes(content := path.read_bytes()[: -4404 * 80 + 5])
    note = load_trajectory_dataset(path, WINDOW_LENGTH, HORIZON, **FLAGS).notes[0]
    assert "pass 2 of 2 is truncated after 500 of its 580 steps; read: 1 complete passes, 580 steps" in note
    with pytest.raises(NeuroNetError, match="truncated"):
        record_policy_passes(BARS, path, 1)
    assert path.read_bytes() == content
    path.write_bytes(content[:50_000])
    with pytest.raises(NeuroNetError, match="no complete pass: pass 1 of 2 is truncated after 11"):
        bd.read_bd(path, "EURUSD", 300)


def test_bd_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(bd, "_BLOCK_SIZE", 200_000)
    trajectory = make_pass(0)
    tracemalloc.start()
    bd.write_bd(tmp_path / "a.bd", [trajectory] * 8)
    passes, _ = bd.read_bd(tmp_path / "a.bd", "EURUSD", 300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len({trajectory.series for trajectory in passes}) == 1 and peak < (tmp_path / "a.bd").stat().st_size / 10


SMALL_BD = encode_bd([[(s[:3], *rest) for s, *rest in build_records(make_pass(seed))[:12]] for seed in range(2)])
WORDS = st.one_of(st.binary(min_size=4, max_size=4), st.floats(width=32).map(struct.Struct("<f").pack))


@pytest.mark.filterwarnings("error")
@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, len(SMALL_BD) // 4), WORDS), max_size=4), st.integers(0, 3 * len(SMALL_BD)))
def test_damaged_bd_gives_a_valid_dataset_or_an_error(tmp_path_factory, damage, length):
    content, path = bytearray(SMALL_BD), tmp_path_factory.getbasetemp() / "fuzz.bd"
    for word_index, word in damage:
        content[4 * word_index : 4 * word_index + 4] = word
    path.write_bytes(content[:length])
    try:
        dataset = load_trajectory_dataset(path, 3, 2, **FLAGS)
    except NeuroNetError as error:
        assert "\n" not in str(error) and (damage or length < len(SMALL_BD))
    else:
        passes, _ = bd.read_bd(path, FLAGS["symbol"], BARS.timeframe, Indicators())
        assert all(
            np.isfinite(trajectory.accounts).all() for trajectory in passes
        ) and dataset.weights.sum() == pytest.approx(1)
        assert 0 <= dataset.get_actions().min() <= dataset.get_actions().max() <= 1 and dataset.bars.low.min() > 0


def test_bd_rejects_passes_on_a_different_price_scale(tmp_path):
    yen_bars = replace(BARS, digits=3, **{name: (getattr(BARS, name) * 100).round(3) for name in PRICE_COLUMNS})
    for name, bars in ("euro.bd", BARS), ("yen.bd", yen_bars):
        record_policy_passes(bars, tmp_path / name, 1)
    with pytest.raises(NeuroNetError, match="one file per symbol"):
        record_policy_passes(yen_bars, tmp_path / "euro.bd", 1)
    passes = [(tmp_path / name).read_bytes()[4:] for name in ("euro.bd", "yen.bd")]
    (tmp_path / "mixed.bd").write_bytes(struct.pack("<i", 2) + b"".join(passes))
    with pytest.raises(NeuroNetError, match="one file per symbol"):
        load_trajectory_dataset(tmp_path / "mixed.bd", WINDOW_LENGTH, HORIZON, **FLAGS)


def test_command_keeps_the_pools_commission_and_rejects_unused_settings(tmp_path, capsys):
    write_bars(BARS, tmp_path / "bars.csv")

    def run_research(config):
        (tmp_path / "config.toml").write_text(config)
        flags = {"--bars": "bars.csv", "--trajectories": "pool", "--config": "config.toml"}
        return main(["research", "--passes=1", *(f"{flag}={tmp_path / name}" for flag, name in flags.items())])

    assert run_research("[terms]\ncommission = 70") == run_research("") == 0
    assert load_store(tmp_path / "pool").terms.commission == 70
    assert run_research("[terms]\ncommission = 5") == 0 and "commission changed from 70 to 5" in capsys.readouterr().out
    assert run_research("MaxSL = 50") == 2 and "MaxSL" in capsys.readouterr().err


def test_second_run_on_a_locked_pool_is_rejected(tmp_path):
    with lock_output(tmp_path / "pool"), ThreadPoolExecutor() as executor, pytest.raises(NeuroNetError, match="pool"):
        executor.submit(record_policy_passes, BARS, tmp_path / "pool", 1).result()
    assert not (tmp_path / "pool").exists()


def test_finished_passes_survive_an_interruption(tmp_path):
    def record_next_pass(pass_index):
        if pass_index == 2:
            raise KeyboardInterrupt
        return make_pass(pass_index)

    with pytest.raises(KeyboardInterrupt):
        collect_passes(tmp_path / "pool", SERIES, record_next_pass, 5, ResearchSettings(), TERMS, 5000, RULE, [])
    assert len(load_store(tmp_path / "pool").passes) == 2


def test_a_saved_actor_acts_as_in_a_back_test_and_is_not_changed(trained_agent_file, tmp_path):
    before, agent = trained_agent_file.read_bytes(), Agent.load(trained_agent_file)
    write_bars(M1_BARS, tmp_path / "bars.csv")
    (tmp_path / "quiet.toml").write_text("[research]\nNoise = 0\n")
    command = ["research", "--bars", str(tmp_path / "bars.csv"), "--model", str(trained_agent_file), "--passes", "1"]
    command += ["--trajectories", str(tmp_path / "pool")]
    assert main([*command, "--config", str(tmp_path / "quiet.toml")]) == main(command) == 0
    noiseless, noisy = load_store(tmp_path / "pool").passes
    result = backtest(
        M1_BARS,
        agent.warm_up_bars,
        agent.create_policy(M1_BARS),
        agent.metadata.terms,
        agent.metadata.rule,
        agent.metadata.deposit,
    )
    final = float(noiseless.accounts[-1, 0]) * (
        1 + float(noiseless.returns[-1, 0])
    )  # `profit` ends before the last bar
    assert final == pytest.approx(result.balance[-1], abs=0.01)
    np.testing.assert_allclose(noiseless.actions[:, 1], result.actions[:, 1] * agent.metadata.rule.max_tp, rtol=3e-7)
    assert noisy.profit != noiseless.profit and len(noisy[0].state) == agent.settings.HistoryBars
    assert trained_agent_file.read_bytes() == before
    assert main([*command, "--timeframe", "M5"]) == 2


def test_the_command_is_seeded_explores_both_sides_and_adds_new_passes(tmp_path, capsys):
    write_bars(BARS, tmp_path / "bars.csv")
    command = ["research", "--bars", str(tmp_path / "bars.csv"), "--passes", "2", "--trajectories"]
    assert main([*command, str(tmp_path / "a")]) == main([*command, str(tmp_path / "b")]) == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() and "synthetic" in capsys.readouterr().out
    assert main([*command, str(tmp_path / "a")]) == 0
    assert len({trajectory.profit for trajectory in load_store(tmp_path / "a").passes}) == 4
    actions = load_trajectory_dataset(tmp_path / "a", WINDOW_LENGTH, HORIZON).get_actions()
    assert actions.max(0).min() > 0.6 and not np.minimum(actions[:, 0], actions[:, 3]).any()
    (tmp_path / "c.toml").write_text("HistoryBars = 60\n[research]\nMinProfit = 1e6\n")
    assert main([*command, str(tmp_path / "c"), "--config", str(tmp_path / "c.toml")]) == 0
    assert "Kept: 0" in capsys.readouterr().out and not (tmp_path / "c").exists()
    assert main([*command, str(tmp_path / "d"), "--to", "2023-11-15"]) == 2
