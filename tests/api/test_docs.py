"""The tables in the library's docs match the code."""

import re
from pathlib import Path

import pytest

from neuronet import constants
from neuronet.formats.nnw.mapping import DIFFERENCES, FIELDS
from neuronet.layers.neuron import REGISTRY


def read_page(name):
    return (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text(encoding="utf-8")


def test_every_layer_is_listed_with_its_fields():
    rows = re.findall(r"^\| `(def\w+)`( †)? \| (.*?) \|", read_page("layers"), re.MULTILINE)
    listed = {getattr(constants, name): (bool(mark), tuple(fields.split(", "))) for name, mark, fields in rows}
    built_in = {
        type_id: layer_class
        for type_id, layer_class in REGISTRY.items()
        if layer_class.__module__.startswith("neuronet.")
    }
    assert listed == {
        type_id: (layer_class.has_activation, layer_class.fields) for type_id, layer_class in built_in.items()
    }


@pytest.mark.parametrize("row, types", [("Exact", FIELDS.keys() - DIFFERENCES), ("Different", DIFFERENCES)])
def test_the_exact_layers_are_listed(row, types):
    listed = re.search(rf"\*\*{row}:\*\* (.*?) \|", read_page("nnw"))[1].split(", ")
    assert set(listed) == {REGISTRY[type_id].__name__.removeprefix("CNeuron") for type_id in types}
