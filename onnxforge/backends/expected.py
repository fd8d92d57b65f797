"""Makes the data sets of one model: inputs, outputs that two runtimes agree on, and a tolerance."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from onnxforge import inference
from onnxforge.backends.protocol import RunResult
from onnxforge.backends.randomness import is_random, seeded
from onnxforge.backends.reach import Reach
from onnxforge.backends.runner import DEFAULT_TIME_LIMIT, MissingRuntimeError, Runner, is_installed
from onnxforge.backends.smoke_run import try_model
from onnxforge.backends.tolerance import (
    Tolerance,
    assumed_tolerance,
    case_tolerance,
    recipe_tolerance,
)
from onnxforge.backends.witnesses import Oracles, observation_in, unsettled_disagreement
from onnxforge.model import Model
from onnxforge.model.walk import scopes
from onnxforge.testdata import further_inputs
from onnxforge.testdata.comparison import Comparison, compare_outputs
from onnxforge.testdata.inputs import InputSet, InputSpec, NoInputsError, input_sets
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue, describe
from onnxforge.wording import quoted

_MAX_REASON_LENGTH = 300
# Past this, a slow operator can take hours, so the reference gets a time limit.
_MAX_UNTIMED_ELEMENTS = 2**17
# A case has one tolerance, which a further data set may widen by this factor at most.
_MAX_WIDENING = 4
# A model whose nodes give more items than this gets no further data sets that are as much work.
_MAX_LIGHT_ITEMS = 2**24


@dataclass(frozen=True)
class DataRequest:
    """What the caller fixes of one data set. A model with branches may get one for each."""

    spec: InputSpec = field(default_factory=InputSpec)
    outputs: Mapping[str, RuntimeValue] = field(default_factory=dict)
    further: bool = False
    """Whether it is left out if the model cannot take it, or is ill-conditioned on it."""


@dataclass(frozen=True)
class ExpectedData:
    """Test data for a model, or why there is none."""

    data_sets: tuple[DataSet, ...] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    random: bool = False
    oracle: tuple[str, ...] = ()
    reason: str = ""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _PlannedRun:
    """A data set in the making."""

    inputs: InputSet
    given: Mapping[str, RuntimeValue] = field(default_factory=dict)
    computed: Mapping[str, RuntimeValue] = field(default_factory=dict)
    """The outputs that are not given."""
    tolerance: Tolerance = field(default_factory=Tolerance)
    reach: Reach = field(default_factory=Reach)
    further: bool = False


class _NoOutputsError(Exception):
    """There are no outputs that can be trusted. The message says why."""


def expected_outputs(
    model: Model,
    oracles: Oracles,
    requests: Sequence[DataRequest] = (DataRequest(),),
    *,
    vary: bool = False,
    by_position: bool = False,
) -> ExpectedData:
    """Make inputs and compute their outputs.

    With `vary`, further data sets are derived from the first. `by_position` says that they will be
    fed by position, which cannot override an input's default.
    """
    try:
        return _CaseMaker(model, oracles, requests, vary, by_position).make()
    except (NoInputsError, _NoOutputsError) as error:
        return ExpectedData(reason=str(error))


class _CaseMaker:
    def __init__(
        self,
        model: Model,
        oracles: Oracles,
        requests: Sequence[DataRequest],
        vary: bool,
        by_position: bool,
    ) -> None:
        self._model, self._oracles = model, oracles
        self._required = [request for request in requests if not request.further] or [DataRequest()]
        self._further = [request for request in requests if request.further]
        self._vary, self._by_position = vary, by_position
        self._output_names = [info.name for info in model.proto.graph.output]
        self._warnings: list[str] = []

    def make(self) -> ExpectedData:
        runs = [run for request in self._required for run in self._planned(request)]
        self._random = any(is_random(self._model, run.inputs.values) for run in runs)
        if self._random:
            self._model = seeded(self._model)
        is_given = all(self._is_given(run.given) for run in runs)
        try:
            runs = self._by_reference(runs)
        except _NoOutputsError as error:
            runs = self._by_onnxruntime(f"the reference cannot run it ({_shortened(error)})")
            oracle = [] if is_given else ["onnxruntime"]
        else:
            oracle = [] if is_given else ["reference"]
            if not is_given and self._has_second_witness():
                runs, agrees = self._witnessed(runs)
                oracle += ["onnxruntime"] if agrees else []
        return ExpectedData(
            tuple(DataSet(run.inputs.values, {**run.computed, **run.given}) for run in runs),
            self._tolerance(runs),
            self._random,
            ("recipe", *oracle) if any(run.given for run in runs) else tuple(oracle),
            warnings=tuple(self._warnings),
        )

    def _is_given(self, outputs: Mapping[str, RuntimeValue]) -> bool:
        return bool(outputs) and all(name in outputs for name in self._output_names)

    def _tolerance(self, runs: Sequence[_PlannedRun]) -> Tolerance:
        tolerance = case_tolerance(run.tolerance for run in runs)
        return replace(tolerance, atol=0.0) if self._random else tolerance

    def _planned(self, request: DataRequest) -> list[_PlannedRun]:
        given, values = request.outputs, request.spec.values
        if not self._is_given(given):
            return [_PlannedRun(inputs, given) for inputs in input_sets(self._model, request.spec)]
        has_all = all(info.name in values for info in self._model.proto.graph.input)
        inputs = InputSet(dict(values)) if has_all else input_sets(self._model, request.spec)[0]
        return [_PlannedRun(inputs, given, tolerance=_unmeasured(given))]

    def _by_reference(self, planned: list[_PlannedRun]) -> list[_PlannedRun]:
        if all(self._is_given(run.given) and not run.tolerance.rtol for run in planned):
            return planned  # There is nothing to compute, and no float to measure.
        runner = self._oracles.reference
        # Without a limit, which oracle answers does not depend on how busy the machine is.
        runner.time_limit = DEFAULT_TIME_LIMIT if self._may_take_hours(planned) else math.inf
        with runner.loaded(self._model) as loading:
            _check_ok(loading)
            runs = [self._observed(run) for run in planned]
            return runs + list(self._further_runs(runs))

    def _may_take_hours(self, runs: Sequence[_PlannedRun]) -> bool:
        nodes = (node for scope in scopes(self._model.proto) for node in scope.body.node)
        return any(node.op_type == "Loop" for node in nodes) or any(
            _item_count(run.inputs) > _MAX_UNTIMED_ELEMENTS for run in runs
        )

    def _observed(self, run: _PlannedRun) -> _PlannedRun:
        _check_ok(result := self._oracles.reference.run(run.inputs.values))
        seen = observation_in(result)
        outputs = dict(zip(self._output_names, seen.outputs, strict=True))
        self._check_shapes(outputs)
        tolerance = seen.tolerance
        if run.given:
            theirs = [outputs.pop(name) for name in run.given]
            tolerance = recipe_tolerance(list(run.given.values()), theirs, tolerance)
        return replace(run, computed=outputs, tolerance=tolerance, reach=seen.reach)

    def _check_shapes(self, outputs: Mapping[str, RuntimeValue]) -> None:
        for info in self._model.proto.graph.output:
            if isinstance(array := outputs[info.name], np.ndarray):
                kind = inference.ValueFacts.from_type(info.type)
                if inference.conflict(kind, inference.ValueFacts.tensor(0, array.shape)) == "shape":
                    raise _NoOutputsError(
                        f"it gives {describe(array)} for {quoted(info.name)}, which is {kind}"
                    )

    def _further_inputs(self, first: InputSet) -> Iterator[InputSet]:
        model, spec = self._model, self._required[0].spec
        for request in self._further:
            yield from further_inputs.fitting_inputs(model, request.spec)
        if self._vary and not self._further:
            yield from further_inputs.second_shape(model, spec, first)
        if self._vary and not self._by_position:
            yield from further_inputs.overriding_defaults(model, spec)

    def _further_runs(self, required: Sequence[_PlannedRun]) -> Iterator[_PlannedRun]:
        """Yield the further shapes, and then the other values that reach something new."""
        first, reach = required[0].inputs, Reach()
        for run in required:
            reach.add(run.reach)
        is_heavy = required[0].reach.items > _MAX_LIGHT_ITEMS
        for inputs in self._further_inputs(first):
            if is_heavy and _item_count(inputs) >= _item_count(first):
                continue
            if (tried := self._tried(inputs, required)) and _keeps_strict(tried, required):
                reach.add(tried.reach)
                yield tried
        if is_heavy or self._random or not self._vary:
            return
        for variation in further_inputs.VARIATIONS:
            yield from self._rescaled_runs(variation, required, reach)

    def _rescaled_runs(
        self, variation: further_inputs.Variation, required: Sequence[_PlannedRun], reach: Reach
    ) -> Iterator[_PlannedRun]:
        for inputs in further_inputs.varied_values(required[0].inputs, variation):
            if not (missed := reach.missed(variation)):
                return
            tried = self._tried(inputs, required)
            new = tried.reach.reached - reach.reached if tried else set()
            if tried and _keeps_strict(tried, required, any(goal.is_sharp for goal in new)):
                if new:
                    reach.add(tried.reach)
                    yield tried
            elif not any(goal.is_sharp for goal in missed):
                return  # Larger factors would fare worse.

    def _tried(self, inputs: InputSet, required: Sequence[_PlannedRun]) -> _PlannedRun | None:
        """Return a further run, unless it fails, is decided by rounding, or brings NaN."""
        with suppress(_NoOutputsError):
            run = self._observed(_PlannedRun(inputs, further=True))
            if run.tolerance.steady and (_is_finite(run) or not _is_finite(required[0])):
                return run
        return None

    def _has_second_witness(self) -> bool:
        runner = self._oracles.onnxruntime
        try:
            return is_installed(runner.backend) and bool(runner.version)
        except MissingRuntimeError as error:
            self._warnings.append(f"only the reference gave its outputs: {error}")
            return False

    def _witnessed(self, runs: Sequence[_PlannedRun]) -> tuple[list[_PlannedRun], bool]:
        """Return the runs that may be stored, and whether onnxruntime agrees on all of them."""
        runner, tolerance = self._oracles.onnxruntime, self._tolerance(runs)
        with runner.loaded(self._model) as loading:
            if not loading.ok:
                return list(runs), False
            results = [runner.run(run.inputs.values) for run in runs]
        kept, agrees = [], True
        for run, result in zip(runs, results, strict=True):
            if not result.ok:
                if run.further and agrees:
                    continue  # It ran the first inputs, so these may break a constraint.
                if result.status != "unsupported" and agrees:
                    self._warnings.append(
                        f"only the reference gave its outputs: {runner.describe(result)}"
                    )
                agrees = False
            elif not (comparison := self._compared(run, result, tolerance)):
                dispute = unsettled_disagreement(self._model, run.inputs.values, runner, comparison)
                if dispute and not run.further:
                    raise _NoOutputsError(dispute)
                if dispute:
                    self._warnings.append(f"a further data set is left out: {dispute}")
                    continue
                agrees = False
            kept.append(run)
        return kept, agrees

    def _compared(self, run: _PlannedRun, result: RunResult, tolerance: Tolerance) -> Comparison:
        theirs = dict(zip(self._output_names, result.outputs, strict=True))
        return compare_outputs(
            run.computed,
            {name: theirs[name] for name in run.computed},
            rtol=tolerance.rtol,
            atol=tolerance.atol,
            random=self._random,
        )

    def _by_onnxruntime(self, reason: str) -> list[_PlannedRun]:
        runner, runs = self._oracles.onnxruntime, []
        for request in self._required:
            if self._is_given(request.outputs):
                runs += self._planned(request)
                continue
            if not is_installed(runner.backend):
                raise _NoOutputsError(
                    f"{reason}, and onnxruntime is not installed: pip install onnxruntime"
                )
            trial = try_model(self._model, runner, request.spec, from_file=False, fetch=True)
            if trial.status != "ok":
                raise _NoOutputsError(f"{reason}, and {trial.message}")
            for data in trial.data_sets:
                tolerance = _unmeasured({**data.outputs, **request.outputs})
                runs.append(
                    _PlannedRun(
                        InputSet(dict(data.inputs)), request.outputs, data.outputs, tolerance
                    )
                )
        if any(run.computed for run in runs):
            first = input_sets(self._model, self._required[0].spec)[0]
            runs += self._further_by_onnxruntime(runner, list(self._further_inputs(first)))
        return runs

    def _further_by_onnxruntime(
        self, runner: Runner, sets: Sequence[InputSet]
    ) -> list[_PlannedRun]:
        if not sets:
            return []
        with runner.loaded(self._model) as loading:
            results = [runner.run(inputs.values) if loading.ok else loading for inputs in sets]
        runs = []
        for inputs, result in zip(sets, results, strict=True):
            if result.ok:
                outputs = dict(zip(self._output_names, result.outputs, strict=True))
                runs.append(_PlannedRun(inputs, {}, outputs, assumed_tolerance(result.outputs)))
        return [run for run in runs if _is_finite(run)]


def _keeps_strict(
    run: _PlannedRun, required: Sequence[_PlannedRun], is_valuable: bool = False
) -> bool:
    """Tell whether a further run leaves the case's one tolerance strict enough for the first."""
    own = run.tolerance
    atol = max(each.tolerance.atol for each in required)
    peak = max(each.tolerance.peak for each in required) or own.peak
    negligible = own.rtol * peak * (1 if is_valuable else 1 / 32)
    return own.atol <= _MAX_WIDENING * max(atol, negligible)


def _unmeasured(outputs: Mapping[str, RuntimeValue]) -> Tolerance:
    values = list(outputs.values())
    return recipe_tolerance(values, values, assumed_tolerance(values))


def _item_count(inputs: InputSet) -> int:
    return sum(value.size for value in inputs.values.values() if isinstance(value, np.ndarray))


def _is_finite(run: _PlannedRun) -> bool:
    arrays = (value for value in run.computed.values() if isinstance(value, np.ndarray))
    return all(array.dtype == object or np.isfinite(array).all() for array in arrays)


def _check_ok(result: RunResult) -> None:
    if not result.ok:
        lead = {"timeout": "it was still running after ", "crash": "it crashed: "}
        raise _NoOutputsError(lead.get(result.status, "") + result.cause)


def _shortened(error: Exception) -> str:
    words = " ".join(str(error).split())
    return words if len(words) <= _MAX_REASON_LENGTH else words[:_MAX_REASON_LENGTH] + "..."
