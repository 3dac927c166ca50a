"""An agent: its nets, metadata, inputs and inference."""

from trajectory.agent.model import Agent

__all__ = ["Agent"]
