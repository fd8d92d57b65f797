"""`reduce`: from a failing model to a folder with the smallest one that fails alike."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnxforge import progress
from onnxforge.backends.choice import ChosenRuntime, choose_runtime
from onnxforge.backends.deadline import Deadline, OutOfTimeError, check_max_time
from onnxforge.backends.runner import DEFAULT_TIME_LIMIT, check_time_limit
from onnxforge.errors import ForgeError
from onnxforge.input_files import InputSource
from onnxforge.model import ExternalDataError, Model, ModelSource
from onnxforge.reduce.checks import FailureCheck
from onnxforge.reduce.failing_command import FailingCommand
from onnxforge.reduce.original import Original
from onnxforge.reduce.passes import run_passes
from onnxforge.reduce.real_values import ValueSource
from onnxforge.reduce.result_folder import CANDIDATE_FILE, ResultFolder
from onnxforge.reduce.search import Reducer
from onnxforge.reduce.shared_weights import SharedWeights
from onnxforge.reduce.shrinking import FailingCase
from onnxforge.system.atomic_files import folder_lock, write_file
from onnxforge.testdata.comparison import check_tolerances


@dataclass(frozen=True)
class Reduction:
    """What `reduce_model` found. All but `lazy_model` is public."""

    failed: bool
    """Whether the original failed. If not, nothing was written."""
    status: str
    message: str
    nodes_before: int
    nodes: int
    """Both counts include the nodes of subgraphs and functions."""
    bytes: int
    """The size of the model, with its external data."""
    checks: int
    """How often the runtime or the command was run."""
    flaky: bool = False
    finished: bool = True
    """False if `max_time` ended the search."""
    files: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    lazy_model: Model | None = field(default=None, repr=False)

    @property
    def model(self) -> ModelProto | None:
        """The reduced model, with all its weights in memory."""
        return self.lazy_model.to_proto() if self.lazy_model else None

    def to_json(self) -> dict[str, object]:
        """The result as `reduce --json` gives it."""
        return {
            "nodes_before": self.nodes_before,
            "nodes": self.nodes,
            "bytes": self.bytes,
            "checks": self.checks,
            "status": self.status,
            "message": self.message,
            "failed": self.failed,
            "flaky": self.flaky,
            "finished": self.finished,
            "files": [str(path) for path in self.files],
            "warnings": list(self.warnings),
        }


def reduce_model(
    model: ModelSource,
    output: str | os.PathLike[str],
    *,
    runtime: Any = None,
    command: str | None = None,
    fails: str | None = None,
    options: Mapping[str, str] | Iterable[str] | None = None,
    match: str | None = None,
    inputs: InputSource | None = None,
    seed: int = 42,
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    max_time: float | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory_limit: int | None = None,
    external_data_dir: str | os.PathLike[str] | None = None,
) -> Reduction:
    """Shrink a model or a case's folder while it fails in the same way, into the folder `output`.

    The failure is that of `runtime`, of the program `command` (as `--exec`), or of `fails`.
    """
    check_max_time(max_time)
    deadline = Deadline(max_time)
    check_tolerances(rtol, atol)
    pattern = _compiled(match)
    if fails is None:
        chosen = choose_runtime(runtime, command, options, time_limit, memory_limit)
    elif runtime is not None or command is not None or options:
        raise ForgeError("--fails takes the place of --runtime, --exec and --option")
    else:
        check_time_limit(time_limit)
        chosen = ChosenRuntime(FailingCommand(fails, pattern), {}, time_limit, memory_limit)
    folder = ResultFolder(Path(output), chosen)
    original = Original(model, inputs, seed, external_data_dir)
    if original.model.path and folder.holds(original.model.path):
        raise ForgeError(f"{original.model.path}: it would be replaced; choose another folder")
    with ExitStack() as cleanup:
        runner = cleanup.enter_context(chosen.runner())
        check = FailureCheck(runner, rtol, atol, pattern, strict)
        values = ValueSource(cleanup, time_limit)
        reducer = original.confirm(check, values, deadline)
        if reducer is None:
            message, size = original.why_no_failure(check, values), original.model.file_size
            nodes = original.node_count
            passed = Reduction(False, check.last.status, message, nodes, nodes, size, check.count)
            return replace(passed, warnings=tuple(original.warnings))
        cleanup.enter_context(folder_lock(folder.path))
        # Another run may have written here while this one waited for the lock.
        folder = ResultFolder(folder.path, chosen)
        check.deadline = values.deadline = deadline
        try:
            finished = _search(reducer, folder)
            found = FailingCase.of(reducer, final=finished)
            files = folder.write(found)
        except KeyboardInterrupt as stop:
            if folder.has_case:
                stop.add_note(f"The smallest failing model so far is in {folder.path}")
            raise
        finally:
            folder.remove_working_files()
    warnings = [*original.warnings, *folder.warnings]
    if not reducer.symptom.is_steady:
        warnings.append("rounding alone can change these outputs, so the runtime may be right")
    size = sum(file.stat().st_size for file in files if file.suffix in (".onnx", ".data"))
    return Reduction(
        True,
        found.verdict.status,
        found.verdict.message,
        original.node_count,
        found.nodes,
        size,
        check.count,
        reducer.attempts > 1,
        finished,
        tuple(files),
        tuple(warnings),
        found.model,
    )


def _compiled(match: str | None) -> re.Pattern[str] | None:
    try:
        return None if match is None else re.compile(match, re.MULTILINE)
    except re.error as error:
        raise ForgeError(f"--match {match}: it is no regular expression: {error}") from error


def _search(reducer: Reducer, folder: ResultFolder) -> bool:
    """Run the passes, with the best so far always in the folder. Tell whether they finished."""
    weights: SharedWeights | None = SharedWeights(folder.path)
    fewest = reducer.best.node_count

    def shared(model: Model) -> bytes | None:
        try:
            return weights.serialized(model) if weights else None
        except ExternalDataError:
            return None

    def source_of(model: Model) -> Model | Path:
        try:
            content = weights.serialized(model) if weights else None
        except ExternalDataError:  # That may be the very fault, so the references stay.
            content = bytes(model.serialized().read())
        if content is None:
            return model
        return write_file(folder.path / CANDIDATE_FILE, content).path

    def save() -> None:
        nonlocal fewest
        folder.write(FailingCase.of(reducer, final=False), shared(reducer.best.model))
        advance(max(fewest - reducer.best.node_count, 0))
        fewest = min(fewest, reducer.best.node_count)

    with progress.task("Removing nodes", fewest) as advance:
        folder.claim_working_files()
        reducer.source_of, reducer.on_progress = source_of, save
        try:
            save()
            if shared(reducer.best.model) is not None and not reducer.still_fails():
                weights = None  # The runtime cannot read external data, or fails only without.
            run_passes(reducer)
        except OutOfTimeError:
            return False
    return True
