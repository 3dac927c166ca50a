"""A forward-only implementation of every layer in float64 NumPy. It shares no code with the product.

With the original's bugs switched on it reproduces the outputs of the original's kernels (test_vectors.py).
With them off it defines what the product must compute (tests/layers).
"""

import pkgutil
from importlib import import_module

from tests.reference.scope import ORIGINAL_BUGS, REFERENCE_LAYERS, Scope, register_reference, run_forward

__all__ = ["ORIGINAL_BUGS", "REFERENCE_LAYERS", "Scope", "register_reference", "run_forward"]

for _module in pkgutil.iter_modules(__path__):  # importing a module registers its layers
    if not _module.name.startswith("test_"):
        import_module(f"{__name__}.{_module.name}")
