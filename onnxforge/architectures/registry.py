"""Finds architectures by name. Looking up one imports only the module that defines it.

That module is in a family's package, and lists it in `ARCHITECTURES`. It has the architecture's
name, with `_` for `-`, unless the package's `DEFINED_IN` names another.
"""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import ModuleType

from onnxforge.architectures.architecture import Architecture

FAMILIES = ("encoders", "decoders", "seq2seq", "vision", "audio", "multimodal", "diffusion", "timm")


def find_architecture(name: str) -> Architecture | None:
    """The architecture of exactly this name."""
    for family in FAMILIES:
        package = _package(family)
        module = getattr(package, "DEFINED_IN", {}).get(name, name.replace("-", "_"))
        if module in _module_names(package):
            for architecture in _defined_by(package, module):
                if architecture.name == name:
                    return architecture
    return None


@cache
def all_architectures() -> Mapping[str, Architecture]:
    """Every architecture by its name, in alphabetical order."""
    found = {entry.name: entry for family in FAMILIES for entry in family_members(family)}
    return dict(sorted(found.items()))


def family_members(family: str) -> Iterator[Architecture]:
    """The architectures that the modules of one family list as their `ARCHITECTURES`."""
    package = _package(family)
    for module in _module_names(package):
        yield from _defined_by(package, module)


def _package(family: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{family}")


def _module_names(package: ModuleType) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(package.__path__)]


def _defined_by(package: ModuleType, module: str) -> Sequence[Architecture]:
    return getattr(importlib.import_module(f"{package.__name__}.{module}"), "ARCHITECTURES", ())
