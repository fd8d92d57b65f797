"""All the architectures, gathered from the family packages."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache

from onnxforge.architectures.architecture import Architecture

FAMILIES = ("encoders", "decoders", "seq2seq", "vision", "audio", "multimodal")

# Architectures that users know from optimum and that have no recipe so far.
PLANNED = frozenset(
    {
        "default-timm-config",
        "detr",
        "donut",
        "dpt",
        "groupvit",
        "latent-consistency",
        "layoutlmv3",
        "levit",
        "longt5",
        "mobilevit",
        "perceiver_text",
        "perceiver_vision",
        "pix2struct",
        "sew_d",
        "stable-diffusion",
        "stable-diffusion-xl",
        "swin",
        "table-transformer",
        "wav2vec2-conformer",
        "wavlm",
    }
)


@cache
def all_architectures() -> Mapping[str, Architecture]:
    """Every architecture by its name, in alphabetical order."""
    found = {entry.name: entry for family in FAMILIES for entry in family_members(family)}
    return dict(sorted(found.items()))


def family_members(family: str) -> Iterator[Architecture]:
    """The architectures that the modules of one family list as their `ARCHITECTURES`."""
    package = importlib.import_module(f"{__package__}.{family}")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        yield from getattr(importlib.import_module(module.name), "ARCHITECTURES", ())
