"""Converts between agents and the .nnw files of the original's experts."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from neuronet.constants import defNeuronACEEMD, defNeuronMHProbAttention, defNeuronRevInDenormOCL
from neuronet.errors import NeuroNetError
from neuronet.formats import nnw
from neuronet.net import CNet, is_nnw
from trajectory.agent.inputs import compute_input_features
from trajectory.agent.model import Agent
from trajectory.architectures import build_settings
from trajectory.bars.series import Bars, format_time
from trajectory.orders.account import get_default_deposit
from trajectory.orders.rule import default_rule
from trajectory.terms.symbol_terms import SymbolTerms

NET_NAME_BY_SUFFIX = {"Enc": "encoder", "Act": "actor", "Drc": "director", "Dir": "director", "Crt": "critic"}
NET_NAME_BY_SUFFIX |= {f"Frc{index}": f"frc{index}" for index in range(3)}
# The original never trains gamma and beta, and the first training batch is to replace its statistics.
SKIPPED_ARRAY_SUFFIXES = ".gamma", ".beta", ".seen", ".kl"
MAX_TIMESTAMP = 1 << 32


class ExpertNetFile(NamedTuple):
    path: Path
    net: nnw.OriginalNet


def select_net(agent: Agent, name: str | None) -> CNet:
    """Return the agent's net `name`. Without a name, raise with the reasons why an agent has no .nnw form."""
    names = ", ".join(agent.nets)
    if name is None:
        first_lines = {net_name: nnw.list_incompatibilities(net.layers)[:1] for net_name, net in agent.nets.items()}
        reasons = [f"{net_name} {line}" for net_name, lines in first_lines.items() for line in lines]
        reasons.append("the original does not normalise the latent state")
        raise NeuroNetError(
            f"the source is an agent, whose outputs would differ in MetaTrader ({'; '.join(reasons)}). "
            f"Run it there with `neuronet export` or `neuronet trade`, or extract one net with --net: {names}"
        )
    if name not in agent.nets:
        raise NeuroNetError(f"the agent has no net {name!r}; it has {names}")
    return agent.nets[name]


def read_expert_nets(encoder_path: Path, warm_start: bool) -> dict[str, ExpertNetFile]:
    """Read an expert's ...Enc.nnw file and those of its other files that exist, by net name."""
    if not is_nnw(encoder_path) or not encoder_path.stem.endswith("Enc"):
        raise NeuroNetError(f"with --bars, name an expert's encoder, such as LightGTSEnc.nnw, not {encoder_path.name}")
    files = {}
    for suffix, name in NET_NAME_BY_SUFFIX.items():
        path = encoder_path.with_stem(encoder_path.stem.removesuffix("Enc") + suffix)
        if path == encoder_path or path.exists():
            files[name] = ExpertNetFile(path, nnw.read_net(path))
    differences = [f"{name} {line}" for name, file in files.items() for line in file.net.differences]
    differences.append("the original does not normalise the latent state")
    nnw.validate_equivalence(encoder_path, differences, warm_start)
    return files


def create_agent(
    files: Mapping[str, ExpertNetFile],
    overrides: Mapping[str, Any],
    bars: Bars,
    start: int,
    terms: SymbolTerms,
    spread: float | None,
) -> Agent:
    """Return an agent with the weights in `files`, scaled to bars[start:]. `overrides` are its settings."""
    encoder_types = {description.type for description in files["encoder"].net.content.layers}
    arch = "aceformer" if defNeuronMHProbAttention in encoder_types else "lightgts"
    settings = build_settings(arch, dict(overrides))
    if settings.Features:
        raise NeuroNetError("the original's experts use only the nine standard features: remove the setting Features")
    deposit = get_default_deposit(terms.currency)
    features, rule = (
        compute_input_features(bars, settings, [])[start:],
        default_rule(bars[start:], terms, deposit),
    )
    agent = Agent.create(arch, settings, bars[start:], features, terms, rule, deposit, spread=spread)
    for name, net in agent.nets.items():
        if name in files:
            _copy_weights(net, files[name])
        elif name in NET_NAME_BY_SUFFIX.values():
            warnings.warn(f"there is no file for the {name}, so it starts with random weights", stacklevel=2)
    # The files do not store the training period, so every bar before the time of saving counts as in-sample.
    save_time = max(file.net.content.header.time for file in files.values())
    if 0 < save_time < MAX_TIMESTAMP:
        agent.metadata.record_trained_period(0, save_time)
        warnings.warn(
            f"the files were saved at {format_time(save_time)}; earlier bars count as in-sample", stacklevel=2
        )
    else:
        warnings.warn("the files store no time of saving: test only on bars they were not trained on", stacklevel=2)
    return agent


def _copy_weights(net: CNet, file: ExpertNetFile) -> None:
    layers = [(index, layer) for index, layer in enumerate(net.layers) if layer.Type() != defNeuronACEEMD]
    stored_descriptions, weights = file.net.content.layers, {}
    if len(layers) != len(stored_descriptions):
        raise NeuroNetError(f"{file.path}: expected {len(layers)} layers, got {len(stored_descriptions)}")
    for stored_index, ((index, layer), stored) in enumerate(zip(layers, stored_descriptions, strict=True)):
        location = f"{file.path}: layer {stored_index}"
        if stored.type != layer.Type():
            raise NeuroNetError(f"{location} has type {stored.type:#x}, expected {layer.Type():#x}")
        for field in layer.fields:
            actual, expected = stored.get_field(field), layer.GetLayerInfo().get_field(field)
            # RevIN's `layers` is a layer index, which ACEEMD shifts.
            if actual != expected and (stored.type, field) != (defNeuronRevInDenormOCL, "layers"):
                raise NeuroNetError(
                    f"{location} has {field} {actual}, expected {expected}; pass the expert's constants with --config"
                )
        for suffix, _ in layer.iterate_arrays(""):
            if not suffix.endswith(SKIPPED_ARRAY_SUFFIXES):
                weights[f"{index}{suffix}"] = file.net.weights[f"{stored_index}{suffix}"]
    net.set_weights(weights)
