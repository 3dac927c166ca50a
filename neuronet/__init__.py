"""NeuroNet.mqh on OpenCL: `from neuronet import CNet, CLayerDescription, defNeuronRoPE, TANH`.

The names are imported lazily, so that a command's --help does not initialize OpenCL.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from neuronet.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        from importlib.util import find_spec

        if name == "__all__":
            return [name for name in vars(import_module("neuronet.api")) if not name.startswith("_")]
        if not name.startswith("_") and not find_spec(f"neuronet.{name}"):
            public_names = vars(import_module("neuronet.api"))
            if name in public_names:
                return public_names[name]
        message = f"module 'neuronet' has no attribute {name!r}"
        if name.startswith(("defNeuron", "CNeuron")):
            message += (
                f": this layer type is not supported; {import_module('neuronet.builder').suggest_layer_type(name)}"
            )
        raise AttributeError(message)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
