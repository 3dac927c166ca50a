"""Recorded passes: the pool, its two file formats, and the dataset for Study. See docs/trajectories.md."""

from trajectory.replay.dataset import TrajectoryDataset, load_trajectory_dataset
from trajectory.replay.passes import FeatureSeries, SState, STrajectory

__all__ = ["TrajectoryDataset", "SState", "STrajectory", "FeatureSeries", "load_trajectory_dataset"]
