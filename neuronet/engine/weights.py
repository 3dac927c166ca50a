"""A net's weights, gradients, optimizer moments and running statistics, in one device buffer."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neuronet.engine.device import Device
from neuronet.engine.memory import BufferView, Float32Array, align_size
from neuronet.engine.recurrent import RecurrentState
from neuronet.errors import NeuroNetError

BYTES_PER_WEIGHT = 16  # its value, its gradient and two moments
MAX_SAVED_WEIGHTS = 350_000_000  # with their moments they fill the 4 GB of a model file
NORM_CHUNK_COUNT = 256


class State:
    """An array that a layer stores and saves, but that has no gradient."""

    view: BufferView
    owner: "Weights"
    layer_index: int

    def __init__(self, *shape: int, value: ArrayLike = 0.0) -> None:
        self.shape, self.value = shape, value

    def count_words(self, device: Device) -> int:
        return math.prod(self.shape)

    def compute_offsets(self, device: Device) -> NDArray[np.intp]:
        """Return each value's offset on `device`, in the original's order and shape."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def create_initial_values(self, rng: np.random.Generator) -> ArrayLike:
        return self.value


class Parameter(State):
    """A trainable array. With `fan_in` it is initialized uniformly on +-1/sqrt(fan_in + 1), otherwise to `value`."""

    def __init__(self, *shape: int, fan_in: int | None = None, value: ArrayLike = 0.0) -> None:
        super().__init__(*shape, value=value)
        self.fan_in = fan_in

    def create_initial_values(self, rng: np.random.Generator) -> ArrayLike:
        return self.value if self.fan_in is None else rng.uniform(-1, 1, self.shape) / math.sqrt(self.fan_in + 1)


class Module:
    """A component of a layer. Its arrays are found through its attributes, so it needs no save or update code."""

    def iterate_arrays(self, path: str) -> Iterator[tuple[str, State]]:
        """Yield every array with its dotted name below `path`."""
        return ((name, value) for name, value in _walk_attributes(path, self) if isinstance(value, State))

    def iterate_states(self, path: str) -> Iterator[tuple[str, RecurrentState]]:
        """Yield every recurrent state with its dotted name below `path`."""
        return ((name, value) for name, value in _walk_attributes(path, self) if isinstance(value, RecurrentState))

    def clear_states(self) -> None:
        for _, state in self.iterate_states(""):
            state.clear()


def _walk_attributes(path: str, value: Any) -> Iterator[tuple[str, State | RecurrentState]]:
    """An attribute `w` takes its owner's name. Private attributes are skipped."""
    if isinstance(value, State | RecurrentState):
        yield path, value
    elif isinstance(value, Module):
        for name, attribute in vars(value).items():
            if not name.startswith("_"):
                yield from _walk_attributes(path if name == "w" else f"{path}.{name}", attribute)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _walk_attributes(f"{path}.{index}", item)


def compute_weight_limit(device: Device) -> int:
    return min(device.max_buffer_bytes // BYTES_PER_WEIGHT, MAX_SAVED_WEIGHTS)


class Weights:
    """The buffer is [weights | statistics | first moments | second moments | gradient | counters].

    `spans[i]` is the (offset, size) of layer i's weights, and `versions[i]` counts the changes to them.
    """

    def __init__(self, device: Device, layers: Sequence[Module], seed: int | None) -> None:
        self.device, self.versions = device, [0] * len(layers)
        layer_arrays = [dict(layer.iterate_arrays(str(index))) for index, layer in enumerate(layers)]
        self.arrays = {name: array for arrays in layer_arrays for name, array in arrays.items()}
        self.parameters = {name: array for name, array in self.arrays.items() if isinstance(array, Parameter)}
        word_counts = {name: align_size(array.count_words(device)) for name, array in self.arrays.items()}
        total_words, limit = sum(word_counts.values()), compute_weight_limit(device)
        if total_words > limit:
            raise NeuroNetError(f"the net needs {total_words:,} weights; the limit is {limit:,} on {device.name}")
        sizes = [sum(word_counts[name] for name in arrays if name in self.parameters) for arrays in layer_arrays]
        self.spans = list(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))
        self.size = sum(sizes)

        counter_sizes = align_size(len(layers)), *[align_size(1)] * 3, NORM_CHUNK_COUNT
        section_sizes = [total_words, *[self.size] * 3, *counter_sizes]
        self.storage = BufferView.create_zeros(device, sum(section_sizes))
        sections = list(map(self.storage.get_slice, itertools.accumulate(section_sizes, initial=0), section_sizes))
        self.values, self.first_moments, self.second_moments, self.gradient, self.steps = sections[:5]
        self.random, self.learning_rate, self.gradient_scale, self.squared_norms = sections[5:]

        offset, rng = 0, np.random.default_rng(seed)
        host_values = np.zeros(total_words, np.float32)
        for name, array in {**self.parameters, **self.arrays}.items():
            array.view = self.values.get_slice(offset, word_counts[name])
            array.owner, array.layer_index = self, int(name.partition(".")[0])
            host_values[offset + array.compute_offsets(device)] = array.create_initial_values(rng)
            offset += word_counts[name]
        self.values.write(host_values)
        self.random.write(np.array([rng.integers(2**32), 0], np.uint32))

    def read_arrays(self, arrays: Mapping[str, State], section: BufferView | None = None) -> dict[str, Float32Array]:
        """Return the values of `arrays`, or their slices of another `section`, in the original's order and shapes."""
        if not arrays:
            return {}
        values = (section or self.values).read()
        return {name: values[array.view.offset + array.compute_offsets(self.device)] for name, array in arrays.items()}

    def write_arrays(
        self, arrays: Mapping[str, State], values: Mapping[str, ArrayLike], section: BufferView | None = None
    ) -> None:
        """Set those of `arrays` that `values` names, or their slices of another `section`."""
        if not values:
            return
        section = section or self.values
        host_values = section.read()
        for name in values:
            if name not in arrays:
                raise NeuroNetError(f"there is no array named {name}")
            array, new_values = arrays[name], np.asarray(values[name], np.float32)
            if new_values.size != math.prod(array.shape):
                raise NeuroNetError(f"array {name}: expected {math.prod(array.shape)} values, got {new_values.size}")
            if not np.isfinite(new_values).all():
                raise NeuroNetError(f"{name} holds values that are not finite")
            host_values[array.view.offset + array.compute_offsets(self.device)] = new_values.reshape(array.shape)
        section.write(host_values)
        self.increment_versions({arrays[name].layer_index for name in values})

    def increment_versions(self, layer_indices: Iterable[int]) -> None:
        for index in layer_indices:
            self.versions[index] += 1

    def get_layer_arrays(self, first_index: int, layer_count: int) -> dict[str, State]:
        """Return the arrays of consecutive layers, renamed so that layer `first_index` is layer 0."""
        return {
            f"{array.layer_index - first_index}{name.removeprefix(str(array.layer_index))}": array
            for name, array in self.arrays.items()
            if first_index <= array.layer_index < first_index + layer_count
        }

    def _get_sections(
        self, layer_index: int | None
    ) -> tuple[dict[str, tuple[dict[str, State], BufferView]], dict[str, BufferView]]:
        """Return (arrays, section) by stored prefix, and the counters by stored name."""
        first_index, layer_count = (0, len(self.spans)) if layer_index is None else (layer_index, 1)
        arrays = self.get_layer_arrays(first_index, layer_count)
        parameters: dict[str, State] = {name: array for name, array in arrays.items() if isinstance(array, Parameter)}
        sections = {
            "": (arrays, self.values),
            "m/": (parameters, self.first_moments),
            "v/": (parameters, self.second_moments),
        }
        return sections, {
            "steps": self.steps.get_slice(first_index, layer_count),
            "random": self.random.get_slice(0, 2),
        }

    def export_arrays(self, layer_index: int | None = None) -> dict[str, NDArray[Any]]:
        """Return all that resumed training needs, for the net or for one layer, in a device-independent form."""
        sections, counters = self._get_sections(layer_index)
        stored = {
            prefix + name: values
            for prefix, (arrays, section) in sections.items()
            for name, values in self.read_arrays(arrays, section).items()
        }
        return stored | {name: view.read(np.uint32) for name, view in counters.items()}

    def restore_arrays(self, stored: Mapping[str, NDArray[Any]], layer_index: int | None = None) -> None:
        sections, counters = self._get_sections(layer_index)
        expected_names = {*counters, *(prefix + name for prefix, (arrays, _) in sections.items() for name in arrays)}
        if mismatches := set(stored) ^ expected_names:
            raise NeuroNetError(
                f"the stored arrays do not match the layers: {min(mismatches)} is missing or unexpected"
            )
        for name, view in counters.items():
            if stored[name].dtype != np.uint32 or stored[name].shape != (view.size,):
                raise NeuroNetError(f"the stored counter {name} is malformed: expected {view.size} uint32 values")
            view.write(stored[name])
        for prefix, (arrays, section) in sections.items():
            self.write_arrays(arrays, {name: stored[prefix + name] for name in arrays}, section)
