"""Resolves catalog names, globs and files to recipes, and offers `build` on top of that."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, overload

from onnxforge import catalog
from onnxforge.errors import ForgeError, suggest
from onnxforge.model import ExternalData
from onnxforge.model.formats import text_format_of
from onnxforge.model.index import Expectation
from onnxforge.recipes import BuildError, BuildResult, Built, Recipe, RecipeResult, UnsupportedError
from onnxforge.recipes.blame import definition_of
from onnxforge.recipes.building import Selection, build_folder, check_folder
from onnxforge.recipes.discovery import load_recipes, text_model_recipe
from onnxforge.recipes.jobs import DEFAULT_SEED, Job, Settings
from onnxforge.recipes.judging import blamed_on
from onnxforge.recipes.making import make
from onnxforge.recipes.names import check_recipe_names, is_glob
from onnxforge.recipes.running import build_in_memory
from onnxforge.recipes.signature import innermost

Target: TypeAlias = str | os.PathLike[str] | Recipe


@overload
def build(
    targets: Target,
    output: None = None,
    *,
    parameters: Mapping[str, object] | None = None,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
) -> Built: ...


@overload
def build(
    targets: Target | Iterable[Target],
    output: str | os.PathLike[str],
    *,
    parameters: Mapping[str, object] | None = None,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    test_data: bool = False,
    external_data: ExternalData | None = None,
    check: bool = False,
    prune: bool = False,
    jobs: int = 1,
) -> BuildResult: ...


def build(
    targets: Target | Iterable[Target],
    output: str | os.PathLike[str] | None = None,
    *,
    parameters: Mapping[str, object] | None = None,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    test_data: bool = False,
    external_data: ExternalData | None = None,
    check: bool = False,
    prune: bool = False,
    jobs: int = 1,
) -> Built | BuildResult:
    """Build recipes into the folder `output`, or one recipe in memory if there is none.

    A target is a `Recipe`, or anything that `onnxforge build` takes; the options are that
    command's. With `check`, drift is in the result and is not raised.

    Raises:
        BuildError: A recipe failed. The others were built.
        UnsupportedError: A recipe that was asked for by name does not support these options.
    """
    settings = Settings(seed, opset, ir_version, test_data, external_data)
    if output is None:
        if test_data or check or prune or external_data:
            raise ForgeError("test_data, external_data, check and prune need an output folder.")
        return build_in_memory(select_one(targets, parameters), settings)
    run = check_folder if check else build_folder
    selection = select(targets, parameters)
    result = run(selection, Path(output).absolute(), settings, prune=prune, processes=jobs)
    raise_failures(result.recipes)
    return result


def raise_failures(results: Iterable[RecipeResult]) -> None:
    """Raise one error for all the recipes that failed or were refused."""
    bad = [result for result in results if result.status in ("failed", "refused")]
    if bad:
        kind = BuildError if any(result.status == "failed" for result in bad) else UnsupportedError
        raise kind(
            "\n".join(f"{result.name}: {text}" for result in bad for text in result.messages)
        )


def select(
    targets: Target | Iterable[Target], parameters: Mapping[str, object] | None = None
) -> Selection:
    """The recipes that the targets stand for, each once and with the parameters that it takes."""
    found: dict[object, Job] = {}
    broken = {}
    for target in [targets] if isinstance(targets, str | os.PathLike | Recipe) else targets:
        try:
            jobs = _resolve(target)
        except BuildError as error:
            file = _split(target)[0]
            broken[file] = RecipeResult(file, "failed", messages=(str(error),))
            continue
        for key, job in jobs.items():
            if key not in found or job.by_name:
                found[key] = job
    check_recipe_names((job.recipe.name, job.origin) for job in found.values())
    bound = _bind(list(found.values()), parameters or {}, complete=not broken)
    return Selection(tuple(bound), tuple(broken.values()))


def select_one(
    target: Target | Iterable[Target], parameters: Mapping[str, object] | None = None
) -> Job:
    """The one recipe that a target stands for."""
    selection = select(target, parameters)
    raise_failures(selection.broken)
    if len(selection.jobs) != 1:
        names = ", ".join(job.recipe.name for job in selection.jobs[:3])
        raise ForgeError(
            f"{target} stands for {len(selection.jobs)} recipes ({names}, ...), and one is needed "
            "here. Name it, as in 'weights/matmul' or 'models.py::matmul'."
        )
    return replace(selection.jobs[0], by_name=True)


def expected_errors(job: Job) -> tuple[Expectation, ...]:
    """A recipe's expected errors. A derived one is run, since its transform may decide them."""
    if job.recipe.transforms:
        try:
            with blamed_on(job.recipe):
                return make(job.recipe, job.parameters, Settings()).expect
        except (BuildError, UnsupportedError):
            pass  # Building it will say why; until then, what it declares is the best answer.
    return job.recipe.expect


def _split(target: Target) -> tuple[str, str | None]:
    """A target's file or catalog pattern, and what follows `::` after a recipe file."""
    text = target.name if isinstance(target, Recipe) else os.fspath(target)
    file, separator, name = text.rpartition("::")
    return (file, name) if separator and not os.path.exists(text) else (text, None)


def _resolve(target: Target) -> dict[object, Job]:
    """The jobs of one target, under keys by which overlapping targets are told to be the same."""
    if isinstance(target, Recipe):
        return {target: Job(target, _origin(target, "the call"))}
    text, name = _split(target)
    path = Path(text)
    if name is not None or path.suffix.lower() == ".py":
        return _from_file(path, name)
    if text_format_of(path) is not None:
        return {os.path.realpath(path): Job(text_model_recipe(path), text)}
    if recipes := catalog.find(text):
        by_name = [item.name for item in recipes] == [text]
        return {item.name: Job(item, "the catalog", by_name, built_in=True) for item in recipes}
    if os.path.exists(path):
        raise ForgeError(
            f"{text} is not a target. Give a recipe file (.py), a model in a text format "
            "(.onnxtxt, .textproto, .json), or a catalog name or glob."
        )
    raise ForgeError(
        f"The catalog has no recipe {'that matches ' * is_glob(text)}{text!r}."
        f"{_suggest_from_catalog(text)} `onnxforge list` shows them all."
    )


def _suggest_from_catalog(text: str) -> str:
    if is_glob(text):
        return suggest(text, [f"{family}/*" for family in catalog.FAMILIES])
    names = catalog.names_near(text)
    same_end = [name for name in names if name.endswith(f"/{text}")]
    return f" Did you mean '{same_end[0]}'?" if same_end else suggest(text, names)


def _from_file(path: Path, name: str | None) -> dict[object, Job]:
    recipes = [item for item in load_recipes(path) if not catalog.is_built_in(item)]
    if not recipes:
        raise ForgeError(f"{path} holds no recipe. Decorate a function with @recipe(opset=N).")
    check_recipe_names((item.name, _origin(item, str(path))) for item in recipes)
    chosen = [item for item in recipes if name is None or fnmatch.fnmatchcase(item.name, name)]
    if not chosen:
        nearest = suggest(str(name), [item.name for item in recipes])
        raise ForgeError(f"{path} has no recipe {name!r}.{nearest}")
    return {
        _identity(item, path): Job(item, _origin(item, str(path)), by_name=item.name == name)
        for item in sorted(chosen, key=lambda item: item.name)
    }


def _identity(item: Recipe, path: Path) -> object:
    """The same for a recipe whose file runs twice: as two targets, or as a target and an import."""
    written = innermost(item.function)
    home = getattr(written, "__globals__", {})
    is_at_home = any(value is item for value in home.values())
    return os.path.realpath(home.get("__file__", path) if is_at_home else path), item.name


def _origin(item: Recipe, fallback: str) -> str:
    line = definition_of(item.function)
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
