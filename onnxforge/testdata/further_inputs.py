"""Inputs beyond the first: another shape, other ranges of values, and defaults overridden."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.testdata.dims import SECOND_SIZES
from onnxforge.testdata.inputs import InputSet, InputSpec, input_sets
from onnxforge.testdata.runtime_values import describe

Variation = Literal["large", "small", "signed"]

# The factors to try in turn. They are powers of two, so every machine gets the same bits.
_FACTORS: dict[Variation, tuple[float, ...]] = {
    "large": (8, 32, 128),
    "small": (2**-8,),
    "signed": (4, -4, 128, -128, 2**-8),
}
VARIATIONS = tuple(_FACTORS)
# Before this IR version, every initializer had to be listed as an input.
_FIRST_IR_WITH_DEFAULTS = 4
_MAX_OVERRIDDEN_ITEMS = 2**18


def fitting_inputs(model: Model, spec: InputSpec) -> list[InputSet]:
    """Return `input_sets` without those that the model cannot take."""
    with suppress(ForgeError):  # Such as a size that an input does not allow.
        return [inputs for inputs in input_sets(model, spec) if inputs.fits]
    return []


def second_shape(model: Model, spec: InputSpec, first: InputSet) -> list[InputSet]:
    """Return inputs of other sizes than the first, if the model leaves any open."""
    if not first.has_open_sizes:
        return []
    shapes = [describe(value) for value in first.values.values()]
    others = fitting_inputs(model, replace(spec, usual_sizes=SECOND_SIZES))[:1]
    return [other for other in others if list(map(describe, other.values.values())) != shapes]


def overriding_defaults(model: Model, spec: InputSpec) -> list[InputSet]:
    """Return inputs that also give the float inputs that have a default, such as a LoRA's."""
    graph = model.proto.graph
    names = {info.name for info in graph.input} - spec.values.keys()
    defaults = [
        tensor
        for tensor in graph.initializer
        if tensor.name in names and DTYPES[tensor.data_type].kind == "float"
    ]
    count = sum(math.prod(tensor.dims) for tensor in defaults)
    too_old = model.proto.ir_version < _FIRST_IR_WITH_DEFAULTS
    if not defaults or too_old or count > _MAX_OVERRIDDEN_ITEMS:
        return []
    arrays = {tensor.name: model.array(tensor) for tensor in defaults}
    # Half of a default keeps its sign, which a variance or a scale needs.
    halved = {
        name: (array.astype(np.float64) / 2).astype(array.dtype)
        for name, array in arrays.items()
        if array.any()
    }
    drawn = tuple(name for name in arrays if name not in halved)
    return fitting_inputs(model, replace(spec, values={**spec.values, **halved}, drawn=drawn))[:1]


def varied_values(first: InputSet, variation: Variation) -> Iterator[InputSet]:
    """Yield the inputs with those floats rescaled that no operator restricts."""
    for factor in _FACTORS[variation] if first.unrestricted else ():
        values = dict(first.values)
        for name in first.unrestricted:
            array = np.asarray(values[name])
            wide = array.astype(np.float64)
            wide = np.abs(wide) if variation == "signed" else wide
            values[name] = np.asarray(wide * factor).astype(array.dtype)
        yield replace(first, values=values)
