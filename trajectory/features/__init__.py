"""The inputs that are computed from bars."""

from trajectory.features.standard import bar_features

__all__ = ["bar_features"]
