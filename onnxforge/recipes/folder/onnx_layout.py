"""`--layout onnx`: a flat folder of cases, as onnx's backend runner loads them.

That runner takes every folder for a test with one `model.onnx`, feeds inputs by position, and
compares values within the tolerances of `data.json`. What it cannot judge is left out.
"""

from __future__ import annotations

import posixpath
from dataclasses import replace

import numpy as np

from onnxforge.backends.witnesses import Oracles
from onnxforge.errors import UnsupportedError
from onnxforge.inference import ValueFacts
from onnxforge.model import Model
from onnxforge.model.index import Case
from onnxforge.recipes.data_sets import share_samples
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.folder.case_files import add_test_data
from onnxforge.recipes.folder.planned_files import Artifact, PlannedFiles, lay_out
from onnxforge.recipes.folder.portable_paths import onnx_test_name
from onnxforge.recipes.jobs import Settings
from onnxforge.recipes.product import MAIN, MODEL_IN_FOLDER, Product, Sample
from onnxforge.system.payloads import MemoryPayload
from onnxforge.testdata.case_folders import TOLERANCES_FILE, tolerances_file
from onnxforge.testdata.runtime_values import RuntimeValue, decode_value
from onnxforge.wording import one_message

# The runner knows no random case. With this tolerance it checks only shapes and dtypes.
_ANY_VALUE = 1e30


def lay_out_for_onnx(
    recipe: Recipe, product: Product, settings: Settings, oracles: Oracles
) -> PlannedFiles:
    """Give each model of a recipe a folder with its data. Side files are not written."""
    if product.expect or not product.models:
        cause = "it is invalid on purpose" if product.expect else "it makes no model"
        raise UnsupportedError(f"onnx's runner cannot take it: {cause}")
    models = {name or MODEL_IN_FOLDER: model for name, model in product.models.items()}
    shares = share_samples(product.samples, models)
    whole, causes = PlannedFiles(), []
    for name, model in models.items():
        stem = f"/{posixpath.splitext(name)[0]}" if len(models) > 1 else ""
        alone = replace(recipe, name=onnx_test_name(recipe.name + stem), folder=True)
        try:
            part = _one_test(alone, model, shares[name], settings, oracles)
        except UnsupportedError as error:
            causes.append(f"onnx's runner cannot take {name if stem else 'it'}: {error}")
            continue
        whole.path = whole.path or part.path
        whole.artifacts += part.artifacts
        whole.cases += part.cases
        whole.warnings += [f"{name}: {text}" if stem else text for text in part.warnings]
    if not whole.cases:
        raise UnsupportedError(one_message(causes))
    whole.warnings += causes
    return whole


def _one_test(
    recipe: Recipe, model: Model, samples: list[Sample], settings: Settings, oracles: Oracles
) -> PlannedFiles:
    graph = model.proto.graph
    for info in (*graph.input, *graph.output):
        kind: ValueFacts | None = ValueFacts.from_type(info.type)
        while kind is not None:
            if kind.kind in ("map", "sparse_tensor"):
                raise UnsupportedError(f"'{info.name}' holds a {kind}")
            kind = kind.element
    defaults = {tensor.name for tensor in graph.initializer}
    by_position = [replace(one, model=None) for one in samples if defaults.isdisjoint(one.inputs)]
    product = Product(models={MAIN: model}, samples=by_position)
    layout = lay_out(recipe, product, settings)
    add_test_data(layout, recipe, product, settings.seed, oracles, by_position=True)
    [case] = layout.cases
    if not case.data:
        raise UnsupportedError("; ".join(layout.warnings) or "its weights are stripped")
    for artifact in layout.artifacts:
        _check_comparable(artifact)
    return _with_case(layout, replace(case, atol=_ANY_VALUE)) if case.random else layout


def _check_comparable(artifact: Artifact) -> None:
    """The runner takes each item of a sequence for a list of numeric arrays."""

    def is_comparable(item: RuntimeValue) -> bool:
        if not isinstance(item, np.ndarray):
            return isinstance(item, list) and all(map(is_comparable, item))
        return item.ndim > (item.dtype == object)

    declared = artifact.output_type
    if declared is not None and not declared.HasField("tensor_type"):
        value = decode_value(bytes(artifact.content.read()), declared)
        if not (isinstance(value, np.ndarray) or is_comparable(value)):
            raise UnsupportedError(
                "it cannot compare an empty optional, or a sequence of scalars or of strings"
            )


def _with_case(layout: PlannedFiles, case: Case) -> PlannedFiles:
    artifacts = [replace(each, case=case) if each.case else each for each in layout.artifacts]
    for place, artifact in enumerate(artifacts):
        if posixpath.basename(artifact.path) == TOLERANCES_FILE:
            artifacts[place] = replace(artifact, content=MemoryPayload(tolerances_file(case)))
    return replace(layout, artifacts=artifacts, cases=[case])
