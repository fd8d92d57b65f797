"""Calls a recipe's function, and gathers what it made."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto

from onnxforge.errors import ForgeError, TooNewError, UnsupportedError
from onnxforge.model.index import Expectation
from onnxforge.model.opsets import opsets
from onnxforge.recipes.context import Context
from onnxforge.recipes.definition import Function, Recipe, check_parameters
from onnxforge.recipes.errors import MissingModuleError
from onnxforge.recipes.jobs import Settings
from onnxforge.recipes.parameters import REQUIRED
from onnxforge.recipes.product import MAIN, Product
from onnxforge.recipes.signature import source_file
from onnxforge.system.garbage_collection import paused_gc


def make(recipe: Recipe, parameters: Mapping[str, object], settings: Settings) -> Product:
    """Run `recipe`. Whatever it raises is passed on."""
    for module in recipe.requires:
        _require(module)
    arguments = _arguments(recipe, parameters)
    home = _folder_of(source_file(recipe.function))
    product = Product(ignore=recipe.ignore, source_folder=home, data_dir=settings.external_data_dir)
    context = Context(recipe, settings, product, functools.partial(_make_other, settings))
    graph = context.graph() if recipe.signature.graph else None
    handed = {recipe.signature.graph: graph, recipe.signature.context: context}
    arguments |= {name: value for name, value in handed.items() if name is not None}
    with paused_gc():
        returned = recipe.function(**arguments)
        _take(product, graph if returned is None else returned)
        if not _errors_of(returned):  # Another version could cure a twin, or be its fault.
            _fit_versions(product, recipe, settings)
        for transform in recipe.transforms:
            _take(product, _transformed(product, transform, context))
    if not (product.models or product.files):
        raise ForgeError("It made nothing: take a Graph, return a model, or call ctx.write.")
    product.expect = recipe.expect or product.expect  # What is declared is never overruled.
    product.attach_data_files()
    return product


def _require(module: str) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        importlib.import_module(module)
    except ImportError as error:
        # No command is offered for others: a module's name may be a stranger's on PyPI.
        hint = " Install it with: pip install onnxruntime" if module == "onnxruntime" else ""
        raise MissingModuleError(
            f"it needs {module}, which cannot be imported ({error}).{hint}"
        ) from error


def _arguments(recipe: Recipe, given: Mapping[str, object]) -> dict[str, object]:
    arguments = {}
    for name, parameter in recipe.parameters.items():
        arguments[name] = parameter.convert(given[name]) if name in given else parameter.default
        if arguments[name] is REQUIRED:
            raise UnsupportedError(f"its parameter {name!r} has no default; give --set {name}=...")
    return arguments


@functools.cache
def _folder_of(file: str | None) -> Path | None:
    return Path(file).parent if file is not None and os.path.isfile(file) else None


def _take(product: Product, returned: object) -> None:
    """Make `returned` the recipe's own model."""
    if returned is None:
        return
    product.add_model(MAIN, returned)
    product.expect = _errors_of(returned) or product.expect


def _errors_of(returned: object) -> tuple[Expectation, ...]:
    """The errors that a result is known to have, as a `Twin` and a `Built` do."""
    # Not getattr alone, which makes a graphsurgeon graph print an error.
    return getattr(returned, "expect", ()) if "expect" in dir(returned) else ()


def _fit_versions(product: Product, recipe: Recipe, settings: Settings) -> None:
    """Apply the versions to existing models, which were not built with them."""
    ir_version = settings.ir_version or recipe.ir_version
    for model in product.models.values():
        if ir_version is not None:
            model.proto.ir_version = ir_version
        if settings.opset and (needed := opsets(model.proto).get("", 0)) > settings.opset:
            raise TooNewError(f"its model has opset {needed}, and {settings.opset} was asked for")


def _transformed(product: Product, transform: Function, context: Context) -> object:
    proto = _own_model(product, "what it derives from")
    product.files = product.all_files()  # A ModelProto cannot carry them.
    wants_context = "ctx" in inspect.signature(transform).parameters
    returned = transform(proto, ctx=context) if wants_context else transform(proto)
    return proto if returned is None else returned


def _make_other(settings: Settings, recipe: Recipe, parameters: Mapping[str, object]) -> ModelProto:
    check_parameters(recipe, parameters)
    return _own_model(make(recipe, parameters, settings), repr(recipe.name))


def _own_model(product: Product, subject: str) -> ModelProto:
    if MAIN in product.files:
        raise ForgeError(f"{subject} is a file that cannot be read as a model")
    if MAIN not in product.models and len(product.models) != 1:
        raise ForgeError(f"{subject} does not make exactly one model to start from")
    product.attach_data_files()
    return (product.models.get(MAIN) or next(iter(product.models.values()))).to_proto()
