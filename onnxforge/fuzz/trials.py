"""One worker's part of a run: draw a model, run it, and trace a failure to its cause."""

import math
import statistics
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from onnx import NodeProto

from onnxforge.backends.choice import ChosenRuntime
from onnxforge.backends.deadline import Deadline, OutOfTimeError
from onnxforge.backends.onnxruntime import OnnxRuntimeUnderTest
from onnxforge.backends.runner import Runner
from onnxforge.backends.verdict import CaseStatus, Verdict, judge
from onnxforge.errors import file_errors
from onnxforge.fuzz.causes import EVERY_MODEL, FaultCause
from onnxforge.fuzz.draft import Draft
from onnxforge.fuzz.false_alarms import (
    certain_tolerance,
    is_approximation_error,
    is_quantization_error,
)
from onnxforge.fuzz.finishing import RandomCase, finish
from onnxforge.fuzz.mixing import NoModelError, first_steps, mixed_draft
from onnxforge.fuzz.optimizer_passes import needed_passes
from onnxforge.fuzz.settings import FUNCTIONS, GeneratorSettings, NodeSignature, Refused
from onnxforge.fuzz.support import LearntSupport
from onnxforge.model import Model
from onnxforge.model.descriptions import operator_names
from onnxforge.model.index import Case
from onnxforge.model.walk import with_inner_nodes
from onnxforge.reduce.shrinking import FailingCase, shrink
from onnxforge.testdata.case_folders import MODEL_FILE
from onnxforge.testdata.runtime_values import DataSet

_UNOPTIMIZED = {"optimize": "none"}
_FUNCTION = "Function"
_REDUCTION_SECONDS = 60
_HANG_FACTOR = 10
# Models differ in cost by about this much.
_SLOW_FACTOR = 20
_TOO_SLOW = (
    "a model timed out, but this runtime is too slow to call that a hang: raise --time-limit"
)
_SIMPLEST = ("Relu", "Add", "Neg")


@dataclass(frozen=True)
class TrialOutcome:
    """What became of one model. "skipped" is a failure that did not hold up."""

    status: CaseStatus
    message: str = ""
    """The runtime's words if it is unsupported, and otherwise a warning."""
    cause: FaultCause | None = None
    reduced: FailingCase | None = None
    """Only with a cause that was not known."""
    is_cut_short: bool = False
    """Whether time ran out before the model was reduced and its cause was sure."""


@dataclass(frozen=True)
class TrialPlan:
    """What all the workers of a run share."""

    runtime: ChosenRuntime
    settings: GeneratorSettings
    seed: int
    deadline: Deadline = field(default_factory=Deadline)
    rtol: float | None = None
    atol: float | None = None


class Trials:
    """Tries models in one runner, and learns from each."""

    def __init__(self, plan: TrialPlan, runner: Runner, scratch: str) -> None:
        self._file = Path(scratch, MODEL_FILE)
        self._plan = plan
        self._runner = runner
        self._support = LearntSupport()
        self._refuses_all = False
        """Whether nothing is left to draw, which takes seconds to find out again."""
        self._time_limit = plan.runtime.time_limit
        self._pass_seconds: deque[float] = deque(maxlen=50)
        self._has_optimizer = (
            isinstance(runner.backend, OnnxRuntimeUnderTest)
            and plan.runtime.options.get("optimize") != "none"
        )

    def run(self, number: int, known: Sequence[FaultCause]) -> TrialOutcome | None:
        """Try the model of this number. The result is None if time ran out before its verdict."""
        draft = self._draw(number)
        case = finish(draft)
        self._time_limit = self._plan.runtime.time_limit
        try:
            verdict = self._verdict(case)
        except OutOfTimeError:
            return None
        if verdict.status == "pass":
            self._support.ran(_parts(case), draft.opset)
            self._refuses_all = False
            return TrialOutcome("pass")
        if verdict.status == "timeout":
            seconds = self._pass_seconds or [0.0]
            if statistics.median(seconds) * _SLOW_FACTOR > self._time_limit:
                return TrialOutcome("skipped", _TOO_SLOW)
            # Reducing a hang would wait out the limit many times.
            patience = max(_HANG_FACTOR * max(seconds), self._time_limit / _HANG_FACTOR)
            self._time_limit = min(self._time_limit, math.ceil(10 * patience) / 10)
        case, verdict, last = self._shortest(draft, case, verdict)
        if verdict.status == "unsupported":
            outcome = TrialOutcome("unsupported", verdict.message)
        elif not verdict.fails() or self._is_excused(case.model, case.data_set, verdict):
            return TrialOutcome("skipped")
        else:
            outcome = self._trace(case, verdict, last, known)
        is_known_node = outcome.cause and not (outcome.cause.passes or outcome.reduced)
        if (is_known_node or outcome.status == "unsupported") and (
            last or case.model.proto.functions
        ):
            signatures = [draft.signatures[node.name] for node in last]
            self._support.refused(signatures or [FUNCTIONS], draft.opset, verdict.message)
        return outcome

    def _draw(self, number: int) -> Draft:
        plan = self._plan
        if not self._refuses_all:
            try:
                return mixed_draft(plan.seed, number, self._support.narrowed(plan.settings, number))
            except NoModelError:
                self._refuses_all = True
        return mixed_draft(plan.seed, number, plan.settings)

    def _shortest(
        self, draft: Draft, case: RandomCase, verdict: Verdict
    ) -> tuple[RandomCase, Verdict, list[NodeProto]]:
        """Cut off the nodes after the first that does not pass, and return it with its inner ones.

        A fault shows there as it is, and not as whatever later nodes make of it. No node is
        returned if the model passes without its local function and its Constant nodes.
        """
        whole = len(draft.steps)
        is_plain = finish(draft, plain=True).model.proto == case.model.proto
        passing, failing = 0, whole if is_plain else whole + 1
        while failing - passing > 1:
            middle = (passing + failing) // 2
            part = finish(first_steps(draft, middle), plain=True)
            try:
                found = self._verdict(part)
            except OutOfTimeError:
                break
            if found.status == "pass":
                passing = middle
                self._support.ran(part.signatures.values(), draft.opset)
            else:
                failing, case, verdict = middle, part, found
        if failing > whole:
            return case, verdict, []
        return case, verdict, list(with_inner_nodes(draft.steps[failing - 1].node))

    def _trace(
        self, case: RandomCase, verdict: Verdict, last: list[NodeProto], known: Sequence[FaultCause]
    ) -> TrialOutcome:
        """Recognise the cause, or else reduce the model."""
        stored = Case("", rtol=case.tolerance.rtol, atol=case.tolerance.atol)
        found = FailingCase(case.model, case.data_set, stored, verdict, len(case.signatures), 0)
        blamed = {node.op_type for node in last} or {_FUNCTION, "Constant"}
        cause = FaultCause.of(verdict, _operators(case.model), ())
        try:
            cause = self._cause(found)
            if earlier := next((one for one in known if one.explains(cause, blamed)), None):
                return TrialOutcome(verdict.status, cause=earlier)
            if (smaller := self._reduced(found)) is None:
                doubt = f"a model failed once, and not again: {verdict.message}"
                return TrialOutcome("skipped", "" if verdict.status == "wrong" else doubt)
            found = smaller
            cause = replace(cause, operators=_operators(found.model))
            self._plan.deadline.check()
            cause = self._cause(found)
        except OutOfTimeError:
            return TrialOutcome(found.verdict.status, cause=cause, reduced=found, is_cut_short=True)
        return TrialOutcome(found.verdict.status, cause=cause, reduced=found)

    def _cause(self, found: FailingCase) -> FaultCause:
        def verdict_with(options: Mapping[str, str]) -> Verdict:
            with self._runner.options_changed(options):
                return self._judge(found.model, found.data_set, found.case.rtol, found.case.atol)

        def fails_without(passes: Sequence[str]) -> bool:
            disabled = ",".join([self._plan.runtime.options.get("disable", ""), *passes])
            return verdict_with({"disable": disabled}).status == found.verdict.status

        if not self._pass_seconds and found.verdict.status != "timeout" and self._fails_always:
            return FaultCause(found.verdict.status, _operators(found.model), words=EVERY_MODEL)
        is_rewrite = (
            self._has_optimizer and verdict_with(_UNOPTIMIZED).status != found.verdict.status
        )
        passes = needed_passes(fails_without) if is_rewrite else ()
        return FaultCause.of(found.verdict, _operators(found.model), passes)

    @cached_property
    def _fails_always(self) -> bool:
        """Whether the runtime fails even on each of a few of the simplest models."""
        settings = GeneratorSettings(1, (), self._plan.settings.opsets or (13,), ("float32",))
        drafts = (mixed_draft(0, 0, replace(settings, operators=(op,))) for op in _SIMPLEST)
        return all(self._verdict(finish(draft, plain=True)).fails() for draft in drafts)

    def _reduced(self, found: FailingCase) -> FailingCase | None:
        """Return the smallest case that is beyond doubt, or None if the failure does not repeat."""

        def admits(model: Model, data_set: DataSet, verdict: Verdict) -> bool:
            if self._is_excused(model, data_set, verdict):
                return False
            try:
                tolerance = certain_tolerance(model, data_set.inputs)
            except Refused:
                return False
            if tolerance is None or verdict.status != "wrong":
                return True
            return self._judge(model, data_set, tolerance.rtol, tolerance.atol).fails()

        plan = self._plan
        plan.deadline.check()
        seconds = min(plan.deadline.left, _REDUCTION_SECONDS)
        return shrink(
            found.model,
            found.data_set.inputs,
            self._runner,
            rtol=plan.rtol,
            atol=plan.atol,
            max_time=seconds,
            admits=admits,
        )

    def _is_excused(self, model: Model, data_set: DataSet, verdict: Verdict) -> bool:
        """Tell whether an error is one that runtimes accept on purpose, and the user may not."""
        if self._plan.rtol is not None or self._plan.atol is not None:
            return False
        return is_approximation_error(verdict) or is_quantization_error(model, data_set, verdict)

    def _verdict(self, case: RandomCase) -> Verdict:
        return self._judge(case.model, case.data_set, case.tolerance.rtol, case.tolerance.atol)

    def _judge(self, model: Model, data_set: DataSet, rtol: float, atol: float) -> Verdict:
        """Run a model, and raise `OutOfTimeError` at the deadline."""
        plan, runner = self._plan, self._runner
        rtol = rtol if plan.rtol is None else plan.rtol
        atol = atol if plan.atol is None else plan.atol
        with file_errors("write", self._file):  # A path saves the runner two requests.
            self._file.write_bytes(model.serialized().read())
        runner.time_limit = self._time_limit
        start = time.monotonic()
        run = partial(judge, runner, self._file, [data_set], rtol=rtol, atol=atol)
        verdict = plan.deadline.verdict_in_time(runner, run)
        if verdict.status == "pass":
            self._pass_seconds.append(time.monotonic() - start)
        return verdict


def _operators(model: Model) -> frozenset[str]:
    """Return the operators. A local function counts as one, whatever its name and its body."""
    if not model.proto.functions:
        return frozenset(operator_names(model.proto))
    nodes = [inner for node in model.proto.graph.node for inner in with_inner_nodes(node)]
    return frozenset(_FUNCTION if node.domain else node.op_type for node in nodes)


def _parts(case: RandomCase) -> list[NodeSignature | tuple[str, int]]:
    return [*case.signatures.values(), *([FUNCTIONS] if case.model.proto.functions else [])]
