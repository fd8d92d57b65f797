"""`--dims`: the sizes at which to check a model's named axes."""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from onnxforge.errors import ForgeError
from onnxforge.inference import ValueFacts
from onnxforge.inference.symbols import names_in, substitute
from onnxforge.model import Model
from onnxforge.validation.findings import Finding
from onnxforge.wording import quoted, suggest

DimSizes = Mapping[str, Sequence[int]]
"""The sizes to try, by the name of an axis."""

MAX_COMBINATIONS = 64

_ITEM = re.compile(r"(.+)=(\s*\d{1,18}\s*(?:,\s*\d{1,18}\s*)*),?", re.DOTALL | re.ASCII)


def parse_dims(items: Iterable[str]) -> dict[str, list[int]]:
    """Read items such as `batch=1,3`. A name that is repeated gets all its sizes."""
    dims: dict[str, list[int]] = {}
    for item in items:
        match = _ITEM.fullmatch(item)
        if match is None or "=" in match[1]:
            raise ForgeError(
                f"--dims {quoted(item)}: write NAME=1,3 in whole numbers, and repeat the option "
                "for each name"
            )
        dims.setdefault(match[1].strip(), []).extend(map(int, match[2].split(",")))
    return dims


def combinations(dims: DimSizes) -> list[dict[str, int]]:
    """Return each way to give every name one of its sizes, or refuse sizes that cannot be."""
    choices = {}
    for name, sizes in dims.items():
        try:
            choices[name] = list(dict.fromkeys(map(operator.index, sizes)))
        except TypeError:
            choices[name] = []
        if not choices[name] or not all(0 <= size < 2**63 for size in choices[name]):
            raise ForgeError(f"the axis {quoted(name)} needs a list of sizes, not {sizes!r}")
    if (count := math.prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        raise ForgeError(f"the sizes make {count} combinations, and {MAX_COMBINATIONS} are allowed")
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def axis_names(model: Model) -> list[str]:
    """Return the names of the open axes of the model's inputs, also those within formulas."""
    shapes = (ValueFacts.from_type(value.type).shape or () for value in model.proto.graph.input)
    symbols = [size for shape in shapes for size in shape if isinstance(size, str)]
    return list(dict.fromkeys([*symbols, *(name for size in symbols for name in names_in(size))]))


def sized_inputs(
    model: Model, sizes: Mapping[str, int], fixed: Mapping[str, ValueFacts]
) -> dict[str, ValueFacts]:
    """Return the `fixed` inputs, and the others that have these axes, at these sizes."""
    known = axis_names(model)
    for name in sizes:
        if name not in known:
            hint = suggest(name, known) or f" Its inputs have: {', '.join(known) or 'none'}."
            raise ForgeError(f"{model.label}: no input has an axis called {quoted(name)}.{hint}")
    inputs = dict(fixed)
    for value in model.proto.graph.input:
        declared = ValueFacts.from_type(value.type)
        shape = tuple(substitute(size, sizes) for size in declared.shape or ())
        if value.name in fixed:
            given = fixed[value.name].shape or ()
            if any(isinstance(a, int) and a != b for a, b in zip(shape, given, strict=False)):
                raise ForgeError(
                    f"{model.label}: the input {quoted(value.name)} is given the shape "
                    f"{list(given)}, which does not have {describe(sizes)}"
                )
        elif shape != (declared.shape or ()):
            inputs[value.name] = declared._replace(shape=shape)
    return inputs


def describe(sizes: Mapping[str, int]) -> str:
    """Word one combination: "batch=3, sequence=5"."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def not_yet_found(
    found: Iterable[Finding], sizes: Mapping[str, int], known: Iterable[Finding]
) -> list[Finding]:
    """Return the findings that are new at these sizes, each saying so."""
    seen = set(map(_identity, known))
    prefix = f"with {describe(sizes)}: " if sizes else ""
    new = (finding for finding in found if _identity(finding) not in seen)
    return [replace(finding, message=prefix + finding.message) for finding in new]


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.rule, finding.severity, finding.position, finding.tensor, finding.graph
