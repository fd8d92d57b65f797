"""`Form`: the style, the quantization and the static sizes that a build asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxforge.errors import UnsupportedError

STYLES = ("plain", "export", "fused", "onnxruntime")
QUANTIZATIONS = ("none", "dynamic", "qdq", "int4")
DTYPES = ("float32", "float16", "bfloat16")
MICROSOFT = "com.microsoft"

_OLDEST_OPSETS = {
    "style=export": 13,
    "style=fused": 23,
    "style=onnxruntime": 17,
    "quantize=dynamic": 13,
    "quantize=qdq": 13,
    "quantize=int4": 21,
    "dtype=bfloat16": 22,
}
_FIRST_OPSET_WITH_HALF_SCALES = 19
_NOTHING_TO_CHANGE = {
    "style=export": "its plain graph already has the norms and activations that torch exports",
    "style=fused": "it has no attention, RMS norm or GELU that a standard operator computes",
    "style=onnxruntime": "it has nothing that an operator of onnxruntime computes",
}
_LONGEST_AXIS = 2**20
_SIZE = re.compile(r"\s*([^:=]*?)\s*[:=]\s*([0-9]{1,18})\s*")


@dataclass(frozen=True)
class Form:
    """How the models of one folder are written. It never changes what they compute.

    Attributes:
        style: Which operators the blocks write.
        quantize: How weights and activations are quantized.
        dims: The static size of each axis, or None to leave the axes symbolic.
        applied: The parameters, of "style" and "quantize", that have changed some graph.
        free_axes: The axes that `dims` could have named, in the graphs so far.
    """

    style: str = "plain"
    quantize: str = "none"
    dims: Mapping[str, int] | None = None
    applied: set[str] = field(default_factory=set)
    free_axes: set[str] = field(default_factory=set)

    @property
    def is_default(self) -> bool:
        """Whether the graphs are written as the builder makes them."""
        return (self.style, self.quantize, self.dims) == ("plain", "none", None)

    def oldest_opsets(self, dtype: str) -> dict[str, int]:
        """The opset that each part of the form needs, by its `--set`."""
        parts = (f"style={self.style}", f"quantize={self.quantize}", f"dtype={dtype}")
        opsets = {part: _OLDEST_OPSETS[part] for part in parts if part in _OLDEST_OPSETS}
        if self.quantize == "qdq" and dtype == "float16":
            opsets["quantize=qdq with dtype=float16"] = _FIRST_OPSET_WITH_HALF_SCALES
        return opsets

    def check_applied(self) -> None:
        """Refuse a style or a quantization that changed nothing, and an unknown axis."""
        for name in self.dims or ():
            if name not in self.free_axes:
                axes = ", ".join(sorted(self.free_axes))
                raise UnsupportedError(f"dims names {name!r}, but the axes to set are {axes}")
        if self.style != "plain" and "style" not in self.applied:
            part = f"style={self.style}"
            raise UnsupportedError(f"{part} does not apply: {_NOTHING_TO_CHANGE[part]}")
        if self.quantize != "none" and "quantize" not in self.applied:
            raise UnsupportedError(
                f"quantize={self.quantize} does not apply: no MatMul has a weight"
            )


def parse_dims(text: str) -> dict[str, int]:
    """Read `batch_size:1,sequence_length:8`."""
    sizes: dict[str, int] = {}
    for item in text.strip().removesuffix(",").split(","):
        if not (match := _SIZE.fullmatch(item)) or not match[1]:
            raise UnsupportedError(
                f"dims has {item.strip()!r}, but takes names with whole sizes, "
                "as in batch_size:1,sequence_length:8"
            )
        name, size = match[1], int(match[2])
        if sizes.setdefault(name, size) != size:
            raise UnsupportedError(f"dims gives {name} two sizes")
        if size > _LONGEST_AXIS:
            raise UnsupportedError(f"dims gives {name} a size above the limit of {_LONGEST_AXIS:,}")
        if size == 0 and not name.startswith("past_"):
            raise UnsupportedError(f"dims gives {name} the size 0, which only a cache can have")
    return sizes
