"""`--run`: runs a model in onnxruntime, first as it is written and then optimised."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from onnxforge.backends.divergence import all_values
from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.runner import Runner, require_installed
from onnxforge.backends.smoke_run import Trial, replay, try_model
from onnxforge.errors import ForgeError
from onnxforge.inference import ValueFacts
from onnxforge.model import Model
from onnxforge.model.outline import Node, Outline
from onnxforge.testdata.inputs import InputSpec
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue
from onnxforge.validation.findings import Finding, make_finding
from onnxforge.validation.load_failures import is_cheap_to_copy, refused_node
from onnxforge.validation.non_finite import non_finite, origin
from onnxforge.validation.rules import running, storage
from onnxforge.wording import as_text, first_few, quoted

_RULE_OF_STATUS = {
    "load-failed": running.RUNTIME_LOAD_FAILED,
    "run-failed": running.RUNTIME_RUN_FAILED,
    "crash": running.RUNTIME_CRASHED,
    "timeout": running.RUNTIME_TIMED_OUT,
    "too-new": running.RUNTIME_TOO_NEW,
    "unsupported": running.RUNTIME_UNSUPPORTED,
    "no-inputs": running.RUN_SKIPPED,
}
_MAY_NAME_A_NODE = ("load-failed", "run-failed", "unsupported")


@dataclass(frozen=True)
class RunnerPair:
    """onnxruntime with its optimiser off, so that errors name the file's nodes, and with it on."""

    plain: Runner
    optimising: Runner


@contextmanager
def open_runners(time_limit: float) -> Iterator[RunnerPair]:
    """Yield the two runners. Each starts its process when it is first used."""
    require_installed(backend := OnnxRuntimeBackend(), "--run")
    with (
        Runner(backend, time_limit=time_limit) as plain,
        Runner(backend, {"optimize": "all"}, time_limit) as optimising,
    ):
        yield RunnerPair(plain, optimising)


@dataclass(frozen=True)
class RunOutcome:
    """What became of running a model at one choice of sizes."""

    runs: bool | None
    """None if it could not be tried."""
    findings: Sequence[Finding] = ()
    sizes: Sequence[Mapping[str, int]] = ()
    """For each run that succeeded, the size of each axis that the inputs leave open."""


def check_run(
    model: Model, static: Sequence[Finding], runners: RunnerPair, spec: InputSpec
) -> RunOutcome:
    """Run a model that has the `static` findings, on the inputs that `spec` asks for."""
    rules = {finding.rule for finding in static}
    if storage.stripped_weights.name in rules:
        message = "it was not run, because its weights are stripped"
        return RunOutcome(None, [make_finding(running.RUN_SKIPPED, message)])
    if storage.EXTERNAL_DATA_OUTSIDE_FOLDER.name in rules:
        message = "it was not given to onnxruntime, because its data lies outside its folder"
        return RunOutcome(False, [make_finding(running.RUNTIME_LOAD_FAILED, message)])
    trial = try_model(model, runners.plain, spec, fetch=True)
    if trial.status != "ok":
        runs = None if trial.status == "no-inputs" else False
        return RunOutcome(runs, [_failure(model, trial, runners.plain, spec)])
    findings = _non_finite_outputs(model, trial.data_sets, runners.plain, seeded=not spec.values)
    optimised = replay(model, runners.optimising, trial.data_sets)
    if optimised.status != "ok":
        message = f"it runs only with graph optimisation off. With it on, {optimised.message}"
        failure = _failure(model, replace(optimised, message=message), runners.optimising, None)
        return RunOutcome(False, [failure, *findings])
    return RunOutcome(True, findings, [_open_sizes(model, run.inputs) for run in trial.data_sets])


def _failure(model: Model, trial: Trial, runner: Runner, spec: InputSpec | None) -> Finding:
    """Report a failed trial at its node. With `spec`, it may be repeated with all nodes named."""
    node = _node_named(model, trial.node)
    may_retry = spec and trial.node is None and trial.status in _MAY_NAME_A_NODE
    if may_retry and (named := _with_node_names(model)):
        again = try_model(named, runner, spec, from_file=False)
        if again.status == trial.status and (node := _node_named(named, again.node)):
            trial = again
    if node is None and trial.refusal and trial.status not in ("timeout", "too-new"):
        node = refused_node(model, runner, trial.refusal)
    return make_finding(_RULE_OF_STATUS[trial.status], trial.message, node)


def _with_node_names(model: Model) -> Model | None:
    """Return a copy whose unnamed nodes bear their labels, so that onnxruntime can blame one."""
    named = model.copy()
    unnamed = [node for node in Outline.of(named.proto).nodes() if not node.proto.name]
    if not unnamed or not is_cheap_to_copy(model):
        return None
    for node in unnamed:
        node.proto.name = node.label
    return named


def _node_named(model: Model, name: str | None) -> Node | None:
    """Return the node that onnxruntime blames, unless several have its name."""
    nodes = Outline.of(model.proto).nodes() if name else ()
    namesakes = [node for node in nodes if node.proto.name == name]
    return namesakes[0] if len(namesakes) == 1 else None


def _non_finite_outputs(
    model: Model, data_sets: Sequence[DataSet], runner: Runner, *, seeded: bool
) -> list[Finding]:
    """Warn of the first run whose outputs are not finite, once for each cause."""
    for run in data_sets:
        if kinds := {name: kind for name, v in run.outputs.items() if (kind := non_finite(v))}:
            break
    else:
        return []
    main = Outline.of(model.proto).main
    inner = all_values(model, runner, run.inputs)
    values = {**_stored_values(model), **run.inputs, **(inner or {})}
    causes: dict[tuple[Node | None, str], list[str]] = {}
    for output in kinds:
        cause = origin(main, output, values) if inner else (None, output)
        causes.setdefault(cause, []).append(output)
    findings = []
    for (node, source), (output, *others) in causes.items():
        inputs = "seeded inputs" if seeded else "the given inputs"
        message = f"on {inputs}, the output {quoted(output)} holds {kinds[output]}"
        if others:
            message += f" (nor is {first_few([quoted(other) for other in others])} finite)"
        held = non_finite(values.get(source))
        if node and held:
            message += f": this node is the first to give {held}, in {quoted(source)}"
        elif held:
            role = "input" if source in run.inputs else "initializer"
            message += f": the {role} {quoted(source)} holds {held} already"
        at = node or next(main.readers(source), main)
        findings.append(make_finding(running.NON_FINITE_OUTPUT, message, at, output))
    return findings


def _stored_values(model: Model) -> dict[str, RuntimeValue]:
    """Return the initializers that are not finite. One weight is in memory at a time."""
    found: dict[str, RuntimeValue] = {}
    for tensor in model.proto.graph.initializer:
        with suppress(ForgeError):
            if non_finite(values := model.array(tensor)):
                found[tensor.name] = values
    return found


def _open_sizes(model: Model, inputs: Mapping[str, RuntimeValue]) -> dict[str, int]:
    """Return the size of each open axis: by its name, or else as `input[axis]`."""
    sizes: dict[str, int] = {}
    for declared in model.proto.graph.input:
        if isinstance(value := inputs.get(declared.name), np.ndarray):
            shape = ValueFacts.from_type(declared.type).shape or (None,) * value.ndim
            for axis, (dim, size) in enumerate(zip(shape, value.shape, strict=False)):
                if dim is None or (isinstance(dim, str) and sizes.setdefault(dim, size) != size):
                    sizes[f"{as_text(declared.name)}[{axis}]"] = size
    return sizes
