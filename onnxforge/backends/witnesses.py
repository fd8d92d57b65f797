"""The two runtimes that give expected outputs, and what to make of it when they disagree."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

from onnx import NodeProto

from onnxforge.backends.divergence import all_values, first_divergence
from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.protocol import BackendError, LoadedModel, RunResult
from onnxforge.backends.reach import Reach
from onnxforge.backends.reference import Evaluator, ReferenceBackend
from onnxforge.backends.reference.departures import onnxruntime_departure
from onnxforge.backends.runner import Runner
from onnxforge.backends.tolerance import Tolerance, measure_tolerance
from onnxforge.errors import ForgeError
from onnxforge.model import Model, load_model
from onnxforge.model.outline import Node, Outline
from onnxforge.operators import OperatorKey
from onnxforge.testdata.comparison import Comparison
from onnxforge.testdata.runtime_values import RuntimeValue


@dataclass(frozen=True)
class Observation:
    """What the reference found in one run."""

    outputs: Sequence[RuntimeValue]
    tolerance: Tolerance
    reach: Reach


class _ObservingBackend(ReferenceBackend):
    """The reference, whose only output is an `Observation`: the hooks must run in the worker."""

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        try:
            evaluator = Evaluator(load_model(path))
        except ForgeError as error:
            raise BackendError(str(error).removeprefix(f"{path}: ")) from error

        def run(inputs: Mapping[str, RuntimeValue]) -> list[Any]:
            evaluator.hook = reach = Reach()
            outputs = evaluator.run(inputs)
            return [Observation(outputs, measure_tolerance(evaluator, inputs, outputs), reach)]

        return run


def observation_in(result: RunResult) -> Observation:
    """Return what a successful run of `Oracles.reference` gave."""
    return cast(Observation, result.outputs[0])


@dataclass(frozen=True)
class Oracles:
    """The runtimes that compute expected outputs. onnxruntime's optimiser is off."""

    reference: Runner
    onnxruntime: Runner


@contextmanager
def open_oracles(scratch: str | None = None) -> Iterator[Oracles]:
    """Yield oracles for any number of models. Each starts its worker when it is first needed."""
    with (
        Runner(_ObservingBackend(), scratch=scratch) as reference,
        Runner(OnnxRuntimeBackend(), scratch=scratch) as onnxruntime,
    ):
        yield Oracles(reference, onnxruntime)


def unsettled_disagreement(
    model: Model, inputs: Mapping[str, RuntimeValue], onnxruntime: Runner, outputs: Comparison
) -> str | None:
    """Say where the two runtimes part, or return None if onnxruntime is known to be wrong there.

    The reference runs in this process, so it must have finished on these inputs before.
    """
    departing: set[tuple[str, ...]] = set()

    def note(key: OperatorKey, node: NodeProto, operands: Sequence[Any], _: Sequence[Any]) -> None:
        if onnxruntime_departure(key, node, operands):
            departing.add(tuple(node.output))

    evaluator = Evaluator(model)
    evaluator.hook = note
    ours, theirs = evaluator.all_values(inputs), all_values(model, onnxruntime, inputs)
    lead = f"the reference and onnxruntime {onnxruntime.version} disagree"
    if (divergence := first_divergence(model, ours, theirs or {})) is None:
        return f"{lead} in {outputs.message}"
    within = _nodes_within(Outline.of(model.proto), divergence.node)
    if any(tuple(node.outputs) in departing for node in within):
        return None
    return f"{lead}, first at {divergence}"


def _nodes_within(outline: Outline, outermost: Node) -> set[Node]:
    """Return a node, with those of its subgraphs and of the functions that they call."""
    found, pending = set(), [outermost]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            callee = outline.callee(node)
            bodies = [*node.bodies, callee] if callee else node.bodies
            pending += [inner for body in bodies for inner in body.nodes]
    return found
