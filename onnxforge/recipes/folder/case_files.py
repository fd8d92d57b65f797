"""Adds the cases of a recipe's models, with their test data, to its planned files."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from onnxforge.backends.expected import ExpectedData
from onnxforge.backends.witnesses import Oracles
from onnxforge.model import Model
from onnxforge.model.index import Case
from onnxforge.model.markers import is_stripped_model
from onnxforge.recipes.data_sets import make_test_data, share_samples
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.folder.planned_files import Artifact, PlannedFiles
from onnxforge.recipes.folder.portable_paths import folded
from onnxforge.recipes.product import MAIN, MODEL_IN_FOLDER, Product
from onnxforge.system.payloads import MemoryPayload
from onnxforge.testdata.case_folders import (
    TOLERANCES_FILE,
    data_set_names,
    described,
    tolerances_file,
)
from onnxforge.testdata.runtime_values import data_files


def add_test_data(
    layout: PlannedFiles,
    recipe: Recipe,
    product: Product,
    seed: int,
    oracles: Oracles,
    *,
    by_position: bool = False,
) -> None:
    """Add a case for each model, with data if the model is valid and has its weights.

    `by_position` leaves out the data sets whose inputs can only be fed by name.
    """
    models = {name or MODEL_IN_FOLDER: model for name, model in product.models.items()}
    if MAIN in product.files:  # Bytes that do not parse, on purpose.
        layout.cases.append(Case(posixpath.join(recipe.name, MODEL_IN_FOLDER)))
    shares = {} if product.expect or not models else share_samples(product.samples, models)
    for name, model in models.items():
        case = described(Case(posixpath.join(recipe.name, name)), model)
        if name in shares and not is_stripped_model(model.proto):
            beside = "" if name == MODEL_IN_FOLDER else posixpath.splitext(name)[0]
            data = make_test_data(model, shares[name], seed, oracles, by_position=by_position)
            layout.warnings += [f"{name}: {text}" if beside else text for text in data.warnings]
            if data.data_sets:
                case = _add_data(layout, posixpath.join(recipe.name, beside), model, case, data)
            else:
                layout.warnings.append(
                    f"no test data{f' for {name}' if beside else ''}: {data.reason}"
                )
        layout.cases.append(case)


def _add_data(
    layout: PlannedFiles, folder: str, model: Model, case: Case, data: ExpectedData
) -> Case:
    if not (files := data_files(model, data.data_sets)):
        return case  # It has neither inputs nor outputs.
    case = replace(
        case,
        data=tuple(posixpath.join(folder, name) for name in data_set_names(len(data.data_sets))),
        rtol=data.tolerance.rtol,
        atol=data.tolerance.atol,
        random=data.random,
        oracle=data.oracle,
    )
    tolerances = folded(posixpath.join(folder, TOLERANCES_FILE))
    if all(folded(artifact.path) != tolerances for artifact in layout.artifacts):
        files[TOLERANCES_FILE] = tolerances_file(case)  # A recipe's own file of that name stays.
    types = {f"output_{i}.pb": output.type for i, output in enumerate(model.proto.graph.output)}
    for name, content in files.items():
        path, output_type = posixpath.join(folder, name), types.get(posixpath.basename(name))
        layout.artifacts.append(
            Artifact(path, MemoryPayload(content), output_type=output_type, case=case)
        )
    return case
