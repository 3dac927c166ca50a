import ast
import re
from pathlib import Path

import neuronet.layers
from neuronet import constants
from neuronet.engine.graph import Graph
from neuronet.layers.neuron import REGISTRY

KERNEL_CALL_METHODS = {method.__name__ for method in (Graph.op, Graph.record_call, Graph.tape_kernels)}


def test_layers_call_kernels_only_through_ops():
    """The ONNX export translates the kernels that neuronet/ops calls, so a layer must not add its own."""
    direct_calls = [
        f"{path.name}:{node.lineno}"
        for path in Path(neuronet.layers.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in KERNEL_CALL_METHODS
    ]
    assert direct_calls == []


def test_documented_fields_match_each_layer_class():
    page = (Path(__file__).parents[2] / "docs/layers.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(def\w+)`( †)? \| (.*?) \|", page, re.MULTILINE)
    documented = {getattr(constants, name): (tuple(fields.split(", ")), bool(mark)) for name, mark, fields in rows}
    assert documented == {
        type_id: (layer_class.fields, layer_class.has_activation)
        for type_id, layer_class in REGISTRY.items()
        if layer_class.__module__.startswith("neuronet.")
    }
