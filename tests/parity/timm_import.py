"""timm, imported without torchvision, whose wheels do not load beside the CPU build of torch.

timm needs torchvision only for image transforms and frozen norms, which no test uses. The
stand-ins are removed after the import, so that transformers still finds no torchvision.
"""

import enum
import sys
import types

_SUBMODULES = ("ops", "ops.misc", "transforms", "transforms.functional", "datasets")
_MODULES = ("torchvision", *(f"torchvision.{name}" for name in _SUBMODULES))


class _StandIn(types.ModuleType):
    InterpolationMode = enum.Enum(
        "InterpolationMode", "NEAREST BILINEAR BICUBIC BOX HAMMING LANCZOS"
    )

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return sys.modules.get(f"{self.__name__}.{name}") or type(name, (), {})


sys.modules.update({name: _StandIn(name) for name in _MODULES})
try:
    import timm
finally:
    for name in _MODULES:
        del sys.modules[name]

__all__ = ["timm"]
