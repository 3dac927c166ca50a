import pytest

from experts.Study import study
from neuronet.errors import NeuroNetError
from tests.conftest import SMALL_SETTINGS
from trajectory.backtest.loop import backtest
from trajectory.synthetic import synthetic_market

BARS = synthetic_market("momentum", count=30_000)


def test_mamba4cast_agent_is_profitable_on_injected_momentum():
    agent = study(BARS[:20_000], arch="mamba4cast", settings=SMALL_SETTINGS | {"Samples": 48_000}, quiet=True)
    assert backtest(BARS, 20_000, agent.create_policy(BARS), agent.metadata.terms, agent.metadata.rule).net_profit > 0


@pytest.mark.parametrize("settings", [{"EmbeddingSize": 10}, {"NSkills": 121}])
def test_invalid_size_error_names_the_setting(settings):
    with pytest.raises(NeuroNetError, match=next(iter(settings))):
        study(BARS, arch="mamba4cast", settings=settings, quiet=True)
