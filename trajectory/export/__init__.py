"""Exports an agent as an ONNX model and an MQL5 expert. Importing this package requires the extra [onnx]."""

from trajectory.export.model import build_agent_model
from trajectory.export.writer import export_agent

__all__ = ["build_agent_model", "export_agent"]
