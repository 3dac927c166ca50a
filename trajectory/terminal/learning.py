"""StudyOnline's learning during live trading."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neuronet.engine.memory import Float32Array
from trajectory.agent.model import Agent
from trajectory.bars.series import Bars
from trajectory.learning.actor_critic.online import OnlineLearner
from trajectory.terminal.trading import LiveStrategy

SAVE_INTERVAL_SECONDS = 300


@contextmanager
def learn_online(strategy: LiveStrategy, agent: Agent, save_agent: Callable[[], None]) -> Iterator[LiveStrategy]:
    """Yield `strategy` with `agent` learning from each closed bar. Save it periodically, after orders, and on exit."""
    learner = OnlineLearner(agent, agent.online_state)
    save_agent()  # report an unwritable path before trading starts
    saved_at, has_changes = time.monotonic(), False

    def decide(bars: Bars, account: Float32Array) -> Float32Array:
        nonlocal has_changes
        has_changes = False  # a step that fails or is interrupted must not be saved
        action = learner.compute_action(agent.prepare_bars(bars), account)
        agent.metadata.online_until, has_changes = learner.last_time, True
        return action

    def save_changes() -> None:
        nonlocal saved_at, has_changes
        if has_changes:
            agent.online_state = learner.export_state()
            save_agent()
            saved_at, has_changes = time.monotonic(), False

    def save_if_due() -> list[str]:
        try:
            if time.monotonic() - saved_at >= SAVE_INTERVAL_SECONDS:
                save_changes()
        except OSError as error:
            return [f"Saving the model failed, and is retried after the next bar: {error}"]
        return []

    try:
        yield dataclasses.replace(strategy, decide=decide, finish_bar=save_if_due)
    finally:
        save_changes()
