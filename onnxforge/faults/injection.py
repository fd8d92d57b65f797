"""Chooses a site for a fault, and keeps the twin only if it has exactly the declared error."""

import hashlib
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from onnxforge import progress
from onnxforge.errors import ForgeError
from onnxforge.faults.definition import Mutator, UnsuitableSiteError
from onnxforge.faults.registry import MUTATORS, mutator_named
from onnxforge.faults.sites import EditableCopy, Site, ValidModel, whole_model
from onnxforge.faults.twin import Twin
from onnxforge.model import ExternalData, Model, ModelSource, load_model, write_model
from onnxforge.model.data_layout import render
from onnxforge.model.index import Entry, add_to_index, read_index
from onnxforge.model.outline import Body
from onnxforge.model.reader import load_unwritten
from onnxforge.model.writer import refuse_to_change_input
from onnxforge.system.atomic_files import WrittenFile, write_file
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.validation import Finding, validate
from onnxforge.wording import count_of, suggest

_MOST_TRIALS = 20
"""Each trial validates the whole twin. A fault that fails this often does not suit the model."""

_ERRORS_SHOWN = 10


class NotApplicableError(ForgeError):
    """The fault has no place in this model, or the model is invalid already."""

    exit_status = 1


@dataclass(frozen=True)
class _Request:
    original: ValidModel
    at: str | None
    seed: int
    external_data: ExternalData | None


def inject_fault(
    model: ModelSource,
    fault: str,
    output: str | os.PathLike[str] | None = None,
    *,
    at: str | None = None,
    seed: int = 42,
    external_data_dir: str | os.PathLike[str] | None = None,
    external_data: ExternalData | None = None,
) -> Twin:
    """Return a copy of a valid model that has exactly one error, and write it to `output`.

    `at` names the node or tensor to break; otherwise `seed` chooses. Raises NotApplicableError if
    the model has no place for the fault, or is invalid already.
    """
    mutator = mutator_named(fault)
    request = _Request(_valid_original(model, external_data_dir, at), at, seed, external_data)
    twin = _make_twin(request, mutator, None if output is None else Path(output))
    return twin if output is None else _write(twin, Path(output), request, hashed=False)[0]


def inject_all(
    model: Path,
    folder: Path,
    *,
    at: str | None,
    seed: int,
    external_data_dir: str | os.PathLike[str] | None,
    external_data: ExternalData | None,
) -> tuple[list[Twin], dict[str, str]]:
    """Write each twin that applies as `<model>.<fault>.onnx`, and add it to the folder's index.

    Return the twins, and for each other fault why it does not apply.
    """
    if external_data is not None and external_data.name:
        raise ForgeError("each copy needs a data file of its own, so its name cannot be chosen")
    request = _Request(_valid_original(model, external_data_dir, at), at, seed, external_data)
    read_index(folder)  # A damaged index stops the job before it has written anything.
    twins, skipped = [], {}
    with progress.task(f"Breaking {model.name}", len(MUTATORS)) as advance:
        for name, mutator in MUTATORS.items():
            # `validate` passes over hidden files, so a twin must not be one.
            path = folder / f"{model.stem.lstrip('.')}.{name}.onnx"
            try:
                twin = _make_twin(request, mutator, path)
            except NotApplicableError as refusal:
                skipped[name] = str(refusal)
            else:
                twin, files = _write(twin, path, request, hashed=True)
                hashes = {file.path.name: file.sha256 or "" for file in files}
                add_to_index(folder, {path.stem: Entry(hashes, twin.expect)})
                twins.append(twin)
            advance(1)
    if not twins:
        raise NotApplicableError(f"{model}: no fault applies at '{at}'")
    return twins, skipped


def _valid_original(
    source: ModelSource, data_dir: str | os.PathLike[str] | None, at: str | None
) -> ValidModel:
    model = load_model(source, data_dir)
    if errors := validate(model).errors:
        raise NotApplicableError(
            f"{model.label}: it is invalid already, with {count_of(len(errors), 'error')}\n"
            + textwrap.indent("\n".join(map(str, errors[:_ERRORS_SHOWN])), "  ")
        )
    original = ValidModel(model)
    if at is not None and not any(at in _names_in(body) for body in original.outline.all_bodies):
        copy = EditableCopy(original)
        finders = {mutator.sites for mutator in MUTATORS.values()}
        known = {name for find in finders for site in find(copy) for name in site.names()}
        if at not in known:
            raise ForgeError(f"{model.label}: it has no node or tensor '{at}'.{suggest(at, known)}")
    return original


def _names_in(body: Body) -> set[str]:
    """Return the names of the nodes and values, whether or not a fault can go there."""
    labels = (node.label for node in body.nodes)
    return {*body.definitions, *labels, *(site.name for site in body.tensors)}


@paused_gc()
def _make_twin(request: _Request, mutator: Mutator, path: Path | None) -> Twin:
    fault = mutator.fault
    cause = f"it needs {fault.needs}"
    if request.at is not None and mutator.sites is whole_model:
        cause = "it concerns the whole model, so it takes no site"
    for _, mutant in zip(range(_MOST_TRIALS), _mutants(request, mutator), strict=False):
        errors = _errors_once_written(mutant, path, request.external_data)
        if [error.rule for error in errors] == [fault.rule]:
            return Twin(fault.name, errors[0], None, (), mutant)
        found = ", ".join(str(error.expectation) for error in errors[:_ERRORS_SHOWN])
        outcome = f"would have {found}" if found else "would have no error that can be proved"
        cause = f"it needs {fault.needs}, and the last copy that was tried {outcome}"
    place = "" if request.at is None else f" at '{request.at}'"
    label = request.original.model.label
    raise NotApplicableError(f"{label}: the fault {fault.name} does not apply{place}: {cause}")


def _mutants(request: _Request, mutator: Mutator) -> Iterator[Model | bytes]:
    """Yield the model with the fault at each site that takes it, in the order of the seed."""

    def rank(number: int) -> bytes:
        return hashlib.sha256(f"{request.seed}/{mutator.fault.name}/{number}".encode()).digest()

    def sites_in(copy: EditableCopy) -> list[Site]:
        found = mutator.sites(copy)
        return [site for site in found if request.at is None or request.at in site.names()]

    copy = EditableCopy(request.original)
    sites = sites_in(copy)
    for number in sorted(range(len(sites)), key=rank):
        try:
            content = mutator.mutate(sites[number])
        except UnsuitableSiteError:
            continue
        copy.edits.apply()
        copy.outline.close()
        yield copy.model if content is None else content
        copy = EditableCopy(request.original)
        sites = sites_in(copy)
    copy.outline.close()


def _errors_once_written(
    mutant: Model | bytes, path: Path | None, external_data: ExternalData | None
) -> tuple[Finding, ...]:
    """Validate the bytes that would be written, since a text format or a move may cure a fault."""
    if path is None or isinstance(mutant, bytes):
        return validate(mutant).errors
    return validate(load_unwritten(path, render(mutant, path, external_data).files)).errors


def _write(
    twin: Twin, path: Path, request: _Request, *, hashed: bool
) -> tuple[Twin, tuple[WrittenFile, ...]]:
    if isinstance(twin.lazy_model, bytes):
        refuse_to_change_input(request.original.model, path)
        return replace(twin, path=path), (write_file(path, twin.lazy_model, keep_unchanged=hashed),)
    written = write_model(twin.lazy_model, path, request.external_data, keep_unchanged=hashed)
    return replace(twin, path=path, warnings=written.warnings), written.files
