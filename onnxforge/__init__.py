"""Make ONNX models to test with.

This module is the whole public API. Names load on first use, so that importing onnxforge costs
nothing until numpy and onnx are needed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_PUBLIC_NAMES = {
    "bundle": ("pack", "unpack"),
    "errors": ("ForgeError",),
    "faults": ("inject_fault",),
    "graph": ("Graph", "Value", "register_ops"),
    "model": ("ExternalData",),
    "model.index": ("Expectation",),
    "recipes": (
        "BuildError",
        "BuildResult",
        "Context",
        "Family",
        "Recipe",
        "RecipeResult",
        "UnsupportedError",
        "family",
        "recipe",
    ),
    "targets": ("build",),
    "validation": ("validate",),
    "weights": ("TensorReport", "WeightsResult", "restore_weights", "sparsify", "strip_weights"),
}
_LAYER_OF = {name: layer for layer, names in _PUBLIC_NAMES.items() for name in names}

if not TYPE_CHECKING:  # A visible __getattr__ would hide misspelt names from type checkers.
    __all__ = sorted(_LAYER_OF)

    def __getattr__(name):
        if name not in _LAYER_OF:
            raise AttributeError(f"module 'onnxforge' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"onnxforge.{_LAYER_OF[name]}"), name)
        return value

    def __dir__():
        return __all__
