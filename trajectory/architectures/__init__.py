"""An architecture is a module with `DEFAULTS` (its default settings) and `CreateDescriptions(settings)`.

Optional: `LEARNING_RATE_FACTORS` by net name, and `initialize_weights(name, net)` for a new net.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from neuronet.description import CLayerDescription
from neuronet.errors import NeuroNetError
from neuronet.net import CNet
from trajectory import ideas
from trajectory.config import apply_overrides
from trajectory.settings import Settings

ARCHITECTURES = ("lightgts", "aceformer", "mamba4cast", "chimera")
Descriptions = dict[str, list[CLayerDescription]]
"""By net name: encoder, actor, director, critic, and any forecast heads as frc0, frc1 and so on."""


def _load_architecture(arch: str) -> tuple[dict[str, Any], Callable[[Settings], Descriptions]]:
    if arch in ARCHITECTURES:
        module = importlib.import_module(f"{__name__}.{arch}")
        return module.DEFAULTS, module.CreateDescriptions
    if arch not in ideas.architecture:
        choices = ", ".join((*ARCHITECTURES, *ideas.architecture))
        raise NeuroNetError(f"there is no architecture {arch!r}: choose from {choices}, or import your own in --config")
    return {}, ideas.architecture[arch]


def _get_optional_attribute(arch: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{arch}"), name, None) if arch in ARCHITECTURES else None


def build_settings(arch: str, overrides: Mapping[str, Any] | None = None) -> Settings:
    return apply_overrides(Settings(), _load_architecture(arch)[0] | dict(overrides or {}))


def build_descriptions(arch: str, settings: Settings) -> Descriptions:
    return _load_architecture(arch)[1](settings)


def get_learning_rate_factor(arch: str, net_name: str) -> float:
    return float((_get_optional_attribute(arch, "LEARNING_RATE_FACTORS") or {}).get(net_name, 1))


def initialize_architecture_weights(arch: str, net_name: str, net: CNet) -> None:
    if initialize_weights := _get_optional_attribute(arch, "initialize_weights"):
        initialize_weights(net_name, net)
