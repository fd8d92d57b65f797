"""Decides which files of the output folder a recipe's product becomes."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from onnx import TypeProto

from onnxforge.model import ExternalData, Model
from onnxforge.model.data_layout import Rendered, render
from onnxforge.model.index import Case
from onnxforge.model.reader import load_unwritten
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.folder.portable_paths import check_name
from onnxforge.recipes.jobs import Settings
from onnxforge.recipes.product import MAIN, MODEL_IN_FOLDER, Product
from onnxforge.system.payloads import Payload
from onnxforge.validation import validate


@dataclass(frozen=True)
class Artifact:
    """One file to write. Its path is relative to the output folder, with forward slashes."""

    path: str
    content: Payload
    model: Model | None = None
    """The model, if this is a model's own file."""
    data_of: str | None = None
    """The path of the model, if this is a model's external data."""
    output_type: TypeProto | None = None
    """The type, if this is an expected output."""
    case: Case | None = None
    """The case with its tolerances, if this is part of its test data."""


@dataclass
class PlannedFiles:
    """All the files of one recipe."""

    path: str = ""
    """What stands for the recipe: its folder, its model, or its first file."""
    artifacts: list[Artifact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)


def lay_out(recipe: Recipe, product: Product, settings: Settings) -> PlannedFiles:
    """Place the models and the side files. No large payload is read yet."""
    folder, own_name = _placement(recipe, product, settings)
    layout = PlannedFiles()
    for name, model in product.models.items():
        path = posixpath.join(folder, name or own_name)
        external_data = _external_data(recipe, settings, is_only=len(product.models) == 1)
        rendered = render(model, Path(path), external_data)
        if external_data and not _keeps_its_errors(rendered, Path(path), product):
            rendered = render(model, Path(path))
            layout.warnings.append("its tensors stay inline: moving them would change its errors")
        layout.warnings += rendered.warnings
        layout.artifacts += _model_files(path, model, rendered.files)
    for name, content in product.files.items():
        layout.artifacts.append(Artifact(posixpath.join(folder, name or own_name), content))
    # A data file that the recipe wrote itself also comes with each model that refers to it.
    unique = {(item.path, id(item.content)): item for item in reversed(layout.artifacts)}
    layout.artifacts = list(reversed(unique.values()))
    if recipe.folder:
        layout.path = folder
    elif MAIN in product.models or MAIN in product.files:
        layout.path = posixpath.join(folder, own_name)
    else:
        layout.path = posixpath.join(folder, next(iter([*product.models, *product.files])))
    return layout


def _placement(recipe: Recipe, product: Product, settings: Settings) -> tuple[str, str]:
    """The folder of the recipe's files, and the file name of its own model."""
    has_model = bool(product.models) or MAIN in product.files
    if recipe.folder or (settings.test_data and has_model):
        return recipe.name, MODEL_IN_FOLDER
    folder, stem = posixpath.split(recipe.name)
    return folder, f"{stem}.onnx"


def _external_data(recipe: Recipe, settings: Settings, *, is_only: bool) -> ExternalData | None:
    if not recipe.external_data:
        return settings.external_data
    asked = settings.external_data or ExternalData(size_threshold=0)
    own_name = recipe.external_data if isinstance(recipe.external_data, str) and is_only else None
    return ExternalData(asked.name or own_name, asked.size_threshold)


def _keeps_its_errors(rendered: Rendered, path: Path, product: Product) -> bool:
    """Whether an invalid model, once its tensors are moved out, is invalid in the same way."""
    if not product.expect:
        return True
    return validate(
        load_unwritten(path, rendered.files), expect=product.expect, ignore=product.ignore
    ).passed


def _model_files(path: str, model: Model, files: dict[Path, Payload]) -> Iterator[Artifact]:
    for file, content in files.items():
        if file == Path(path):
            yield Artifact(path, content, model=model)
        else:
            check_name(file.as_posix(), "data file")
            yield Artifact(file.as_posix(), content, data_of=path)
