"""`--op` and `--exclude`: which of the selected recipes, or cases, to keep."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace

from onnxforge import progress
from onnxforge.errors import ForgeError, UnsupportedError
from onnxforge.model.descriptions import operator_names
from onnxforge.recipes import BuildError
from onnxforge.recipes.check_expected import blamed_on
from onnxforge.recipes.folder.building import SelectedJobs
from onnxforge.recipes.folder.portable_paths import parents
from onnxforge.recipes.invoke import make
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.system.globs import Globs
from onnxforge.wording import first_few, quoted, suggest


class RecipeFilter:
    """Keeps what uses one of `operators`, and has a name that `exclude` does not match."""

    def __init__(
        self, operators: str | Iterable[str] = (), exclude: str | Iterable[str] = ()
    ) -> None:
        self.operators = Globs(operators)
        self._excluded = Globs(exclude)
        self._is_wanted = functools.cache(self.operators.matches)

    def excludes(self, name: str) -> bool:
        """Whether a glob matches this name, or a folder in it: `arch` excludes `arch/bert`."""
        folders = (spelt for folder in parents(name) for spelt in (folder, f"{folder}/"))
        return any(map(self._excluded.matches, (name, *folders)))

    def admits(self, operators: Iterable[str]) -> bool:
        """Whether to keep a model with these operators. One is named with or without its domain."""
        return not self.operators or any(
            self._is_wanted(name) or self._is_wanted(name.rpartition(".")[2]) for name in operators
        )

    def apply(self, selection: SelectedJobs, settings: Settings) -> SelectedJobs:
        """Return the jobs to keep, or refuse if there are none. Recipes may be run for this."""
        jobs = [job for job in selection.jobs if not self.excludes(job.recipe.name)]
        seen: set[str] = set()
        if self.operators:
            kept = []
            with progress.task("Looking for operators", len(jobs)) as advance:
                for job in jobs:
                    used = _operators_of(job, settings)
                    seen.update(used or ())
                    if used is None or self.admits(used):
                        kept.append(job)
                    advance(1)
            if jobs and not kept and not selection.broken:
                raise self.none_used(seen)
            jobs = kept
        if self._excluded and not jobs and not selection.broken:
            raise ForgeError("--exclude leaves out everything that the targets stand for.")
        return replace(selection, jobs=tuple(jobs))

    def none_used(self, seen: Iterable[str]) -> ForgeError:
        """The error for operators that nothing uses, where `seen` are those that are used."""
        asked = list(self.operators.patterns)
        named = first_few([quoted(pattern) for pattern in asked])
        which = "any of the operators" if asked[1:] else "the operator"
        return ForgeError(f"No target uses {which} {named}.{suggest(asked[0], seen)}")


def _operators_of(job: Job, settings: Settings) -> frozenset[str] | None:
    """The operators of a recipe's models. None if it cannot be run, for the build to say why."""
    if job.recipe.known_operators is not None:
        return job.recipe.known_operators
    try:
        with blamed_on(job.recipe):
            models = make(job.recipe, job.parameters, settings).models.values()
    except UnsupportedError:
        return None if job.by_name else frozenset()
    except BuildError:
        return None
    return frozenset(name for model in models for name in operator_names(model.proto))
