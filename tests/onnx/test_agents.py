"""The exported agent must reproduce the engine's actions from raw bars and accounts."""

import msgspec
import numpy as np
import pytest

from experts.cli import main
from neuronet import NeuroNetError
from tests.conftest import SMALL_SETTINGS
from trajectory.agent.alpha import TIME_BIN_COUNT, AlphaModel, LinearPolicy
from trajectory.agent.model import Agent
from trajectory.architectures import ARCHITECTURES, build_settings
from trajectory.features.groups import LOOKBACK_BARS, iterate_feature_groups
from trajectory.features.standard import Indicators, bar_features, compute_warm_up
from trajectory.orders.rule import default_rule
from trajectory.reader import read_bars
from trajectory.synthetic import synthetic_market
from trajectory.terms import terms_for

onnxruntime = pytest.importorskip("onnxruntime")

from neuronet.formats.onnx.builder import ModelBuilder  # noqa: E402
from trajectory.export import build_agent_model, export_agent, verification  # noqa: E402
from trajectory.export.features import BarColumns, compute_bar_features  # noqa: E402
from trajectory.export.model import get_window_length  # noqa: E402

BARS = synthetic_market("momentum", 1, LOOKBACK_BARS + 200)


def create_agent(arch, bars, overrides=SMALL_SETTINGS):
    """Return an untrained agent whose actions depend on every input."""
    settings, terms = build_settings(arch, overrides), terms_for(bars)
    agent = Agent.create(arch, settings, bars, bar_features(bars, settings), terms, default_rule(bars, terms), 10_000)
    encoder, actor, metadata = agent.nets["encoder"], agent.nets["actor"], agent.metadata
    if "1.mean" in encoder.weights():
        means, stds = (np.tile(x, settings.HistoryBars) for x in (metadata.feature_means, metadata.feature_stds))
        encoder.set_weights({"1.mean": means, "1.var": stds**2})
    actor.set_weights({name: 2 * array for name, array in actor.weights().items() if array.ndim > 1})
    actor.set_weights({"1.gamma": np.ones(agent.account_size)})
    return agent


def add_alpha_model(agent, advantage_t_value):
    """Give every alpha feature a weight, and set thresholds that random bars often cross."""
    rng, feature_count = np.random.default_rng(0), sum(len(group) for _, group in iterate_feature_groups(BARS, {}))
    weights = rng.normal(0, 0.1, feature_count).tolist()
    agent.metadata.alpha = AlphaModel(
        policy=LinearPolicy(weights, weights, 10, entry_threshold=1e-4, exit_threshold=2e-5),
        excess_costs=rng.uniform(0, 5e-5, TIME_BIN_COUNT).tolist(),
        advantage_t_value=advantage_t_value,
    )


def assert_actions_match(agent, bars, start=None):
    samples = verification.compute_samples(agent, bars, start or get_window_length(agent) - 1)
    assert np.ptp(samples.actions, axis=0).min() > 1e-3, "the actions must vary by far more than the tolerance"
    assert np.quantile(verification.measure_differences(build_agent_model(agent), samples), 0.99) < 1e-5


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_actions_match_on_real_bars(arch, test_data):
    bars = read_bars(test_data / "data/bars/EURUSD_M15_2025_mt5.csv.xz")
    agent = create_agent(arch, bars[:5000], SMALL_SETTINGS if arch == "lightgts" else {"HistoryBars": 24})
    assert_actions_match(agent, bars[: get_window_length(agent) + 500])


@pytest.mark.parametrize("advantage_t_value", [0, 9], ids=["alpha alone", "blended with the Actor"])
def test_actions_match_with_alpha_model(advantage_t_value):
    agent = create_agent("lightgts", BARS)
    add_alpha_model(agent, advantage_t_value)
    assert_actions_match(agent, BARS)


@pytest.mark.parametrize("advantage_t_value", [0, 9], ids=["flat", "the Actor alone"])
def test_actions_match_with_an_alpha_model_that_has_no_policy(advantage_t_value):
    agent = create_agent("lightgts", BARS)
    add_alpha_model(agent, advantage_t_value)
    agent.metadata.alpha.policy = None
    samples = verification.compute_samples(agent, BARS, get_window_length(agent) - 1)
    assert samples.actions[:, ::3].any() == bool(advantage_t_value)
    assert np.quantile(verification.measure_differences(build_agent_model(agent), samples), 0.99) < 1e-5


def test_actions_match_with_short_history():
    agent = create_agent("lightgts", BARS)
    add_alpha_model(agent, 9)
    assert_actions_match(agent, BARS[: agent.warm_up_bars + 100], agent.warm_up_bars - 1)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"RSIPeriod": 1, "CCIPeriod": 1, "ATRPeriod": 1, "FastPeriod": 1, "SignalPeriod": 1, "CCIPrice": "PRICE_LOW"},
        {"RSIPeriod": 50, "CCIPeriod": 400, "ATRPeriod": 700, "SlowPeriod": 99, "MACDPrice": "PRICE_WEIGHTED"},
    ],
)
@pytest.mark.parametrize("is_flat", [False, True])
def test_features_match(overrides, is_flat):
    indicators, builder = Indicators(**overrides), ModelBuilder()
    bars = BARS[: compute_warm_up(indicators) + 30]
    if is_flat:
        bars = type(bars)(bars.time, *[np.full(len(bars), 1.10003)] * 4, bars.tick_volume, bars.spread)
    columns = BarColumns(*(builder.to_value(getattr(bars, name), np.float64) for name in BarColumns._fields))
    model = builder.serialize_model({"features": compute_bar_features(columns, indicators, 30)})
    actual = onnxruntime.InferenceSession(model).run(None, {})[0]
    np.testing.assert_allclose(actual, bar_features(bars, indicators)[-30:], rtol=1e-6, atol=1e-12)


def test_command_writes_verified_expert(trained_agent_file, tmp_path, capsys):
    assert main(["export", "--model", str(trained_agent_file), "--out", str(tmp_path / "expert")]) == 0
    assert {path.suffix for path in (tmp_path / "expert").glob("agent.*")} == {".onnx", ".mq5", ".bin", ".ini", ".set"}
    session = onnxruntime.InferenceSession(tmp_path / "expert" / "agent.onnx")
    window_length = get_window_length(Agent.load(trained_agent_file))
    assert [(value.name, value.type, value.shape) for value in session.get_inputs() + session.get_outputs()] == [
        ("bars", "tensor(double)", [window_length, 6]),
        ("account", "tensor(double)", [1, 10]),
        ("action", "tensor(float)", [1, 6]),
    ]
    assert "reproduces 64 decisions" in capsys.readouterr().out


def test_wrong_translation_writes_nothing(tmp_path, monkeypatch):
    from neuronet.formats.onnx.kernels import TRANSLATIONS

    monkeypatch.setitem(TRANSLATIONS, "Normalize", lambda a: a)
    with pytest.raises(NeuroNetError, match="differs from the engine"):
        export_agent(create_agent("lightgts", BARS), tmp_path)
    assert not list(tmp_path.glob("agent.*"))


def test_unsupported_parts_are_rejected_by_name(tmp_path):
    with pytest.raises(NeuroNetError, match="ACEEMD.*--signals"):
        export_agent(create_agent("aceformer", BARS, {"HistoryBars": 24, "ACEEMD": True}), tmp_path)
    agent = create_agent("lightgts", BARS)
    agent.metadata.context_symbols = ["GBPUSD"]
    with pytest.raises(NeuroNetError, match="GBPUSD"):
        export_agent(agent, tmp_path)
    agent.metadata.settings = msgspec.structs.replace(agent.settings, Features=["sentiment"])
    with pytest.raises(NeuroNetError, match="sentiment"):
        export_agent(agent, tmp_path)
