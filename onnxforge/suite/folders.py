"""Finds the cases in a folder: those that an index lists, and those in ONNX's layout."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from onnxforge.errors import ForgeError, file_errors
from onnxforge.model.index import INDEX_NAME, Case, Entry, read_index
from onnxforge.recipes.folder.portable_paths import check_name, onnx_test_name
from onnxforge.testdata.case_folders import (
    MODEL_FILE,
    TOLERANCES_FILE,
    data_sets_in,
    read_case,
)


@dataclass(frozen=True)
class SuiteCase:
    """A case with its name, and where it was found."""

    name: str
    folder: Path
    """What the paths in `case` are relative to."""
    case: Case
    target: str = ""
    arguments: tuple[str, ...] = ()
    """The words of a command line that choose it alone."""
    invalid: bool = False
    has_tolerances: bool = True
    """Without them, the comparison takes those of each output's dtype."""
    files: tuple[str, ...] = ()
    """What the index lists for its recipe."""
    is_temporary: bool = False
    skip_reason: str = ""
    """Why it has no data or no model, if the build has said so."""
    obstacle: str = ""
    """Why it cannot be read, if the search has shown that already."""

    @cached_property
    def model(self) -> Path:
        """The model's file."""
        return self.folder / self.case.model


def cases_in_folder(folder: Path) -> list[SuiteCase]:
    """Return the cases in and under a folder, by name. An index above it counts too."""
    whole = Path(os.path.abspath(folder))
    cases: list[SuiteCase] = []
    listed: set[str] = set()

    def add_index(home: Path, prefix: str) -> None:
        for name, entry in read_index(home).models.items():
            cases.extend(cases_of_entry(prefix + name, entry, home))
            for path in (*entry.files, *entry.stale):
                if _is_model(path) or _is_data_set(path := posixpath.dirname(path)):
                    listed.add(os.path.join(home, path.replace("/", os.sep)))

    home = next((up for up in (whole, *whole.parents) if os.path.isfile(up / INDEX_NAME)), whole)
    if home != whole:
        add_index(home, "")
        cases[:] = [case for case in cases if case.model.is_relative_to(whole)]
    for parent, folders, names in _walk(whole):
        place = parent.relative_to(whole).as_posix()
        if INDEX_NAME in names:
            add_index(parent, "" if parent == whole else f"{place}/")
        unlisted = {name for name in (*names, *folders) if os.path.join(parent, name) not in listed}
        models = [name for name in names if _is_model(name) and name in unlisted]
        is_indexed = MODEL_FILE in names and MODEL_FILE not in unlisted
        if not is_indexed and (models or any(map(_is_data_set, unlisted & {*folders}))):
            cases += _unlisted_cases(parent, whole.name if parent == whole else place, models)
        # An indexed case's own folder holds nothing more to find.
        folders[:] = [
            name
            for name in folders
            if not _is_data_set(name) and os.path.join(parent, name, MODEL_FILE) not in listed
        ]
    return sorted(cases, key=lambda case: case.name)


def cases_of_entry(name: str, entry: Entry, folder: Path) -> list[SuiteCase]:
    """Return a case for each model that one recipe wrote into `folder`."""
    cases = entry.cases or _cases_by_layout(entry)
    for path in (path for case in cases for path in (case.model, *case.data)):
        if os.path.isabs(path) or ".." in path or "\0" in path or "\\" in path:
            check_name(path, f"path in {folder / INDEX_NAME},")
    return [
        SuiteCase(
            name if len(cases) == 1 else f"{name}/{_stem(case.model, name)}",
            folder,
            case,
            invalid=bool(entry.expect),
            has_tolerances=bool(entry.cases),
            files=tuple(entry.files),
        )
        for case in cases
    ]


def _stem(model: str, recipe: str) -> str:
    """What tells a model from the others of its recipe."""
    if model.startswith(f"{recipe}/"):
        return posixpath.splitext(model.removeprefix(f"{recipe}/"))[0]
    folder, file = posixpath.split(model)
    folder = folder.removeprefix(f"{onnx_test_name(recipe)}_")
    return folder if file == MODEL_FILE else posixpath.splitext(file)[0]


def _cases_by_layout(entry: Entry) -> tuple[Case, ...]:
    """Release 0.1 lists only files: data lies beside `model.onnx`, or under a model's stem."""
    data_sets: dict[str, set[str]] = {}
    for data_set in map(posixpath.dirname, entry.files):
        if _is_data_set(data_set):
            data_sets.setdefault(posixpath.dirname(data_set), set()).add(data_set)
    cases = []
    for model in filter(_is_model, entry.files):
        folder, file = posixpath.split(model)
        own = data_sets.get(folder if file == MODEL_FILE else posixpath.splitext(model)[0], ())
        cases.append(Case(model, tuple(sorted(own, key=lambda path: (len(path), path)))))
    return tuple(cases)


def _unlisted_cases(folder: Path, name: str, models: list[str]) -> list[SuiteCase]:
    found = SuiteCase(name, folder, Case(MODEL_FILE), has_tolerances=False)
    try:
        if data_sets_in(folder):
            stated = os.path.isfile(folder / TOLERANCES_FILE)
            return [replace(found, case=read_case(folder), has_tolerances=stated)]
    except ForgeError as error:
        return [replace(found, obstacle=str(error))]
    if len(models) == 1:
        return [replace(found, case=Case(models[0]))]
    return [replace(found, name=f"{name}/{Path(file).stem}", case=Case(file)) for file in models]


def _is_model(path: str) -> bool:
    return path.lower().endswith(".onnx")


def _is_data_set(path: str) -> bool:
    return path.rpartition("/")[2].startswith("test_data_set")


def _walk(top: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk a folder in order and through links, but not in circles."""

    def refuse(error: OSError) -> None:
        with file_errors("read", error.filename):
            raise error

    seen: set[str] = set()
    for parent, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        # Hidden names are those of .git, of half-written files, and of what macOS adds.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(parent), folders, sorted(name for name in names if not name.startswith("."))
