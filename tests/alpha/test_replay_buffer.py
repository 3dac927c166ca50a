import numpy as np

from trajectory.learning.actor_critic.replay_buffer import ReplayBuffer


def fill_buffer(buffer, times, gap_before=None):
    for time in times:
        if time == gap_before:
            buffer.mark_gap()
        buffer.append_bar({"time": np.int64(time), "z": np.full(2, time, np.float32)})
    return buffer


def get_closed_times(buffer):
    return buffer.columns["time"][buffer.get_closed_indices()].tolist()


def test_closed_transitions_span_no_gap_and_no_missing_bar():
    buffer = fill_buffer(ReplayBuffer(10, 3), range(20), gap_before=12)
    assert get_closed_times(buffer) == [7, 8, 12, 13, 14, 15, 16]
    successors = buffer.get_successors(buffer.get_closed_indices())
    assert buffer.columns["z"][successors[-1], 0].tolist() == [17, 18, 19]


def test_a_restored_buffer_continues_like_the_original():
    for size, expected in (10, [12, 13, 14, 15, 16, 17, 18]), (4, [15, 16, 17, 18]):
        restored = ReplayBuffer(size, 3)
        restored.restore_state(fill_buffer(ReplayBuffer(10, 3), range(20), gap_before=12).export_state())
        assert get_closed_times(fill_buffer(restored, [20, 21])) == expected
