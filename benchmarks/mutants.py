"""Each mutant is one of onnx's operator cases with one dimension of one input made larger by one.

Up to three cases are taken per operator. Their small integer inputs become initializers, and the
sizes of their outputs are cleared, so that no declared shape gives the fault away. A mutant counts
as broken when the reference evaluator and onnxruntime both refuse it, and the evaluator runs the
case that it came from. `validate` and onnx's full checker then judge it without running it.
"""

import multiprocessing
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxforge
from benchmarks.harness import Figure

TITLE = "Wrong shapes found without running the model"

CASES_PER_OPERATOR = 3
SMALL = 16
TARGET = 0.95
_SECONDS_PER_RUN = 60


@dataclass(frozen=True)
class Trial:
    """A model with the data to run it on."""

    name: str
    model: ModelProto
    feeds: dict[str, Any]


def figures(scratch: Path) -> Iterator[Figure]:
    """Count the broken mutants that each tool catches, and the sound cases that it rejects."""
    originals = [trial for trial in sound_cases() if _reference_runs(trial)]
    broken = broken_mutants(originals)
    ours = sum(map(_we_reject, broken))
    theirs = sum(map(checker_rejects, broken))
    yield Figure(
        f"Catch {len(broken)} broken mutants",
        f"{ours} caught",
        f"onnx's full checker: {theirs}",
        f"{ours / len(broken):.1%} against {theirs / len(broken):.1%}",
        f"at least {TARGET:.0%}",
        ours >= TARGET * len(broken),
    )
    alarms = sum(map(_we_reject, originals))
    yield Figure(
        f"Pass the {len(originals)} cases that they came from",
        f"{alarms} false alarms",
        f"onnx's full checker: {sum(map(checker_rejects, originals))}",
        target="none",
        met=alarms == 0,
    )


def sound_cases() -> Iterator[Trial]:
    """Yield the first cases of each operator that are one node on tensors, ready to mutate."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    taken: Counter[str] = Counter()
    for case in cases:
        graph, data = case.model.graph, case.data_sets[0][0]
        if len(graph.node) != 1 or "_expanded" in case.name:
            continue
        data = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in data]
        if not all(value.type.HasField("tensor_type") for value in graph.input):
            continue
        taken[graph.node[0].op_type] += 1
        if taken[graph.node[0].op_type] <= CASES_PER_OPERATOR:
            yield _prepared(case.name, case.model, [np.asarray(array) for array in data])


def mutants_of(trial: Trial) -> Iterator[Trial]:
    """Yield a mutant for each dimension of each input, those that became initializers too."""
    graph = trial.model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for name, array in {**trial.feeds, **constants}.items():
        for axis in range(array.ndim if array.size else 0):
            grown = np.concatenate([array, array.take([-1], axis)], axis)
            model = ModelProto()
            model.CopyFrom(trial.model)
            for value in model.graph.input:
                if value.name == name:
                    value.type.tensor_type.shape.dim[axis].dim_value = grown.shape[axis]
            for tensor in model.graph.initializer:
                if tensor.name == name:
                    tensor.CopyFrom(numpy_helper.from_array(grown, name))
            feeds = {key: grown if key == name else fed for key, fed in trial.feeds.items()}
            yield Trial(f"{trial.name}: {name}[{axis}]", model, feeds)


def broken_mutants(originals: Sequence[Trial]) -> list[Trial]:
    """Return the mutants that the reference evaluator and onnxruntime both refuse."""
    mutants = [mutant for trial in originals for mutant in mutants_of(trial)]
    suspects = [mutant for mutant in mutants if not _reference_runs(mutant)]
    verdicts = runs_in_onnxruntime(suspects)
    return [mutant for mutant, runs in zip(suspects, verdicts, strict=True) if not runs]


def runs_in_onnxruntime(trials: Sequence[Trial]) -> list[bool]:
    """Run the trials in a child process. One that kills the child counts as refused."""
    context = multiprocessing.get_context("spawn")
    verdicts: list[bool] = []
    while len(verdicts) < len(trials):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_report_runs, args=(trials[len(verdicts) :], sender))
        child.start()
        sender.close()
        receiver.recv()  # Raises if onnxruntime cannot even be imported.
        try:
            while len(verdicts) < len(trials):
                if not receiver.poll(_SECONDS_PER_RUN):
                    raise TimeoutError
                verdicts.append(receiver.recv())
        except (EOFError, TimeoutError):
            verdicts.append(False)
        finally:
            child.kill()
            child.join()
    return verdicts


def _report_runs(trials: Sequence[Trial], sender: Connection) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    sender.send("ready")
    for trial in trials:
        try:
            session = onnxruntime.InferenceSession(trial.model.SerializeToString(), options)
            session.run(None, trial.feeds)
        except Exception:  # onnxruntime's errors share no narrower base.
            sender.send(False)
        else:
            sender.send(True)


def _prepared(name: str, original: ModelProto, data: Sequence[Any]) -> Trial:
    model = ModelProto()
    model.CopyFrom(original)
    # Before IR 4, an initializer had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    graph, feeds = model.graph, {}
    for value, array in zip(original.graph.input, data, strict=True):
        if array.dtype in (np.int32, np.int64) and array.size <= SMALL:
            graph.initializer.append(numpy_helper.from_array(array, value.name))
            graph.input.remove(value)
        else:
            feeds[value.name] = array
    for value in graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return Trial(name, model, feeds)


def _reference_runs(trial: Trial) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ReferenceEvaluator(trial.model).run(None, trial.feeds)
    except Exception:  # It checks nothing, so it fails wherever numpy does.
        return False
    return True


def _we_reject(trial: Trial) -> bool:
    return bool(onnxforge.validate(trial.model).errors)


def checker_rejects(trial: Trial) -> bool:
    """Whether onnx's full checker finds an error."""
    try:
        onnx.checker.check_model(trial.model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return True
    return False
