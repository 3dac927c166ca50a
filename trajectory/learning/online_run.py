"""One run of the online learner over a series of bars, with checkpoints, while the agent trades in the simulator."""

from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from neuronet.engine.memory import Float32Array
from trajectory.agent.model import Agent
from trajectory.backtest.loop import BacktestResult, backtest
from trajectory.bars.series import Bars, Float64Array, format_time
from trajectory.learning.actor_critic.online import OnlineLearner, compute_min_bar_count
from trajectory.learning.actor_critic.online_bars import OnlineBars
from trajectory.learning.loop import Checkpointer, manage_checkpoints

COMMIT_INTERVAL_BARS = 500


class OnlineRun:
    """Trades `bars` from index `start` on. The learner observes each bar from `start - 1` to the last but one."""

    def __init__(
        self, agent: Agent, bars: Bars, start: int, spreads: Float64Array, log_message: Callable[[str], None]
    ) -> None:
        self._agent, self._bars, self._start, self._spreads = agent, bars, start, spreads
        self._log_message = log_message
        features = agent.compute_features(bars)
        self._learner, self._source = (
            OnlineLearner(agent, agent.online_state),
            OnlineBars(agent, bars, features, spreads),
        )
        self._get_latent = agent.create_encoder(bars, features=features).get_row
        is_continuation = agent.metadata.online_until == bars.time[start - 1]
        self._first_time = bars.time.item(start - 1 if is_continuation else start)  # adjacent periods merge
        # `trade --learn` has already observed the bar before `start`.
        self._next_index = start if self._learner.last_time == bars.time[start - 1] else start - 1

    def trade_and_learn(self, save_agent: Callable[[], None], quiet: bool) -> BacktestResult:
        agent, bars, metadata = self._agent, self._bars, self._agent.metadata
        progress_bar = tqdm(None, "StudyOnline", len(bars) - self._start, unit=" bars", mininterval=1, disable=quiet)
        with progress_bar, manage_checkpoints(self._learner.nets, save_agent) as checkpointer:
            self._checkpointer: Checkpointer = checkpointer
            self._progress_bar = progress_bar
            market = metadata.terms, metadata.rule, metadata.deposit, self._spreads
            result = backtest(bars, self._start, self._learn_and_act, *market, account_size=agent.account_size)
            # The simulator stops calling the policy once the account is empty. Learning does not depend on it.
            if self._next_index < len(bars) - 1:
                time_text = format_time(bars.time[self._next_index])
                self._log_message(f"warning: The deposit was lost by {time_text}; learning continues without trading.")
                self._observe_until(len(bars) - 1)
            self._commit_state()
        if not self._learner.losses:
            min_count = compute_min_bar_count(agent.settings)
            self._log_message(
                f"note: Nothing is learned yet; the bars are stored for a later run ({min_count:,} needed)."
            )
        return result

    def _learn_and_act(self, index: int, account: Float32Array) -> Float32Array:
        self._observe_until(index + 1)
        action = self._learner.select_action(account)
        if not np.isfinite(action[0]):
            self._commit_state(action=action.item(0))
        return action

    def _observe_until(self, end_index: int) -> None:
        for index in range(self._next_index, end_index):
            self._learner.observe_bar(self._source, index, self._get_latent(index))
            self._next_index = index + 1
            if (index - self._start + 2) % COMMIT_INTERVAL_BARS == 0:
                self._commit_state()

    def _commit_state(self, **outputs: float) -> None:
        self._checkpointer.commit_state(self._learner.losses | outputs, self._record_progress)
        self._progress_bar.set_postfix(self._learner.losses, refresh=False)
        self._progress_bar.update(self._next_index - self._start + 1 - self._progress_bar.n)

    def _record_progress(self, losses: dict[str, float]) -> None:
        metadata, times = self._agent.metadata, self._bars.time
        self._learner.select_best_critic()
        self._agent.online_state = self._learner.export_state()
        metadata.online_until = times.item(self._next_index)
        metadata.record_trained_period(self._first_time, metadata.online_until)
