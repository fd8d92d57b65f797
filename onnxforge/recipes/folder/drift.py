"""Says in words how the files in a folder differ from those that a recipe makes now."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from onnx import TypeProto

from onnxforge import progress
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import load_model
from onnxforge.model.compare import differences
from onnxforge.model.index import INDEX_NAME, Case, Entry, Expectation
from onnxforge.model.reader import load_unwritten
from onnxforge.recipes.folder.planned_files import Artifact
from onnxforge.system.atomic_files import holds
from onnxforge.system.payloads import FileSpan
from onnxforge.testdata.case_folders import TOLERANCES_FILE, with_stored_tolerances
from onnxforge.testdata.comparison import compare_value
from onnxforge.testdata.runtime_values import decode_value

_MOST_DIFFERENCES = 10
_LARGEST_EXPLAINED = 2**24
# A measured tolerance is rounded up, and another processor may land on the next step or two.
_TOLERANCE_SPREAD = 5


def find_drift(
    folder: Path, artifacts: Sequence[Artifact], *, is_older: bool = False
) -> tuple[dict[str, str], list[str]]:
    """The hash that each file should have, and a line for each difference.

    The outputs of a release that `is_older` than cases may also be within its fixed tolerances.
    """
    with progress.task("Checking", sum(artifact.content.size for artifact in artifacts)) as advance:
        hashes = {artifact.path: artifact.content.sha256(advance) for artifact in artifacts}
        return _compare(folder, artifacts, hashes, is_older)


def _compare(
    folder: Path, artifacts: Sequence[Artifact], hashes: dict[str, str], is_older: bool
) -> tuple[dict[str, str], list[str]]:
    stale = [a for a in artifacts if not holds(folder / a.path, a.content.size, hashes[a.path])]
    # A weight is named by its model, also when only the data file changed.
    suspects = {a.data_of or a.path for a in stale if (folder / a.path).is_file()}
    lines = []
    explained = set()
    for artifact in artifacts:
        path = folder / artifact.path
        if artifact.model is not None and artifact.path in suspects and path.is_file():
            found = _model_differences(path, artifact, artifacts)
            lines += [f"{artifact.path}: {difference}" for difference in found]
            explained |= {artifact.path} if found else set()
    for artifact in stale:
        path = folder / artifact.path
        if not path.is_file():
            lines.append(f"{artifact.path}: the file is missing")
        elif (artifact.data_of or artifact.path) in explained:
            continue
        elif difference := _file_difference(path, artifact, is_older):
            lines.append(f"{artifact.path}: {difference}")
        else:
            hashes[artifact.path] = FileSpan.of(path).sha256()
    return hashes, lines


def output_difference(
    path: Path, artifact: Artifact, share: float = 1, *, is_older: bool = False
) -> str | None:
    """How an expected output on disk differs from the new one.

    Returns None if it is within this `share` of its case's tolerance.
    """
    assert artifact.output_type is not None and artifact.case is not None
    case = artifact.case
    new = decode_value(bytes(artifact.content.read()), artifact.output_type)
    with file_errors("read", path):
        content = path.read_bytes()
    try:
        stored = decode_value(content, artifact.output_type)
    except ForgeError as error:
        return str(error)
    if is_older and compare_value(new, stored):
        return None
    rtol, atol = share * case.rtol, share * case.atol
    return compare_value(new, stored, rtol=rtol, atol=atol, random=case.random).message or None


def case_drift(stored: Sequence[Case], new: Sequence[Case]) -> Iterator[str]:
    """How the cases in the index differ from new ones. `oracle` depends on what is installed."""
    by_model = {case.model: case for case in stored}
    for case in new:
        if (old := by_model.get(case.model)) is None:
            yield f"{INDEX_NAME}: {case.model} has no case"
        elif case.data and (difference := _case_difference(old, case)):
            yield f"{INDEX_NAME}: the case of {case.model} {difference}"


def _case_difference(old: Case, new: Case) -> str | None:
    stored, made = old.to_json(), new.to_json()
    for name in ("data", "random", "operators", "dtypes", "opset"):
        if stored[name] != made[name]:
            return f"has {name} {json.dumps(stored[name])}, now {json.dumps(made[name])}"
    for name, before, after in (("rtol", old.rtol, new.rtol), ("atol", old.atol, new.atol)):
        if max(before, after) > _TOLERANCE_SPREAD * min(before, after) * 1.01:
            return f"has {name} {before:g}, now {after:g}"
    return None


def index_drift(
    entry: Entry | None,
    expect: tuple[Expectation, ...],
    hashes: Mapping[str, str],
    artifacts: Sequence[Artifact],
    ignore: tuple[str, ...],
) -> Iterator[str]:
    """How the index differs from what a build would put in it."""
    if entry is None:
        yield f"{INDEX_NAME}: this model is not listed"
        return
    if entry.expect != expect:
        yield f"{INDEX_NAME}: it expects {_listed(entry.expect)}, now {_listed(expect)}"
    if entry.ignore != ignore:
        yield f"{INDEX_NAME}: it ignores {_listed(entry.ignore)}, now {_listed(ignore)}"
    for artifact in artifacts:
        if artifact.path not in entry.files:
            yield f"{INDEX_NAME}: {artifact.path} is not listed"
        elif artifact.output_type is None and entry.files[artifact.path] != hashes[artifact.path]:
            yield f"{INDEX_NAME}: {artifact.path} is listed with another hash"


def _listed(expect: Sequence[Expectation | str]) -> str:
    return ", ".join(map(str, expect)) or "no error"


def _model_differences(path: Path, new: Artifact, artifacts: Sequence[Artifact]) -> list[str]:
    files = {Path(a.path): a.content for a in artifacts if new.path in (a.path, a.data_of)}
    try:
        found = differences(load_model(path), load_unwritten(Path(new.path), files))
    except ForgeError as error:
        return [str(error).removeprefix(f"{path}: ")]
    if len(found) > _MOST_DIFFERENCES:
        found[_MOST_DIFFERENCES:] = [f"and {len(found) - _MOST_DIFFERENCES:,} more differences"]
    return found


def _file_difference(path: Path, artifact: Artifact, is_older: bool) -> str | None:
    if artifact.output_type is not None:
        return output_difference(path, artifact, is_older=is_older)
    if artifact.case is not None and path.name == TOLERANCES_FILE:
        try:
            difference = _case_difference(
                with_stored_tolerances(artifact.case, path), artifact.case
            )
        except ForgeError as error:
            return str(error).removeprefix(f"{path}: ")
        return difference and f"it {difference}"
    old, new = FileSpan.of(path), artifact.content
    sizes = f"{old.size:,} bytes, now {new.size:,}" if old.size != new.size else "its bytes differ"
    if artifact.model is not None:
        return f"the same model is stored in another way ({sizes})"
    if artifact.data_of is None and max(old.size, new.size) <= _LARGEST_EXPLAINED:
        explain = _tensor_difference if path.suffix == ".pb" else _text_difference
        return explain(bytes(old.read()), bytes(new.read())) or sizes
    return sizes


def _tensor_difference(old: bytes, new: bytes) -> str | None:
    """How the values differ, if both are tensors."""
    any_tensor = TypeProto(tensor_type=TypeProto.Tensor())
    try:
        tensors = decode_value(new, any_tensor), decode_value(old, any_tensor)
        return compare_value(*tensors, rtol=0, atol=0).message or None
    except ForgeError:
        return None


def _text_difference(old: bytes, new: bytes) -> str | None:
    """The first line that differs, if both are text."""
    try:
        texts = old.decode(), new.decode()
    except UnicodeDecodeError:
        return None
    if not all("".join(text.split()).isprintable() for text in texts):
        return None
    pairs = itertools.zip_longest(*(text.splitlines() for text in texts))
    for number, (before, after) in enumerate(pairs, start=1):
        if before != after:
            return f"line {number} was {_quoted(before)}, now {_quoted(after)}"
    return "only its line ends differ"


def _quoted(line: str | None) -> str:
    return "absent" if line is None else repr(line if len(line) <= 80 else f"{line[:77]}...")
