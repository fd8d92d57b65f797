"""Checks a recipe's models against its `expect`: the errors must be exactly those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from onnxforge.errors import ForgeError, TooNewError, UnsupportedError
from onnxforge.graph import locate
from onnxforge.model import ModelSource, NotAModelError
from onnxforge.model.reader import load_unwritten
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.errors import BuildError, OutputError
from onnxforge.recipes.invoke import make
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.recipes.product import MAIN, MODEL_IN_FOLDER, Product
from onnxforge.recipes.signature import source_file
from onnxforge.recipes.tracebacks import definition_of, describe_exception
from onnxforge.system.abrupt_exit import abrupt_exit_raises
from onnxforge.validation import Finding, Report, check_expectations, validate
from onnxforge.validation.waivers import check_waivers
from onnxforge.wording import one_message

Reports = Mapping[str, Report]

_UNTYPED = ("missing-type", "missing-shape")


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
        with abrupt_exit_raises(recipe.name):
            yield
    except (BuildError, OutputError, UnsupportedError):
        raise
    except (Exception, SystemExit) as error:
        message = describe_exception(error, source_file(recipe.function), definition_of(recipe))
        raise BuildError(message) from error


def _older_target(recipe: Recipe, settings: Settings) -> str | None:
    if settings.opset is not None and settings.opset != recipe.opset:
        return f"opset {settings.opset}"
    return None if settings.ir_version is None else f"IR version {settings.ir_version}"


def _judge(product: Product, recipe: Recipe) -> Reports:
    try:
        check_expectations(product.expect)
        check_waivers(product.ignore)
    except ForgeError as error:
        raise BuildError(_at_definition(str(error), recipe)) from error
    check = partial(validate, expect=product.expect, ignore=product.ignore)
    reports = {name: check(model) for name, model in product.models.items()}
    for name in product.files:
        if name == MAIN or name.lower().endswith(".onnx"):
            reports[name] = check(_model_from_bytes(name, product))
    if product.expect and not reports:
        raise BuildError(_at_definition("it expects errors, but makes no model", recipe))
    for name, report in reports.items():
        if not report.mismatch.exact:
            raise BuildError(_describe(name, report, product, recipe))
    return reports


def _model_from_bytes(name: str, product: Product) -> ModelSource:
    """A model given as bytes, with the files beside it, since its faults may lie in those."""
    path = Path(name or MODEL_IN_FOLDER)
    files = {Path(other or MODEL_IN_FOLDER): content for other, content in product.files.items()}
    beside = {file: content for file, content in files.items() if path.parent in file.parents}
    try:
        return load_unwritten(path, beside)
    except NotAModelError:
        return bytes(files[path].read())


def _describe(name: str, report: Report, product: Product, recipe: Recipe) -> str:
    mismatch = report.mismatch
    subject = name or "its model"
    verdict = "does not have exactly the expected errors" if product.expect else "is invalid"
    lines = [f"{subject} {verdict}"]
    # An output gets its type from inference, so a faulty node leaves it without one.
    untyped = [finding for finding in mismatch.unexpected if finding.rule in _UNTYPED]
    causes = [finding for finding in mismatch.unexpected if finding.rule not in _UNTYPED]
    for finding in (*causes, *untyped):
        lines.append(_with_source(finding, product.graphs.get(name), recipe))
    for expectation in mismatch.missing:
        lines.append(_at_definition(f"expected {expectation}, which was not found", recipe))
    if untyped and name in product.graphs:
        lines.append("State what cannot be inferred: g.output(name, value, dtype, shape)")
    if causes and definition_of(recipe):
        actual = [str(finding.expectation) for finding in report.errors if finding not in untyped]
        lines.append(f"If that is on purpose, declare it: expect={actual}")
    return one_message(lines)


def _with_source(finding: Finding, graph: Any, recipe: Recipe) -> str:
    if graph is not None:
        line = locate(graph, node=finding.node, tensor=finding.tensor, path=finding.graph)
        if line is not None:
            return f"{finding}\n  {line}"
    return _at_definition(str(finding), recipe)


def _at_definition(message: str, recipe: Recipe) -> str:
    line = definition_of(recipe)
    return message if line is None else f"{message}\n  {line}"
