"""Turns the targets of `test` into cases. What is not a folder is built on the way."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxforge import catalog
from onnxforge.errors import ForgeError
from onnxforge.model import load_model
from onnxforge.model.index import Case, Entry, read_index
from onnxforge.recipes import Recipe, RecipeResult
from onnxforge.recipes.folder.building import SelectedJobs, build_folder
from onnxforge.recipes.folder.portable_paths import is_glob, parents
from onnxforge.recipes.jobs import DEFAULT_SEED, Job, Settings
from onnxforge.recipes.parameters import as_text
from onnxforge.recipes.results import why_not_built
from onnxforge.suite.folders import SuiteCase, cases_in_folder, cases_of_entry
from onnxforge.system.globs import Globs
from onnxforge.targets import RecipeFilter, Target, Targets
from onnxforge.testdata.case_folders import described
from onnxforge.wording import count_of, quoted, suggest


@dataclass(frozen=True)
class CaseChoice:
    """Which cases to run, and how to build those that are not in a folder."""

    targets: Sequence[Target]
    names: Globs = field(default_factory=Globs)
    only: RecipeFilter = field(default_factory=RecipeFilter)
    parameters: Mapping[str, object] = field(default_factory=dict)
    seed: int = DEFAULT_SEED
    opset: int | None = None

    @property
    def settings(self) -> Settings:
        """The settings of the build."""
        return Settings(self.seed, self.opset, test_data=True)

    def wants(self, name: str) -> bool:
        """Tell whether `--case` and `--exclude` keep a case of this name."""
        if self.names and not any(map(self.names.matches, (name, *parents(name)))):
            return False
        return not self.only.excludes(name)


@dataclass
class GatheredCases:
    """The cases to run."""

    cases: list[SuiteCase] = field(default_factory=list)
    by_target: dict[str, list[str]] = field(default_factory=dict)
    """The names of each target's cases."""
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def is_folder(target: Target) -> bool:
    """Tell whether a target is a folder of cases, and so is not built."""
    return isinstance(target, str | os.PathLike) and os.path.isdir(target)


def gather_cases(choice: CaseChoice, scratch: Path, jobs: int) -> GatheredCases:
    """Return each case once, under a name of its own. Recipes are built into `scratch`."""
    if not choice.targets:
        raise ForgeError("there is nothing to test: give a target, such as 'ops/*'")
    gathered = GatheredCases()
    found = {_label(each): folder_cases(_label(each)) for each in choice.targets if is_folder(each)}
    if recipes := [target for target in choice.targets if not is_folder(target)]:
        found |= _build(recipes, choice, scratch, jobs, gathered)
    elif choice.parameters or choice.opset is not None or choice.seed != DEFAULT_SEED:
        raise ForgeError(
            "--set, --opset and --seed are for what is built on the way, and every target "
            "is a folder: give them to `onnxforge build`"
        )
    every = [case for cases in found.values() for case in cases]
    unique = {_identity(case): case for case in reversed(every)}
    counts = Counter(case.name for case in unique.values())
    # Where two targets have a case of the same name, the target tells them apart.
    chosen = {
        _identity(case): replace(case, name=f"{case.target.rstrip('/')}/{case.name}")
        if counts[case.name] > 1 and not case.is_temporary
        else case
        for case in keep_chosen(unique.values(), choice)
    }
    if every and not chosen:
        raise _nothing_chosen(choice, every)
    gathered.cases = sorted(chosen.values(), key=lambda case: case.name)
    for target, cases in found.items():
        keys = filter(chosen.__contains__, map(_identity, cases))
        gathered.by_target[target] = [chosen[key].name for key in keys]
    return gathered


def folder_cases(target: str) -> list[SuiteCase]:
    """Return the cases of a target that is a folder, which must have some."""
    if cases := cases_in_folder(Path(target)):
        return [
            replace(case, target=target, arguments=(target, *_naming(case, cases)))
            for case in cases
        ]
    family = target.rstrip("/")
    hint = f" For the catalog's, give '{family}/*'." if family in catalog.FAMILIES else ""
    raise ForgeError(
        f"{target}: there is no case in this folder. A case is a folder with model.onnx "
        f"and test_data_set_0.{hint}"
    )


def keep_chosen(cases: Iterable[SuiteCase], choice: CaseChoice) -> list[SuiteCase]:
    """Return the cases that `--case`, `--exclude` and `--op` keep."""
    return [case for case in cases if choice.wants(case.name) and _uses_operator(case, choice.only)]


def recipe_cases(
    job: Job, settings: Settings, result: RecipeResult, entry: Entry, folder: Path
) -> list[SuiteCase]:
    """Return the cases of a recipe that was built on the way, or one that says why it was not."""
    reasons = "; ".join(text for text in result.warnings if text.startswith("no test data"))
    cases = [
        case if case.case.data or case.invalid else replace(case, skip_reason=reasons)
        for case in cases_of_entry(result.name, entry, folder)
    ]
    if not cases:
        reason = "; ".join(result.messages) or "it makes no model"
        cases = [SuiteCase(result.name, folder, Case(""), skip_reason=reason)]
    target = _narrowest_target(job)
    flags = [
        w for key, value in job.parameters.items() for w in ("--set", f"{key}={as_text(value)}")
    ]
    flags += ["--opset", str(settings.opset)] if settings.opset is not None else []
    flags += ["--seed", str(settings.seed)] if settings.seed != DEFAULT_SEED else []
    return [
        replace(
            case,
            target=target,
            arguments=(target, *_naming(case, cases), *flags),
            is_temporary=True,
        )
        for case in cases
    ]


def jobs_to_build(selection: SelectedJobs, choice: CaseChoice) -> SelectedJobs:
    """Return the recipes that may make a chosen case."""
    named = {folder for pattern in choice.names.patterns for folder in parents(pattern)}
    # A glob such as "*/encoder_model" may match the models of any recipe that makes a folder.
    any_folder = any(map(is_glob, named))
    jobs = tuple(
        job
        for job in selection.jobs
        if choice.wants(job.recipe.name)
        or job.recipe.name in named
        or (any_folder and job.recipe.folder)
    )
    kept = replace(selection, jobs=jobs)
    return choice.only.apply(kept, choice.settings) if jobs else kept


def _build(
    targets: Sequence[Target], choice: CaseChoice, folder: Path, jobs: int, gathered: GatheredCases
) -> dict[str, list[SuiteCase]]:
    resolver = Targets()
    for path in map(_label, targets):
        is_path = os.path.isabs(path) or path.startswith(("./", "../"))
        if is_path and "::" not in path and not os.path.lexists(path):
            raise ForgeError(f"{path}: there is no such file or folder")
    whole = resolver.select(targets, choice.parameters)
    try:
        selection = jobs_to_build(whole, choice)
    except ForgeError:
        if len(targets) == len(choice.targets):
            raise
        selection = replace(whole, jobs=())  # The folders may still have what is asked for.
    if not (selection.jobs or selection.broken) and len(targets) == len(choice.targets):
        raise _no_such_name(choice, [job.recipe.name for job in whole.jobs])
    built = build_folder(selection, folder, choice.settings, prune=False, processes=jobs)
    for result in built.with_status("failed", "refused"):
        gathered.problems.append(why_not_built(result))
    if left_out := len(built.with_status("left-out")):
        gathered.warnings.append(f"left out {count_of(left_out, 'recipe')} for a newer opset")
    entries = read_index(folder).models
    results = {item.name: item for item in built.with_status("built", "unchanged", "skipped")}
    cases = {
        name: recipe_cases(
            job, choice.settings, results[name], entries.get(name, Entry({})), folder
        )
        for job in selection.jobs
        if (name := job.recipe.name) in results
    }
    tried = {job.recipe.name for job in selection.jobs}
    failed = {result.name for result in built.with_status("failed", "refused")}
    found = {}
    for target in targets:
        names = {job.recipe.name for job in resolver.select(target).jobs} & tried
        found[_label(target)] = [case for name in names for case in cases.get(name, ())]
        if names and not found[_label(target)] and not names & failed:
            gathered.problems.append(f"{_label(target)}: all its recipes need a newer opset")
    return found


def _narrowest_target(job: Job) -> str:
    if job.file is None:
        return job.recipe.name
    file = os.path.relpath(job.file) if job.file.is_relative_to(Path.cwd()) else str(job.file)
    return f"{file}::{job.recipe.name}" if job.file.suffix.lower() == ".py" else file


def _naming(case: SuiteCase, among: Sequence[SuiteCase]) -> tuple[str, ...]:
    return ("--case", case.name) if len(among) > 1 else ()


def _label(target: Target) -> str:
    return target.name if isinstance(target, Recipe) else os.fspath(target)


def _identity(case: SuiteCase) -> tuple[str, str]:
    """The same for a case that two targets hold."""
    return (
        (case.name, "") if case.is_temporary else ("", os.path.join(case.folder, case.case.model))
    )


def _uses_operator(case: SuiteCase, only: RecipeFilter) -> bool:
    if not only.operators:
        return True
    try:
        return only.admits(_operators_of(case))
    except ForgeError:
        return not case.invalid  # It stays, so that the run says what is wrong with it.


def _operators_of(case: SuiteCase) -> Sequence[str]:
    return case.case.operators or described(case.case, load_model(case.model)).operators


def _nothing_chosen(choice: CaseChoice, cases: Sequence[SuiteCase]) -> ForgeError:
    if named := [case for case in cases if choice.wants(case.name) and not case.invalid]:
        return choice.only.none_used({name for case in named for name in _operators_of(case)})
    if any(choice.wants(case.name) for case in cases):
        return choice.only.none_used(())
    return _no_such_name(choice, [case.name for case in cases])


def _no_such_name(choice: CaseChoice, names: Sequence[str]) -> ForgeError:
    if choice.names and not any(map(choice.names.matches, names)):
        first = next(iter(choice.names.patterns))
        return ForgeError(f"No target has a case {quoted(first)}.{suggest(first, names)}")
    return ForgeError("--exclude leaves out everything that the targets stand for.")
