"""Validates one model: reads it, checks it, runs it if asked, and reports."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from onnxforge.errors import ForgeError
from onnxforge.model import Model, ModelSource, NotAModelError, load_model
from onnxforge.model.index import Expectation
from onnxforge.model.outline import Outline
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.system.limits import MAX_PROTOBUF_BYTES
from onnxforge.validation.checks import CheckContext
from onnxforge.validation.dims import DimSizes, combinations, not_yet_found, sized_inputs
from onnxforge.validation.expectations import check_expectations
from onnxforge.validation.findings import Finding, Severity, is_waived, make_finding
from onnxforge.validation.input_shapes import InputShapes, fixed_inputs
from onnxforge.validation.phases import static_findings
from onnxforge.validation.report import Report
from onnxforge.validation.rules.reading import NOT_A_MODEL
from onnxforge.validation.target import check_target, for_onnxruntime
from onnxforge.validation.waivers import check_waivers
from onnxforge.wording import describe_size

if TYPE_CHECKING:
    from onnxforge.input_files import InputSource
    from onnxforge.validation.trial_runs import RunnerPair, RunOutcome

DEFAULT_TIME_LIMIT = 60.0


@dataclass(frozen=True)
class ValidationSettings:
    """How to validate, whichever the model."""

    ignore: frozenset[str] = frozenset()
    """As `check_waivers` returns them."""
    strict: bool = False
    input_shapes: InputShapes = field(default_factory=dict)
    run: bool = False
    seed: int = 42
    time_limit: float = DEFAULT_TIME_LIMIT
    external_data_dir: str | os.PathLike[str] | None = None
    target: str | None = None
    dims: DimSizes = field(default_factory=dict)
    inputs: InputSource | None = None

    def __post_init__(self) -> None:
        if self.inputs is not None and (self.dims or self.input_shapes):
            raise ForgeError("--inputs fixes every size: give it without --dims and --input-shapes")
        check_target(self.target)
        combinations(self.dims)
        if not 0 < self.time_limit < math.inf:
            raise ForgeError(f"the time limit must be above zero seconds, not {self.time_limit}")
        if self.external_data_dir is not None and not os.path.isdir(self.external_data_dir):
            raise ForgeError(f"{self.external_data_dir}: there is no such folder of external data")

    def runtime(self) -> AbstractContextManager[RunnerPair | None]:
        """Return the child processes that models run in, if they are to be run."""
        if not self.run and self.inputs is None:
            return nullcontext()
        from onnxforge.validation.trial_runs import open_runners

        return open_runners(self.time_limit)


def validate(
    model: ModelSource,
    *,
    expect: Iterable[Expectation | str] = (),
    ignore: Iterable[str] = (),
    strict: bool = False,
    input_shapes: InputShapes | None = None,
    run: bool = False,
    seed: int = 42,
    time_limit: float = DEFAULT_TIME_LIMIT,
    external_data_dir: str | os.PathLike[str] | None = None,
    target: str | None = None,
    dims: DimSizes | None = None,
    inputs: InputSource | None = None,
) -> Report:
    """Find every independent fault of a model, given as a path, bytes or a ModelProto.

    The report passes when the errors are exactly those in `expect`, each `RULE` or `RULE@NODE`.
    `ignore` waives findings in the same form. `strict` fails on warnings too. `input_shapes` fixes
    the shapes of inputs by name. `run` also loads and runs the model in onnxruntime, on inputs from
    `seed`; loading and each run may take `time_limit` seconds. With the `target` "onnxruntime",
    what that accepts against the spec is a warning. `dims` gives sizes to check named axes at, as
    in `{"batch": [1, 3]}`. `inputs`, a file or a dict of arrays, runs the model on those values.

    Bytes that are no model give an invalid report. A file that cannot be read raises ForgeError.
    """
    settings = ValidationSettings(
        check_waivers(ignore),
        strict,
        input_shapes or {},
        run,
        seed,
        time_limit,
        external_data_dir,
        target,
        dims or {},
        inputs,
    )
    expected = check_expectations(expect)
    with settings.runtime() as runtime:
        return judge(read(model, settings), expected, settings, runtime)


@dataclass(frozen=True)
class Subject:
    """What a source turned out to hold: a model, or the finding that it is none."""

    path: str | None
    content: Model | Finding
    serialized: bytes | None = None
    """The bytes of the model's proto, if it has only just been read from them."""


def read(source: ModelSource, settings: ValidationSettings) -> Subject:
    """Load a model to validate. Validation edits nothing, so a Model is taken as it is."""
    if isinstance(source, Model):
        return Subject(None if source.path is None else str(source.path), source)
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    try:
        model = load_model(source, settings.external_data_dir)
    except NotAModelError as error:
        return Subject(path, make_finding(NOT_A_MODEL, error.cause))
    if model.file_size > MAX_PROTOBUF_BYTES:
        message = (
            f"it has {describe_size(model.file_size)}, and protobuf parses at most 2 GiB, "
            "so no runtime can load it: save it with external data"
        )
        return Subject(path, make_finding(NOT_A_MODEL, message))
    return Subject(path, model, model.skeleton_as_read)


def judge(
    subject: Subject,
    expected: Iterable[Expectation],
    settings: ValidationSettings,
    runtime: RunnerPair | None,
) -> Report:
    """Check a subject, run it if there is a runtime, and report."""
    model = subject.content
    runs = None if runtime is None else False
    ran_at: list[Mapping[str, int]] = []
    if isinstance(model, Finding):
        findings = [model]
    else:
        findings = _check(model, subject.serialized, settings)
        if runtime is not None:
            outcome = _run(model, findings, settings, runtime)
            runs, ran_at = outcome.runs, list(outcome.sizes)
            findings += outcome.findings
    kept = [finding for finding in findings if not is_waived(finding, settings.ignore)]
    kept.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    wanted = tuple(item for item in expected if settings.ignore.isdisjoint([item.rule, str(item)]))
    return Report(subject.path, tuple(kept), runs, wanted, settings.strict, tuple(ran_at))


def _check(model: Model, serialized: bytes | None, settings: ValidationSettings) -> list[Finding]:
    """Return the static findings: of the model as it is declared, then at each of the sizes."""
    fixed = fixed_inputs(model, settings.input_shapes)
    findings: list[Finding] = []
    with paused_gc(), closing(Outline.of(model.proto)) as outline:
        for sizes in [{}, *filter(None, combinations(settings.dims))]:
            inputs = sized_inputs(model, sizes, fixed) if sizes else fixed
            context = CheckContext(model, outline, inputs, settings.ignore, serialized)
            found = static_findings(context)
            if settings.target:
                found = for_onnxruntime(found, outline)
            findings += not_yet_found(found, sizes, findings) if sizes else found
    return findings


def _run(
    model: Model, static: list[Finding], settings: ValidationSettings, runtime: RunnerPair
) -> RunOutcome:
    """Run the model at each of the sizes. It runs if it does so at all of them."""
    from onnxforge.input_files import read_inputs
    from onnxforge.testdata.inputs import InputSpec
    from onnxforge.validation.trial_runs import RunOutcome, check_run

    values = {} if settings.inputs is None else read_inputs(settings.inputs, model)
    verdicts = []
    findings: list[Finding] = []
    ran_at: list[Mapping[str, int]] = []
    for sizes in combinations(settings.dims):
        spec = InputSpec(settings.seed, values, settings.input_shapes, sizes)
        outcome = check_run(model, static, runtime, spec)
        verdicts.append(outcome.runs)
        findings += not_yet_found(list(outcome.findings), sizes, findings)
        for used in outcome.sizes:
            if used and used not in ran_at:
                ran_at.append(used)
    runs = False if False in verdicts else None if None in verdicts else True
    return RunOutcome(runs, findings, ran_at)
