"""onnx's own operator cases, taken from the installed package."""

import fnmatch
import importlib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxforge import Context, Recipe, UnsupportedError, family, recipe
from onnxforge.catalog.forms.constant_operands import store_settings
from onnxforge.catalog.forms.lowering import lower_model
from onnxforge.catalog.forms.portable_io import cast_edges
from onnxforge.inference import ValueFacts
from onnxforge.model.descriptions import operator_names
from onnxforge.testdata.given_values import given_value
from onnxforge.testdata.runtime_values import DataSet

_PACKAGE = "onnx.backend.test.case.node"
_WRONG_IN_ONNX = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
"""Cases whose stored output breaks the spec. Theirs is computed, as for any other model."""


def from_case(
    case: Any,
    ctx: Context,
    lower: bool = False,
    constant_operands: bool = False,
    portable_io: bool = False,
) -> onnx.ModelProto:
    """Give a case's model, with its inputs and its expected outputs as test data."""
    try:
        onnx.checker.check_model(case.model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = " ".join(str(error).split())
        raise UnsupportedError(f"onnx {onnx.__version__} rejects its own case: {cause}") from error
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    data_sets = [
        DataSet(_by_name(model.graph.input, inputs), _by_name(model.graph.output, outputs))
        for inputs, outputs in case.data_sets
    ]
    if constant_operands:
        data_sets = store_settings(model, data_sets)
    if portable_io:
        data_sets = cast_edges(model, data_sets)
    if lower:
        if ctx.opset is None:
            raise UnsupportedError("lower=true needs the opset to lower to: give --opset N")
        lower_model(model, ctx.opset)
    for data_set in data_sets:
        ctx.test_data(data_set.inputs, None if case.name in _WRONG_IN_ONNX else data_set.outputs)
    return model


def _by_name(infos: Iterable[onnx.ValueInfoProto], values: Iterable[Any]) -> dict[str, Any]:
    return {
        info.name: given_value(value, ValueFacts.from_type(info.type))
        for info, value in zip(infos, values, strict=False)
    }


@family
def cases(pattern: str) -> Iterator[Recipe]:
    """Give a recipe for each case, named as onnx names it but without `test_`."""
    if found := _one_case(pattern):
        return map(_recipe_of, found)
    by_name = _all_recipes()
    return (by_name[name] for name in fnmatch.filter(by_name, pattern))


def _recipe_of(case: Any) -> Recipe:
    define = recipe(name=case.name.removeprefix("test_"), summary=_summary(case))
    operators = frozenset(operator_names(case.model))
    return replace(define(partial(from_case, case)), known_operators=operators)


def _summary(case: Any) -> str:
    nodes = case.model.graph.node
    opsets = ", ".join(
        f"{entry.domain} opset {entry.version}".strip() for entry in case.model.opset_import
    )
    return f"{nodes[0].op_type if len(nodes) == 1 else f'{len(nodes)} nodes'}, {opsets}."


@cache
def _all_recipes() -> dict[str, Recipe]:
    with _contained():
        made = importlib.import_module(_PACKAGE).collect_testcases(None)
    return {item.name: item for item in map(_recipe_of, made)}


@cache
def _module_of_case() -> dict[str, str]:
    """The module of onnx that spells out each case's name."""
    folder = Path(importlib.import_module(_PACKAGE).__path__[0])
    return {
        name.decode(): path.stem
        for path in folder.glob("*.py")
        for name in re.findall(rb'"test_(\w+)"', path.read_bytes())
    }


def _one_case(name: str) -> list[Any]:
    """Find a case in the one module that spells out its name: making them all takes seconds."""
    module = _module_of_case().get(re.sub(r"_expanded(_ver\d+)?$", "", name))
    if module is None:
        return []
    with _contained():
        importlib.import_module(f"{_PACKAGE}.{module}")
    # Should onnx rename this list, every case is still found the slow way.
    made = getattr(importlib.import_module(_PACKAGE), "_NodeTestCases", [])
    return [case for case in made if case.name == f"test_{name}"]


@contextmanager
def _contained() -> Iterator[None]:
    """onnx makes its cases on import, reseeding numpy and overflowing on purpose."""
    state, empty = np.random.get_state(), np.empty
    # A few take an input from np.empty, which would put stray memory into the test data.
    vars(np)["empty"] = np.zeros
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    finally:
        vars(np)["empty"] = empty
        np.random.set_state(state)
