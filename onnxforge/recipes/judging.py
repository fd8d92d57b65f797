"""Holds a recipe's models to its `expect`: the errors must be exactly those."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxforge.errors import ForgeError
from onnxforge.graph import locate
from onnxforge.model import ModelSource
from onnxforge.model.files import write_file
from onnxforge.model.payloads import Payload
from onnxforge.recipes.blame import definition_of, describe_exception
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.errors import BuildError, OutputError, TooNewError, UnsupportedError
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.recipes.making import make
from onnxforge.recipes.product import MAIN, Product
from onnxforge.recipes.signature import source_file
from onnxforge.validation import Finding, Report, check_expectations, validate

Reports = Mapping[str, Report]


def make_checked(job: Job, settings: Settings) -> tuple[Product, Reports]:
    """Run a recipe and validate its models. Raise `BuildError` or `UnsupportedError` otherwise."""
    try:
        with blamed_on(job.recipe):
            product = make(job.recipe, job.parameters, settings)
            return product, _judge(product, job.recipe)
    except BuildError as error:
        # The catalog is sound at its own versions, so what broke it is the older one.
        if job.built_in and (older := _older_target(job.recipe, settings)):
            raise TooNewError(f"it cannot be built for {older}: {error}") from error
        raise


@contextmanager
def blamed_on(recipe: Recipe) -> Iterator[None]:
    """Turn whatever a recipe's code raises into a `BuildError` that shows its line."""
    try:
        yield
    except (BuildError, OutputError, UnsupportedError):
        raise
    except (Exception, SystemExit) as error:
        raise BuildError(describe_exception(error, source_file(recipe.function))) from error


def _older_target(recipe: Recipe, settings: Settings) -> str | None:
    if settings.opset is not None and settings.opset != recipe.opset:
        return f"opset {settings.opset}"
    return None if settings.ir_version is None else f"IR version {settings.ir_version}"


def _judge(product: Product, recipe: Recipe) -> Reports:
    try:
        check_expectations(product.expect)
    except ForgeError as error:
        raise BuildError(_at_definition(str(error), recipe)) from error
    reports = {
        name: validate(model, expect=product.expect) for name, model in product.models.items()
    }
    if MAIN in product.files:
        with _on_disk(product.files) as path:
            reports[MAIN] = validate(path, expect=product.expect)
    if product.expect and not reports:
        raise BuildError(_at_definition("it expects errors, but makes no model", recipe))
    for name, report in reports.items():
        if not report.mismatch.exact:
            raise BuildError(_describe(name, report, product, recipe))
    return reports


@contextmanager
def _on_disk(files: Mapping[str, Payload]) -> Iterator[ModelSource]:
    """A model given as bytes, with its side files, since its faults may lie in those."""
    with tempfile.TemporaryDirectory(prefix="onnxforge-") as folder:
        for name, payload in files.items():
            write_file(Path(folder, name or "model.onnx"), payload)
        yield Path(folder, "model.onnx")


def _describe(name: str, report: Report, product: Product, recipe: Recipe) -> str:
    mismatch = report.mismatch
    subject = name or "its model"
    verdict = "does not have exactly the expected errors" if product.expect else "is invalid"
    lines = [f"{subject} {verdict}"]
    for finding in mismatch.unexpected:
        lines.append(_with_source(finding, product.graphs.get(name), recipe))
    for expectation in mismatch.missing:
        lines.append(_at_definition(f"expected {expectation}, which was not found", recipe))
    if mismatch.unexpected and definition_of(recipe.function):
        actual = [str(finding.expectation) for finding in report.errors]
        lines.append(f"If that is on purpose, declare it: expect={actual}")
    return "\n".join(lines)


def _with_source(finding: Finding, graph: Any, recipe: Recipe) -> str:
    if graph is not None:
        line = locate(graph, node=finding.node, tensor=finding.tensor, path=finding.graph)
        if line is not None:
            return f"{finding}\n  {line}"
    return _at_definition(str(finding), recipe)


def _at_definition(message: str, recipe: Recipe) -> str:
    line = definition_of(recipe.function)
    return message if line is None else f"{message}\n  {line}"
