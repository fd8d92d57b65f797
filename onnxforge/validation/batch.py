"""Validates many files and folders in one process, each model against the index that lists it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from onnxforge import progress
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import Model
from onnxforge.model.index import INDEX_NAME, Entry, Expectation, read_index
from onnxforge.model.writer import refuse_to_change_input
from onnxforge.validation.dims import axis_names
from onnxforge.validation.expectations import check_expectations
from onnxforge.validation.findings import make_finding
from onnxforge.validation.input_shapes import input_names
from onnxforge.validation.report import Report
from onnxforge.validation.rules.reading import UNREADABLE_FILE
from onnxforge.validation.validator import ValidationSettings, judge, read
from onnxforge.validation.waivers import check_waivers
from onnxforge.wording import suggest

MODEL_SUFFIXES = (".onnx", ".onnxtxt")


@dataclass(frozen=True)
class FileToValidate:
    """One file to validate, with the errors that it should have."""

    path: Path
    expected: tuple[Expectation, ...] = ()
    obstacle: str | None = None
    """Why it cannot be read, if the search has shown that already."""
    ignore: tuple[str, ...] = ()


def validate_files(
    paths: Sequence[Path],
    settings: ValidationSettings,
    expect: Iterable[str] = (),
    *,
    report_file: Path | None = None,
    warn: Callable[[str], None],
) -> list[Report]:
    """Validate the named files and the models under the named folders.

    One that cannot be tried gets a report too, and the rest go on. `expect` replaces what an index
    expects. A fixed input shape applies to the models that have that input, and must suit at least
    one. A `report_file` that is one of the models, or holds the data of one, is refused.
    """
    expected = check_expectations(expect)
    files = [replace(file, expected=expected or file.expected) for file in _find_files(paths)]
    if report_file and os.path.realpath(report_file) in {os.path.realpath(f.path) for f in files}:
        raise ForgeError(f"{report_file}: the report would replace a model that it is about")
    for folder in paths:
        for path in _absent_models(folder):
            warn(f"{path} is in its folder's index, but is not there")
    return _validate_each(files, settings, report_file)


def _find_files(paths: Sequence[Path]) -> list[FileToValidate]:
    """Return the named files, and the models under the named folders, each once."""
    files: dict[str, FileToValidate] = {}
    for path in paths:
        with file_errors("read", path):
            path.stat()
        found_here = list(_search(path)) if path.is_dir() else [FileToValidate(path)]
        if not found_here:
            raise ForgeError(f"{path}: there is no .onnx or .onnxtxt file in this folder")
        for file in found_here:
            files.setdefault(os.path.abspath(file.path), file)
    return list(files.values())


def _search(folder: Path) -> Iterator[FileToValidate]:
    listed = cache(_listed_in)
    failures: list[OSError] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=failures.append, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # A link may lead back.
            folders.clear()
            continue
        visited.add(real)
        # Hidden names are those of .git, of virtual environments and of half-written files.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(MODEL_SUFFIXES) and not name.startswith("."):
                path = Path(parent, name)
                whole = Path(os.path.abspath(path))
                indexes = (listed(above) for above in whole.parents)
                entry = next((index[whole] for index in indexes if whole in index), Entry({}))
                # Reading a pipe that merely lies in the folder would wait for ever.
                special = os.path.exists(path) and not os.path.isfile(path)
                obstacle = "it is not a regular file" if special else None
                yield FileToValidate(path, entry.expect, obstacle, entry.ignore)
    for failure in failures:
        yield FileToValidate(
            Path(failure.filename), obstacle=f"cannot list the folder: {failure.strerror}"
        )


def _listed_in(folder: Path) -> dict[Path, Entry]:
    if not os.path.isfile(folder / INDEX_NAME):
        return {}
    entries = read_index(folder).models.values()
    return {folder / name: entry for entry in entries for name in entry.files}


def _absent_models(folder: Path) -> list[Path]:
    """Return the models that the index of `folder` lists, and that are not there."""
    models = (path for path in _listed_in(folder) if path.suffix.lower() in MODEL_SUFFIXES)
    return [path for path in models if not os.path.lexists(path)]


def _validate_each(
    files: Sequence[FileToValidate], settings: ValidationSettings, report_file: Path | None
) -> list[Report]:
    reports = []
    inputs: set[str] = set()
    axes: set[str] = set()
    any_model = False
    with settings.runtime() as runtime, progress.task("Validating", len(files)) as advance:
        for file in files:
            try:
                if file.obstacle:
                    raise ForgeError(f"{file.path}: {file.obstacle}")
                subject = read(file.path, settings)
                own = input_names(subject.content) if isinstance(subject.content, Model) else []
                any_model |= isinstance(subject.content, Model)
                inputs.update(own)
                shapes = {k: v for k, v in settings.input_shapes.items() if k in own}
                own_axes = axis_names(subject.content) if isinstance(subject.content, Model) else []
                axes.update(own_axes)
                dims = {k: v for k, v in settings.dims.items() if k in own_axes}
                suited = (
                    replace(settings, input_shapes=shapes, dims=dims)
                    if len(files) > 1
                    else settings
                )
                if file.ignore:
                    suited = replace(suited, ignore=suited.ignore | check_waivers(file.ignore))
                reports.append(judge(subject, file.expected, suited, runtime))
            except ForgeError as error:
                if len(files) == 1:
                    raise
                cause = str(error).removeprefix(f"{file.path}: ")
                reports.append(Report(str(file.path), (make_finding(UNREADABLE_FILE, cause),)))
            else:
                if report_file is not None and isinstance(subject.content, Model):
                    refuse_to_change_input(subject.content, report_file)
            advance(1)
    for name in settings.input_shapes if any_model else ():
        if name not in inputs:
            raise ForgeError(f"no model has an input '{name}'.{suggest(name, inputs)}")
    for name in settings.dims if any_model else ():
        if name not in axes:
            raise ForgeError(f"no model has an axis called '{name}'.{suggest(name, axes)}")
    return reports
