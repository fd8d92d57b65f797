"""Shapes that the caller fixes for a model's inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from onnxforge.errors import ForgeError
from onnxforge.inference import ValueFacts, conflict
from onnxforge.model import Model
from onnxforge.wording import as_text, suggest

InputShapes = Mapping[str, Sequence[int]]

_SIZE = r"\s*\d{1,18}\s*"
_INPUT_SHAPE = re.compile(rf"(.+):\s*\[((?:{_SIZE},)*{_SIZE},?|\s*)\]\s*", re.DOTALL | re.ASCII)


def parse_input_shapes(items: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Read items such as `x:[1,3]`. A name may itself hold colons."""
    shapes: dict[str, tuple[int, ...]] = {}
    for item in items:
        match = _INPUT_SHAPE.fullmatch(item)
        if match is None:
            raise ForgeError(f"'{item}' is not an input shape: write NAME:[1,3], in whole numbers")
        name, shape = match[1], tuple(map(int, re.findall(r"\d+", match[2])))
        if shapes.setdefault(name, shape) != shape:
            raise ForgeError(f"the input '{name}' is given two shapes")
    return shapes


def input_names(model: Model) -> list[str]:
    """Return the names of the model's inputs."""
    return [as_text(value.name) for value in model.proto.graph.input]


def fixed_inputs(model: Model, shapes: InputShapes) -> dict[str, ValueFacts]:
    """Return the inputs that `shapes` names, with those shapes, or refuse one that cannot be."""
    declared = {value.name: ValueFacts.from_type(value.type) for value in model.proto.graph.input}
    fixed = {}
    for name, shape in shapes.items():
        if name not in declared:
            hint = suggest(name, input_names(model))
            raise ForgeError(f"{model.label}: there is no input '{name}'.{hint}")
        fixed[name] = ValueFacts.tensor(declared[name].dtype, map(int, shape))
        if min(shape, default=0) < 0 or conflict(declared[name], fixed[name]):
            raise ForgeError(
                f"{model.label}: the input '{name}' is {declared[name]}, "
                f"so it cannot have the shape {list(shape)}"
            )
    return fixed
