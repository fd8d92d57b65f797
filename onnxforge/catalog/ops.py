"""onnx's own operator cases, taken from the installed package."""

import importlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxforge import Context, Recipe, UnsupportedError, family, recipe

_PACKAGE = "onnx.backend.test.case.node"


def from_case(case: Any, ctx: Context) -> onnx.ModelProto:
    """Give a case's model, with its inputs and its expected outputs as test data."""
    try:
        onnx.checker.check_model(case.model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = " ".join(str(error).split())
        raise UnsupportedError(f"onnx {onnx.__version__} rejects its own case: {cause}") from error
    for inputs, outputs in case.data_sets:
        ctx.test_data(list(inputs), list(outputs))
    model: onnx.ModelProto = case.model
    return model


@family
def cases(pattern: str) -> Iterator[Recipe]:
    """Give a recipe for each case, named as onnx names it but without `test_`."""
    for case in _one_case(pattern) or _all_cases():
        define = recipe(name=case.name.removeprefix("test_"), summary=_summary(case))
        yield define(partial(from_case, case))


def _summary(case: Any) -> str:
    nodes = case.model.graph.node
    opsets = ", ".join(
        f"{entry.domain} opset {entry.version}".strip() for entry in case.model.opset_import
    )
    return f"{nodes[0].op_type if len(nodes) == 1 else f'{len(nodes)} nodes'}, {opsets}."


def _all_cases() -> list[Any]:
    with _contained():
        return list(importlib.import_module(_PACKAGE).collect_testcases(None))


def _one_case(name: str) -> list[Any]:
    """Find a case in the one module that spells out its name: making them all takes seconds."""
    if not re.fullmatch(r"\w+", name, re.ASCII):
        return []
    package = importlib.import_module(_PACKAGE)
    spelt = '"test_{}"'.format(re.sub(r"_expanded(_ver\d+)?$", "", name)).encode()
    for path in Path(package.__path__[0]).glob("*.py"):
        if spelt in path.read_bytes():
            with _contained():
                importlib.import_module(f"{_PACKAGE}.{path.stem}")
    # Should onnx rename this list, every case is still found the slow way.
    made = getattr(package, "_NodeTestCases", [])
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
