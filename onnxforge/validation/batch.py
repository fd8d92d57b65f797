"""Validates many files and folders in one process, each model against the index that lists it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from onnxforge import progress
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import Model
from onnxforge.model.index import INDEX_NAME, Expectation, read_index
from onnxforge.model.writer import refuse_to_change_input
from onnxforge.validation.findings import make_finding
from onnxforge.validation.input_shapes import input_names
from onnxforge.validation.report import Report
from onnxforge.validation.rules.reading import UNREADABLE_FILE
from onnxforge.validation.validator import Settings, judge, read
from onnxforge.wording import suggest

MODEL_SUFFIXES = (".onnx", ".onnxtxt")


@dataclass(frozen=True)
class Job:
    """One file to validate, with the errors that it should have."""

    path: Path
    expected: tuple[Expectation, ...] = ()
    obstacle: str | None = None
    """Why it cannot be read, if the search has shown that already."""


def find_jobs(paths: Sequence[Path]) -> list[Job]:
    """Return the named files, and the models under the named folders, each once."""
    jobs: dict[str, Job] = {}
    for path in paths:
        with file_errors("read", path):
            path.stat()
        found_here = list(_search(path)) if path.is_dir() else [Job(path)]
        if not found_here:
            raise ForgeError(f"{path}: there is no .onnx or .onnxtxt file in this folder")
        for job in found_here:
            jobs.setdefault(os.path.abspath(job.path), job)
    return list(jobs.values())


def _search(folder: Path) -> Iterator[Job]:
    listed = cache(_listed_in)
    failures: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=failures.append):
        # Hidden names are those of .git, of virtual environments and of half-written files.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(MODEL_SUFFIXES) and not name.startswith("."):
                path = Path(parent, name)
                whole = Path(os.path.abspath(path))
                indexes = (listed(above) for above in whole.parents)
                expected = next((index[whole] for index in indexes if whole in index), ())
                # Reading a pipe that merely lies in the folder would wait for ever.
                special = os.path.exists(path) and not os.path.isfile(path)
                yield Job(path, expected, "it is not a regular file" if special else None)
    for failure in failures:
        yield Job(Path(failure.filename), obstacle=f"cannot list the folder: {failure.strerror}")


def _listed_in(folder: Path) -> dict[Path, tuple[Expectation, ...]]:
    if not os.path.isfile(folder / INDEX_NAME):
        return {}
    return {folder / name: expect for name, expect in read_index(folder).expectations().items()}


def absent_models(folder: Path) -> list[Path]:
    """Return the models that the index of `folder` lists, and that are not there."""
    models = (path for path in _listed_in(folder) if path.suffix.lower() in MODEL_SUFFIXES)
    return [path for path in models if not os.path.lexists(path)]


def validate_jobs(
    jobs: Sequence[Job], settings: Settings, report_file: Path | None = None
) -> list[Report]:
    """Validate each job. One that cannot be tried gets a report too, and the rest go on.

    A fixed input shape applies to the models that have that input, and must suit at least one.
    A `report_file` that holds the data of one of the models is refused.
    """
    reports = []
    inputs: set[str] = set()
    any_model = False
    with settings.runtime() as runtime, progress.task("Validating", len(jobs)) as advance:
        for job in jobs:
            try:
                if job.obstacle:
                    raise ForgeError(f"{job.path}: {job.obstacle}")
                subject = read(job.path, settings)
                own = input_names(subject.content) if isinstance(subject.content, Model) else []
                any_model |= isinstance(subject.content, Model)
                inputs.update(own)
                shapes = {k: v for k, v in settings.input_shapes.items() if k in own}
                suited = replace(settings, input_shapes=shapes) if len(jobs) > 1 else settings
                reports.append(judge(subject, job.expected, suited, runtime))
            except ForgeError as error:
                if len(jobs) == 1:
                    raise
                cause = str(error).removeprefix(f"{job.path}: ")
                reports.append(Report(str(job.path), (make_finding(UNREADABLE_FILE, cause),)))
            else:
                if report_file is not None and isinstance(subject.content, Model):
                    refuse_to_change_input(subject.content, report_file)
            advance(1)
    for name in settings.input_shapes if any_model else ():
        if name not in inputs:
            raise ForgeError(f"no model has an input '{name}'.{suggest(name, inputs)}")
    return reports
