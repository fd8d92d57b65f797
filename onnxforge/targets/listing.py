"""`list`: the recipes that targets stand for, without building them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from onnxforge import catalog
from onnxforge.errors import UnsupportedError
from onnxforge.model.index import Expectation
from onnxforge.recipes import BuildError
from onnxforge.recipes.check_expected import blamed_on
from onnxforge.recipes.folder.building import SelectedJobs
from onnxforge.recipes.invoke import make
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.recipes.parameters import RecipeParameter
from onnxforge.targets.filtering import RecipeFilter
from onnxforge.targets.resolving import Target, Targets


@dataclass(frozen=True)
class ListedRecipe:
    """A line of `onnxforge list`: a recipe, or a family that is too slow to be spelt out.

    Its `name`, `summary`, `expect` and `to_json` are public.
    """

    name: str
    summary: str
    parameters: Mapping[str, RecipeParameter] = field(default_factory=dict)
    expect: tuple[Expectation, ...] = ()

    def to_json(self) -> dict[str, object]:
        """The recipe as `list --json` gives it."""
        return {
            "name": self.name,
            "summary": self.summary,
            "parameters": {name: item.to_json() for name, item in self.parameters.items()},
            "expect": [expectation.to_json() for expectation in self.expect],
        }


def list_recipes(
    targets: Target | Iterable[Target] = (),
    *,
    operators: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
) -> list[ListedRecipe]:
    """Return the recipes that the targets stand for, or those of the whole catalog.

    `operators` and `exclude` are the globs of `--op` and `--exclude`.
    """
    return list_targets(targets, RecipeFilter(operators, exclude), in_full=True)


def list_targets(
    targets: Target | Iterable[Target], only: RecipeFilter, *, in_full: bool
) -> list[ListedRecipe]:
    """The recipes of the targets, or of the whole catalog if there are none.

    Unless `in_full`, a slow family takes one line, and only a single recipe has its details.
    """
    families = [family for family in catalog.FAMILIES if not only.excludes(f"{family}/*")]
    slow = {} if targets or in_full or only.operators else catalog.SLOW_FAMILIES
    folded = {family: summary for family, summary in slow.items() if family in families}
    jobs = Targets().select_all(targets or [f for f in families if f not in folded])
    if jobs or not folded:
        jobs = only.apply(SelectedJobs(jobs), Settings()).jobs
    listed = [ListedRecipe(job.recipe.name, job.recipe.summary) for job in jobs]
    if in_full or len(jobs) == 1:
        listed = [
            replace(line, parameters=job.recipe.parameters, expect=_expected_errors(job))
            for line, job in zip(listed, jobs, strict=True)
        ]
    return listed + [ListedRecipe(f"{family}/*", summary) for family, summary in folded.items()]


def _expected_errors(job: Job) -> tuple[Expectation, ...]:
    """A recipe's expected errors. A derived one is run, since its transform may decide them."""
    if job.recipe.transforms:
        try:
            with blamed_on(job.recipe):
                return make(job.recipe, job.parameters, Settings()).expect
        except (BuildError, UnsupportedError):
            pass  # Building it will say why; until then, what it declares is the best answer.
    return job.recipe.expect
