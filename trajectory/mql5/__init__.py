"""The MQL5 expert: its source, its Strategy Tester configuration and its decision log. See docs/expert.md."""

from trajectory.mql5.decision_log import DecisionLog, read_decision_log
from trajectory.mql5.writer import format_expert_name, write_expert, write_replay_expert

__all__ = ["DecisionLog", "format_expert_name", "read_decision_log", "write_expert", "write_replay_expert"]
