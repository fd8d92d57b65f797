"""Takes one recipe from its function to files that are staged or checked, or to memory."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnxforge.errors import TooNewError, UnsupportedError
from onnxforge.model.index import Index
from onnxforge.recipes.check_expected import Reports, blamed_on, make_checked
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.errors import BuildError, MissingModuleError
from onnxforge.recipes.folder.drift import case_drift, find_drift, index_drift
from onnxforge.recipes.folder.planned_files import Artifact, PlannedFiles, lay_out
from onnxforge.recipes.folder.portable_paths import check_no_collision
from onnxforge.recipes.folder.staging import Staging, Stamp, stamp_of
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.recipes.product import MODEL_IN_FOLDER, Product
from onnxforge.recipes.results import Built, RecipeResult, Status
from onnxforge.system.garbage_collection import paused_gc

if TYPE_CHECKING:
    from onnxforge.backends.witnesses import Oracles


@dataclass(frozen=True)
class Outcome:
    """A recipe's result, with what the commit needs to know besides."""

    result: RecipeResult
    found_current: Mapping[str, Stamp] = field(default_factory=dict)
    """The files that needed no writing, as they were at the time."""
    spared: bool = False
    """It was not built, but its earlier output is still wanted."""

    def is_overtaken(self, folder: Path) -> bool:
        """Whether another build has since replaced a file that this one found current."""
        return any(stamp_of(folder / path) != stamp for path, stamp in self.found_current.items())


Finish = Callable[[RecipeResult, list[Artifact]], Outcome]
"""Does something with a recipe's files, and completes its result."""


def run_job(
    job: Job, settings: Settings, folder: Path, oracles: Oracles | None, finish: Finish
) -> Outcome:
    """Build one recipe. Its failures become its result; only `OutputError` is raised.

    It gets test data if there are `oracles`.
    """
    recipe = job.recipe
    try:
        product, reports = make_checked(job, settings)
        with blamed_on(recipe):
            layout = _planned(recipe, product, settings, oracles)
            check_no_collision(
                (recipe.name, artifact.path, str(number))
                for number, artifact in enumerate(layout.artifacts)
            )
            warnings = (*product.warnings, *layout.warnings, *_version_warnings(reports, settings))
            result = RecipeResult(
                recipe.name,
                "built",
                folder / layout.path,
                expect=product.expect,
                ignore=product.ignore,
                warnings=warnings,
                caveats=tuple(product.caveats),
                cases=tuple(layout.cases),
            )
            return finish(result, layout.artifacts)
    except BuildError as error:
        return failure(recipe.name, str(error))
    except UnsupportedError as error:
        status: Status = "left-out" if isinstance(error, TooNewError) else "skipped"
        result = RecipeResult(
            recipe.name, "refused" if job.by_name else status, messages=(str(error),)
        )
        return Outcome(result, spared=job.by_name or isinstance(error, MissingModuleError))


def _planned(
    recipe: Recipe, product: Product, settings: Settings, oracles: Oracles | None
) -> PlannedFiles:
    if oracles is None:
        return lay_out(recipe, product, settings)
    from onnxforge.recipes.folder.case_files import add_test_data
    from onnxforge.recipes.folder.onnx_layout import lay_out_for_onnx

    if settings.layout == "onnx":
        return lay_out_for_onnx(recipe, product, settings, oracles)
    layout = lay_out(recipe, product, settings)
    add_test_data(layout, recipe, product, settings.seed, oracles)
    return layout


def failure(name: str, message: str) -> Outcome:
    """The outcome of a recipe that failed, whose earlier output stays."""
    return Outcome(RecipeResult(name, "failed", messages=(message,)), spared=True)


def stage(staging: Staging, result: RecipeResult, artifacts: list[Artifact]) -> Outcome:
    """Get a recipe's files ready for the commit."""
    staged = {artifact.path: staging.stage(result.name, artifact) for artifact in artifacts}
    current = {path: file.stamp for path, file in staged.items() if file.stamp is not None}
    status: Status = "unchanged" if len(current) == len(staged) else "built"
    files = {path: file.sha256 for path, file in staged.items()}
    return Outcome(replace(result, status=status, files=files), current)


def check(folder: Path, index: Index, result: RecipeResult, artifacts: list[Artifact]) -> Outcome:
    """Compare a recipe's files, and its entry in the index, with what the folder holds."""
    entry = index.models.get(result.name)
    notes: list[str] = []
    # Before the index had cases, there were fewer data sets and no tolerances.
    if is_older := bool(entry and result.cases and not entry.cases):
        assert entry is not None
        added = {each.path for each in artifacts if each.case and each.path not in entry.files}
        artifacts = [artifact for artifact in artifacts if artifact.path not in added]
        notes = [f"a new build would add {path}" for path in sorted(added)]
    files, lines = find_drift(folder, artifacts, is_older=is_older)
    if not lines:
        lines = list(index_drift(entry, result.expect, files, artifacts, result.ignore))
    if not lines and entry and not is_older:
        lines = list(case_drift(entry.cases, result.cases))
    status: Status = "drifted" if lines else "unchanged"
    return Outcome(
        replace(result, status=status, files=files, messages=tuple(lines), notes=tuple(notes))
    )


@paused_gc()
def build_in_memory(job: Job, settings: Settings) -> Built:
    """Build one recipe with no file written. Its failure is raised."""
    recipe = job.recipe
    own_name = MODEL_IN_FOLDER if recipe.folder else f"{posixpath.basename(recipe.name)}.onnx"
    try:
        product, reports = make_checked(job, settings)
        with blamed_on(recipe):
            models = {name or own_name: model.to_proto() for name, model in product.models.items()}
            others = product.all_files()
            files = {name or own_name: bytes(file.read()) for name, file in others.items()}
    except (BuildError, UnsupportedError) as error:
        error.args = (f"{recipe.name}: {error}",)
        raise
    warnings = (*product.warnings, *_version_warnings(reports, settings))
    return Built(recipe.name, models, files, product.expect, warnings, tuple(product.caveats))


def _version_warnings(reports: Reports, settings: Settings) -> list[str]:
    if settings.ir_version is None:
        return []
    findings = (finding for report in reports.values() for finding in report.warnings)
    return [finding.message for finding in findings if finding.rule == "ir-version-too-low"]
