"""A trained SEAL: the population, the adversary, and the state needed to decide or to resume training."""

from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath
from neuronet.formats.container import nest_arrays, read_model, unnest_arrays, write_model
from neuronet.formats.content import NetContent
from trajectory.bars.profile import DataProfile
from trajectory.bars.series import Float64Array
from trajectory.bars.symbols import is_same_symbol
from trajectory.seal.calibration import ConfidenceCalibration
from trajectory.seal.nets import ValueNet
from trajectory.seal.rewards import ACTION_SIDES, SCENARIOS, Int64Array
from trajectory.seal.settings import SealSettings
from trajectory.seal.state import STATE_SIZE
from trajectory.terms.symbol_terms import SymbolTerms

KIND = "seal"
MAX_Z_SCORE = 5.0  # standard deviations


class SealMetadata(msgspec.Struct, forbid_unknown_fields=True):
    settings: SealSettings
    seed: int
    timeframe: int
    terms: list[SymbolTerms]
    profiles: list[DataProfile]
    boundary: int  # every bar that training saw opened before this
    fingerprint: str  # of the transitions, so that only the same data resumes
    mean: list[float]
    deviation: list[float]
    difficulty: float
    generation: int = 0
    fitness: list[float] = []  # of the population, which is kept fittest first
    calibration: ConfidenceCalibration = ConfidenceCalibration()
    curves: dict[str, list[float]] = {}

    @property
    def symbols(self) -> list[str]:
        return [terms.symbol for terms in self.terms]

    def get_symbol_index(self, symbol: str) -> int:
        """Return the index of `symbol` in the nets' one-hot input. A broker's suffix is ignored."""
        for index, known_symbol in enumerate(self.symbols):
            if is_same_symbol(known_symbol, symbol):
                return index
        trained_symbols = ", ".join(self.symbols) or "bars that named no symbol"
        raise NeuroNetError(
            f"the model was trained on {trained_symbols}, not on {symbol or 'unnamed bars; pass --symbol'}"
        )


class _SealContent(msgspec.Struct):
    metadata: SealMetadata = msgspec.field(name="facts")
    nets: list[NetContent]  # the population, then the adversary


@dataclass
class SealModel:
    metadata: SealMetadata
    population: list[ValueNet]  # state -> the value of HOLD, BUY and SELL
    adversary: ValueNet  # state -> the reward that a BUY and a SELL lose in each scenario
    priority: Float64Array  # of each transition that is trained on

    @staticmethod
    def from_metadata(metadata: SealMetadata, transition_count: int, device: str | None = None) -> "SealModel":
        settings, input_size = metadata.settings, STATE_SIZE + len(metadata.terms)
        seeds = np.random.default_rng(metadata.seed).integers(2**31, size=settings.population + 1).tolist()
        sizes = [len(ACTION_SIDES)] * settings.population + [2 * len(SCENARIOS)]
        *population, adversary = (
            ValueNet(input_size, *arguments, settings, device) for arguments in zip(sizes, seeds, strict=True)
        )
        return SealModel(metadata, population, adversary, np.ones(transition_count))

    def save(self, path: StrPath) -> None:
        nets = [member.net.export_state() for member in (*self.population, self.adversary)]
        arrays = nest_arrays({str(index): arrays for index, (_, arrays) in enumerate(nets)}) | {
            "priority": self.priority
        }
        write_model(path, KIND, _SealContent(self.metadata, [content for content, _ in nets]), arrays)

    @staticmethod
    def load(path: StrPath, device: str | None = None) -> "SealModel":
        content, arrays = read_model(path, KIND, _SealContent)
        if len(content.nets) != content.metadata.settings.population + 1 or "priority" not in arrays:
            raise NeuroNetError(f"{path} is damaged: a part of the model is missing")
        model = SealModel.from_metadata(content.metadata, 0, device)
        for index, member in enumerate((*model.population, model.adversary)):
            member.net.restore_state(content.nets[index], unnest_arrays(arrays, str(index)))
        model.priority = arrays["priority"]
        return model

    def build_inputs(self, symbol: Int64Array, state: Float64Array) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return the nets' input, and whether each state is within the training range.

        The symbol is one-hot, so that the first layer's weights for it are its learned embedding.
        """
        z_scores = (state - self.metadata.mean) / self.metadata.deviation
        rows = np.hstack([z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE), np.eye(len(self.metadata.terms))[symbol]])
        return rows.astype(np.float32), np.asarray((np.abs(z_scores) <= MAX_Z_SCORE).all(axis=1))

    def select_actions(self, inputs: NDArray[np.float32]) -> tuple[Int64Array, Float64Array]:
        """Return the fittest member's actions, as indices into `ACTION_SIDES`, and the value gap between the sides."""
        value = self.population[0](inputs)
        return value.argmax(axis=1), np.abs(value[:, 1] - value[:, 2])

    def predict_sides(self, symbol: str, state: Float64Array) -> tuple[Int64Array, Float64Array, NDArray[np.bool_]]:
        """Return for each state the side, the probability that its trade wins, and whether it is in range."""
        inputs, is_in_range = self.build_inputs(np.full(len(state), self.metadata.get_symbol_index(symbol)), state)
        action, strength = self.select_actions(inputs)
        return ACTION_SIDES[action], self.metadata.calibration.compute_confidence(strength), is_in_range
