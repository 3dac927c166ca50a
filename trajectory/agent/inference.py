"""Inference: the encoder on batches of bars, and the Actor on one."""

import numpy as np
from numpy.typing import NDArray

from neuronet import ops
from neuronet.engine.graph import Graph
from neuronet.engine.memory import Float32Array
from neuronet.engine.plan import Plan
from neuronet.engine.runtime import convert_opencl_errors
from neuronet.errors import NeuroNetError
from trajectory.agent.inputs import DeviceHistory
from trajectory.agent.nets import AgentNets

ENCODER_BATCH_SIZE = 2048


class BatchEncoder:
    """Computes z, or with `forecasts` the longest forecast, for rows of a history of `bar_count` bars."""

    def __init__(
        self,
        nets: AgentNets,
        history: DeviceHistory,
        bar_count: int,
        forecasts: bool = False,
        batch: int = ENCODER_BATCH_SIZE,
    ) -> None:
        self._bar_count, self._window_length = bar_count, nets.settings.HistoryBars
        graph = Graph(nets.device, batch, learns=False)
        self._row = graph.create_input(1)
        window = history.gather_window(self._row, self._window_length)
        self._output = (
            nets.encode_and_forecast(*window, False)[1][-1] if forecasts else nets.encode_window(*window, False)
        ).retain_values()
        self.plan = Plan(graph)
        self._cache_start, self._cache = 0, np.empty((0, 0), np.float32)

    def __call__(self, rows: NDArray[np.integer]) -> Float32Array:
        if not len(rows) or rows.min() < self._window_length - 1 or rows.max() >= self._bar_count:
            raise NeuroNetError(f"only the bars {self._window_length - 1} to {self._bar_count - 1} have a full window")
        parts = []
        for start in range(0, len(rows), self.plan.capacity):
            part = rows[start : start + self.plan.capacity]
            self._row.write(part.astype(np.uint32)[:, None])
            self.plan.run(len(part))
            parts.append(self._output.read(len(part)))
        return np.concatenate(parts)

    def get_row(self, row: int) -> Float32Array:
        """Return the output for `row`. The following rows are computed in the same batch and cached."""
        if not 0 <= row - self._cache_start < len(self._cache):
            self._cache_start, self._cache = row, self(np.arange(row, min(row + self.plan.capacity, self._bar_count)))
        output: Float32Array = self._cache[row - self._cache_start]
        return output


class LatestEncoder:
    """Computes z after the last bar with the batch kernels, because the single-sample kernels round differently."""

    def __init__(self, nets: AgentNets) -> None:
        self._window_length = bar_count = nets.settings.HistoryBars
        features = np.zeros((bar_count, nets.settings.BarDescr), np.float32)
        self._history = DeviceHistory(nets.device, features, np.zeros(bar_count, np.int64))
        self._encoder = BatchEncoder(nets, self._history, bar_count)

    def __call__(self, features: Float32Array, times: NDArray[np.int64]) -> Float32Array:
        self._history.features.write_rows(features[-self._window_length :])
        self._history.times.write_rows(times[-self._window_length :].astype(np.uint32))
        z: Float32Array = self._encoder(np.array([self._window_length - 1]))[0]
        return z


class DecisionPlan:
    """Computes one action from (account, z), or with `includes_encoder` from (account, window, times)."""

    def __init__(self, nets: AgentNets, includes_encoder: bool) -> None:
        settings, graph = nets.settings, Graph(nets.device, 1, learns=False)
        state = (
            [settings.HistoryBars * settings.BarDescr, settings.HistoryBars] if includes_encoder else [nets.latent_size]
        )
        sizes = [settings.AccountDescr, *state]
        inputs = graph.create_input(sum(sizes))
        account, *state_inputs = (ops.columns(inputs, sum(sizes[:i]), size) for i, size in enumerate(sizes))
        z = nets.encode_window(state_inputs[0], state_inputs[1], False) if includes_encoder else state_inputs[0]
        action = nets["actor"].record_forward(account, z, False)[-1].retain_values()
        self.plan = Plan(graph)
        input_values, self._write_inputs = inputs.bind_sample(to_device=True)
        self._action, self._read_action = action.bind_sample(to_device=False)
        self._parts = np.split(input_values, np.cumsum(sizes)[:-1])
        if includes_encoder:
            self._parts[2] = self._parts[2].view(np.uint32)

    @convert_opencl_errors
    def __call__(self, *values: NDArray[np.number]) -> Float32Array:
        for part, value in zip(self._parts, values, strict=True):
            part[:] = value.ravel()
        self._write_event = self._write_inputs()
        self.plan.run()
        self._read_action()
        return self._action.copy()
