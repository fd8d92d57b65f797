"""Resolves catalog names, globs and files to recipes."""

from __future__ import annotations

import fnmatch
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from onnxforge import catalog
from onnxforge.catalog.releases import is_addition
from onnxforge.errors import ForgeError, UnsupportedError
from onnxforge.model.text_formats import text_format_of
from onnxforge.recipes import BuildError, Recipe, RecipeResult
from onnxforge.recipes.discovery import load_recipe_file, model_file_recipe, recipes_in_file
from onnxforge.recipes.folder.building import SelectedJobs
from onnxforge.recipes.folder.portable_paths import check_recipe_names, is_glob
from onnxforge.recipes.jobs import Job
from onnxforge.recipes.signature import innermost
from onnxforge.recipes.tracebacks import definition_of
from onnxforge.wording import suggest

Target: TypeAlias = str | os.PathLike[str] | Recipe


def raise_failures(results: Iterable[RecipeResult]) -> None:
    """Raise one error for all the recipes that failed or were refused."""
    bad = [result for result in results if result.status in ("failed", "refused")]
    if bad:
        kind = BuildError if any(result.status == "failed" for result in bad) else UnsupportedError
        raise kind(
            "\n".join(f"{result.name}: {text}" for result in bad for text in result.messages)
        )


class Targets:
    """Turns targets into jobs. Each recipe file is run, and each pattern looked up, only once.

    A relative file is looked for in each of `roots`, or else in the working folder.
    """

    def __init__(self, roots: Sequence[Path] = ()) -> None:
        self._roots = roots
        self._find = functools.cache(catalog.find)
        self._modules: dict[Path, ModuleType] = {}
        self._recipes_of = functools.cache(_own_recipes)

    def select(
        self, targets: Target | Iterable[Target], parameters: Mapping[str, object] | None = None
    ) -> SelectedJobs:
        """The recipes that the targets stand for, each once, with the parameters that it takes."""
        found: dict[object, Job] = {}
        broken = {}
        if isinstance(targets, str) or not isinstance(targets, Iterable):
            targets = [targets]
        for target in targets:
            try:
                jobs = self._resolve(target)
            except BuildError as error:
                file = _split(target)[0]
                broken[file] = RecipeResult(file, "failed", messages=(str(error),))
                continue
            found |= {key: job for key, job in jobs.items() if key not in found or job.by_name}
        check_recipe_names((job.recipe.name, job.origin) for job in found.values())
        bound = _bind(list(found.values()), parameters or {}, complete=not broken)
        return SelectedJobs(tuple(bound), tuple(broken.values()))

    def select_all(
        self, targets: Target | Iterable[Target], parameters: Mapping[str, object] | None = None
    ) -> tuple[Job, ...]:
        """As `select`, but a recipe file that cannot be loaded is raised."""
        selection = self.select(targets, parameters)
        raise_failures(selection.broken)
        return selection.jobs

    def select_one(
        self, target: Target | Iterable[Target], parameters: Mapping[str, object] | None = None
    ) -> Job:
        """The one recipe that a target stands for."""
        jobs = self.select_all(target, parameters)
        if len(jobs) != 1:
            raise ForgeError(
                f"{target} stands for {len(jobs)} recipes, and one is needed here. "
                "Name it, as in 'weights/matmul' or 'models.py::matmul'."
            )
        return replace(jobs[0], by_name=True)

    def _resolve(self, target: Target) -> dict[object, Job]:
        """The jobs of one target, under keys that are equal where two targets overlap."""
        if isinstance(target, Recipe):
            return {target: Job(target, _origin(target, "the call"))}
        text, name = _split(target)
        path = next((root / text for root in self._roots if (root / text).exists()), Path(text))
        if name is not None or path.suffix.lower() == ".py":
            return self._from_file(path, name)
        if is_binary_model(path) or text_format_of(path) is not None:
            return {path.resolve(): Job(model_file_recipe(path), text, file=path.absolute())}
        recipes = self._find(text)
        if not recipes:
            raise ForgeError(_why_unknown(text, path))
        by_name = [item.name for item in recipes] == [text]
        return {
            item.name: Job(
                item, "the catalog", by_name, built_in=True, is_addition=is_addition(item.name)
            )
            for item in recipes
        }

    def _from_file(self, path: Path, name: str | None) -> dict[object, Job]:
        file = Path(os.path.abspath(path))
        if file not in self._modules:
            self._modules[file] = load_recipe_file(path)
        recipes = self._recipes_of(self._modules[file], path, name or "*")
        chosen = [item for item in recipes if item.name == name] or [
            item for item in recipes if name is None or fnmatch.fnmatchcase(item.name, name)
        ]
        if not chosen:
            names = [item.name for item in self._recipes_of(self._modules[file], path, "*")]
            if not names:
                raise ForgeError(
                    f"{path} holds no recipe. Decorate a function with @recipe(opset=N)."
                )
            nearest = suggest(str(name), names)
            raise ForgeError(f"{path} has no recipe {name!r}.{nearest}")
        return {
            _identity(item, file): Job(item, _origin(item, str(path)), item.name == name, file=file)
            for item in chosen
        }


def is_binary_model(path: Path) -> bool:
    """Whether a target names a model in the binary format."""
    return path.suffix.lower() == ".onnx"


def _split(target: object) -> tuple[str, str | None]:
    """A target's file or catalog pattern, and what follows `::` after a recipe file."""
    if not isinstance(target, str | os.PathLike):
        raise ForgeError(f"A target is a name, a path or a Recipe, not {type(target).__name__}.")
    text = os.fspath(target)
    file, separator, name = text.rpartition("::")
    return (file, name) if separator and not os.path.exists(text) else (text, None)


def _why_unknown(text: str, path: Path) -> str:
    if os.path.exists(path):
        return (
            f"{text} is not a target. Give a recipe file (.py), a model "
            "(.onnx, .onnxtxt, .textproto, .json), or a catalog name or glob."
        )
    file, _, name = text.rpartition(":")
    if file.lower().endswith(".py") or os.path.isfile(f"{text}.py"):
        meant = f"{file}::{name}" if file else f"{text}.py"
        return f"The catalog has no recipe {text!r}. Did you mean '{meant}'?"
    if is_glob(text):
        missing = f"Nothing in the catalog matches {text!r}."
        nearest = suggest(text, [f"{family}/*" for family in catalog.FAMILIES])
    else:
        missing = f"The catalog has no recipe {text!r}."
        names = catalog.names_near(text)
        nearest = suggest(text, [name for name in names if name.endswith(f"/{text}")] or names)
    return f"{missing}{nearest} `onnxforge list` shows what there is."


def _own_recipes(module: ModuleType, path: Path, pattern: str) -> list[Recipe]:
    """The recipes of a file by name, without those that it imports from the catalog."""
    recipes = catalog.without_built_in(recipes_in_file(module, pattern))
    check_recipe_names((item.name, _origin(item, str(path))) for item in recipes)
    return sorted(recipes, key=lambda item: item.name)


def _identity(item: Recipe, path: Path) -> object:
    """The same for a recipe whose file runs twice: as two targets, or as a target and an import."""
    written = innermost(item.function)
    home = getattr(written, "__globals__", {})
    is_at_home = any(value is item for value in home.values())
    return os.path.realpath(home.get("__file__", path) if is_at_home else path), item.name


def _origin(item: Recipe, fallback: str) -> str:
    line = definition_of(item)
    return (
        fallback if line is None else f"{line.file.removeprefix(os.getcwd() + os.sep)}:{line.line}"
    )


def _bind(jobs: Sequence[Job], parameters: Mapping[str, object], *, complete: bool) -> list[Job]:
    """Give each job its parameters. Refuse a key that none takes, and a value of the wrong type."""
    known = {key for job in jobs for key in job.recipe.parameters}
    for key in parameters:
        if key not in known and complete:
            offer = suggest(key, known) or f" They take: {', '.join(sorted(known)) or 'none'}."
            raise ForgeError(f"No target takes the parameter {key!r}.{offer}")
    bound = []
    for job in jobs:
        own = {key: value for key, value in parameters.items() if key in job.recipe.parameters}
        for key, value in own.items():
            try:
                job.recipe.parameters[key].convert(value)
            except UnsupportedError:
                continue  # The build skips or refuses this recipe alone.
            except ForgeError as error:
                raise ForgeError(f"{job.recipe.name}: {error}") from error
        bound.append(replace(job, parameters=own))
    return bound
