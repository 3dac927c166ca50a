import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neuronet import ADAM, NONE, TANH, CBufferFloat, CLayerDescription, NeuroNetError, defNeuron


def test_host_values():
    buffer = CBufferFloat([3, -1])
    assert buffer.Add(7) and buffer.AddArray(np.array([[2], [1735689601]])) and buffer.Update(1, -4)
    assert (buffer.Total(), buffer.At(0), buffer[-1]) == (5, 3, 1735689601)
    assert (buffer.Minimum(), buffer.Argmin(), buffer.Maximum(), buffer.Argmax()) == (-4, 1, 1735689601, 4)
    for fill_values, expected in (2, [2] * 5), ([1, 2], [1, 2, 0, 0, 0]), (range(9), range(5)):
        buffer.Fill(fill_values)
        assert_array_equal(buffer, expected)
    buffer.BufferInit(100, 9)
    buffer.Random(-1, 1, seed=0)
    assert -1 <= buffer.Minimum() < -0.8 and 0.8 < buffer.Maximum() <= 1
    assert buffer.Clear() and buffer.Total() == 0


def test_maximum_and_minimum_of_a_range_return_indices():
    buffer = CBufferFloat([9, 1, 5, 5, -2, 7])
    assert (buffer.Maximum(1, 4), buffer.Maximum(1, 100), buffer.Maximum(0, -1), buffer.Minimum(2, 2)) == (2, 5, 0, 2)
    with pytest.raises(NeuroNetError, match="start 6 and count 1"):
        buffer.Maximum(6, 1)


def test_device_copy():
    buffer = CBufferFloat([1, 2])
    with pytest.raises(NeuroNetError, match="call BufferCreate first"):
        buffer.BufferRead()
    assert buffer.BufferCreate() and buffer.GetIndex() != -1
    for writes, expected in (False, [1, 2]), (True, [5, 2]):
        buffer.Update(0, 5)
        if writes:
            buffer.BufferWrite()
        buffer.BufferRead()
        assert_array_equal(buffer, expected)
    assert buffer.BufferFree() and (buffer.GetIndex(), buffer.GetOpenCL()) == (-1, None)


@pytest.mark.parametrize("values", [[], [0.1, 1735689601]])
def test_save_and_load(values, tmp_path):
    loaded = CBufferFloat([9])
    assert CBufferFloat(values).Save(tmp_path / "buffer") and loaded.Load(tmp_path / "buffer")
    assert_array_equal(loaded, values)


def test_a_description_has_the_originals_defaults_and_copies_deeply():
    source, copy = CLayerDescription(), CLayerDescription()
    assert (source.type, source.batch, source.activation, source.optimization) == (defNeuron, 10000, TANH, ADAM)
    source.windows.append(3600)
    assert copy.windows == []
    source.count, source.batch, source.activation, source.units = np.int64(4), 1e3, None, np.array([1, 2])
    copy.Copy(source)
    source.windows.append(60)
    assert copy == CLayerDescription(count=4, batch=1000, activation=NONE, windows=[3600], units=[1, 2])
