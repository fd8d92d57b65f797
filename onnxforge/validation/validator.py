"""Runs the stages of validation on one model, each trusting what the earlier ones found sound."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from onnxforge.errors import ForgeError
from onnxforge.model import Model, ModelSource, NotAModelError, load_model
from onnxforge.model.index import Expectation
from onnxforge.model.outline import Outline
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.validation.expectations import check_expectations
from onnxforge.validation.findings import Finding, Severity, make_finding
from onnxforge.validation.flow import CHECK_SKIPPED, Flow
from onnxforge.validation.input_shapes import InputShapes, fixed_inputs
from onnxforge.validation.report import Report
from onnxforge.validation.rule_registry import rule_named
from onnxforge.validation.rules import onnx_checker
from onnxforge.validation.rules.branches import check_branches
from onnxforge.validation.rules.declarations import check_declarations, with_inferred_type
from onnxforge.validation.rules.functions import CallGraph, check_functions
from onnxforge.validation.rules.names import check_names
from onnxforge.validation.rules.nodes import check_attributes, note_custom_operators
from onnxforge.validation.rules.order import check_order
from onnxforge.validation.rules.reading import NOT_A_MODEL
from onnxforge.validation.rules.running import check_run
from onnxforge.validation.rules.storage import check_storage
from onnxforge.validation.rules.usage import check_usage
from onnxforge.validation.rules.versions import check_versions

if TYPE_CHECKING:
    from onnxforge.backends.engine import OnnxRuntime

DEFAULT_TIME_LIMIT = 60.0


@dataclass(frozen=True)
class Settings:
    """How to validate, whichever the model."""

    ignore: frozenset[str] = frozenset()
    strict: bool = False
    input_shapes: InputShapes = field(default_factory=dict)
    run: bool = False
    seed: int = 42
    time_limit: float = DEFAULT_TIME_LIMIT
    external_data_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name in sorted(self.ignore):
            rule_named(name)
        if not 0 < self.time_limit < math.inf:
            raise ForgeError(f"the time limit must be above zero seconds, not {self.time_limit}")
        if self.external_data_dir is not None and not os.path.isdir(self.external_data_dir):
            raise ForgeError(f"{self.external_data_dir}: there is no such folder of external data")

    def runtime(self) -> AbstractContextManager[OnnxRuntime | None]:
        """Return the child process that models run in, if they are to be run."""
        if not self.run:
            return nullcontext()
        from onnxforge.backends.engine import OnnxRuntime, require_onnxruntime

        require_onnxruntime("--run")
        return OnnxRuntime(time_limit=self.time_limit)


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
) -> Report:
    """Find every independent fault of a model, given as a path, bytes or a ModelProto.

    The report passes when the errors are exactly those in `expect`, each `RULE` or `RULE@NODE`.
    `ignore` leaves rules out, and `strict` fails on warnings too. `input_shapes` fixes the shapes
    of inputs by name. `run` also loads and runs the model in onnxruntime, on inputs from `seed`;
    loading and each run may take `time_limit` seconds.

    Bytes that are no model give an invalid report. A file that cannot be read raises ForgeError.
    """
    ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
    settings = Settings(
        ignored, strict, input_shapes or {}, run, seed, time_limit, external_data_dir
    )
    expected = check_expectations(expect)
    with settings.runtime() as runtime:
        return judge(read(model, settings), expected, settings, runtime)


@dataclass(frozen=True)
class Subject:
    """What a source turned out to hold: a model, or the finding that it is none."""

    path: str | None
    content: Model | Finding


def read(source: ModelSource, settings: Settings) -> Subject:
    """Load a model to validate. Validation edits nothing, so a Model is taken as it is."""
    if isinstance(source, Model):
        return Subject(None if source.path is None else str(source.path), source)
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    try:
        return Subject(path, load_model(source, settings.external_data_dir))
    except NotAModelError as error:
        return Subject(path, make_finding(NOT_A_MODEL, error.cause))


def judge(
    subject: Subject,
    expected: Iterable[Expectation],
    settings: Settings,
    runtime: OnnxRuntime | None,
) -> Report:
    """Check a subject, run it if there is a runtime, and report."""
    model = subject.content
    runs = None if runtime is None else False
    if isinstance(model, Finding):
        findings = [model]
    else:
        with paused_gc(), closing(Outline.of(model.proto)) as outline:
            findings = _static_findings(model, outline, settings)
        if runtime is not None:
            runs, more = check_run(
                model, findings, runtime, seed=settings.seed, shapes=settings.input_shapes
            )
            findings += more
    kept = [finding for finding in findings if finding.rule not in settings.ignore]
    kept.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    wanted = tuple(item for item in expected if item.rule not in settings.ignore)
    return Report(subject.path, tuple(kept), runs, wanted, settings.strict)


def _static_findings(model: Model, outline: Outline, settings: Settings) -> list[Finding]:
    fixed = fixed_inputs(model, settings.input_shapes)
    call_graph = CallGraph.of(outline)
    findings = [
        *check_versions(outline),
        *check_names(outline),
        *check_order(outline),
        *check_usage(outline),
        *check_storage(model, outline),
        *check_declarations(outline),
        *check_functions(outline, call_graph),
        *check_attributes(outline),
        *note_custom_operators(outline),
    ]
    flow = Flow(model, outline, {body: body.unsound for body in outline.bodies})
    findings += flow.check_main(fixed)
    findings = [with_inferred_type(finding, flow.outputs) for finding in findings]
    findings += list(check_branches(outline, flow, fixed, findings))
    if flow.cut_short:
        message = "there are too many different calls or branches to follow shapes through all"
        findings.append(make_finding(CHECK_SKIPPED, message))
    errors = [finding for finding in findings if finding.severity == "error"]
    if onnx_checker.can_judge(errors):
        findings += onnx_checker.check_with_onnx(model, outline, call_graph, errors)
    if not onnx_checker.can_infer(errors) and all(
        error.rule in settings.ignore for error in errors
    ):
        message = "onnx's checker was not run in full, because it would stop at an ignored error"
        findings.append(make_finding(CHECK_SKIPPED, message))
    return findings
