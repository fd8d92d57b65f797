"""Computes the values of a candidate: with the reference, or else with plain onnxruntime."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from onnx import NodeProto

from onnxforge.backends.deadline import Deadline
from onnxforge.backends.divergence import all_values
from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.backends.runner import Runner, is_installed
from onnxforge.backends.tolerance import (
    Tolerance,
    assumed_tolerance,
    case_tolerance,
    measure_tolerance,
)
from onnxforge.errors import ForgeError
from onnxforge.model.outline import Node
from onnxforge.reduce.candidate import Candidate
from onnxforge.testdata.runtime_values import RuntimeValue

REFERENCE = "reference"

# The reference is slower than most runtimes, so a short limit for those is not passed on to it.
_LEAST_SECONDS = 10.0
# A candidate that takes this many times as long as any before it is taken to loop for ever.
_PATIENCE = 10

NodeWatcher = Callable[[Node, Sequence[Any], Sequence[Any]], Sequence[Any] | None]
"""Sees a node with its inputs and outputs, and may return other outputs to go on with."""


class ValueSource:
    """The reference runs in this process. A worker, if one is needed, ends with `cleanup`."""

    def __init__(self, cleanup: ExitStack, time_limit: float) -> None:
        self._cleanup = cleanup
        self._seconds = max(time_limit, _LEAST_SECONDS)
        self.deadline = Deadline()
        self._slowest: float | None = None
        self._runner: Runner | None = None
        self.refusal = ""
        """Why the reference could not run the last candidate."""

    def evaluate(self, candidate: Candidate, *, fall_back: bool) -> None:
        """Set the candidate's values. If nothing can run it, those before the fault are set."""
        main = candidate.outline.main
        values: dict[str, RuntimeValue] = {}

        def keep(node: Node, _: Sequence[Any], outputs: Sequence[Any]) -> None:
            if node.body is main:
                values.update(zip(node.outputs, outputs, strict=False))

        start = time.monotonic()
        if (whole := self.watch(candidate, keep)) is not None:
            self._slowest = max(self._slowest or 0.0, time.monotonic() - start)
            weights = set(main.initializers).difference(main.outputs)
            candidate.values = {name: whole[name] for name in whole if name not in weights}
            candidate.oracle = REFERENCE
        elif fall_back and (whole := self._from_onnxruntime(candidate)) is not None:
            candidate.values, candidate.oracle = whole, "onnxruntime"
        else:
            candidate.values = {**candidate.values, **values}

    def watch(self, candidate: Candidate, watcher: NodeWatcher) -> dict[str, RuntimeValue] | None:
        """Run the reference, and return the values of the main graph, or None if it fails."""
        nodes = {id(node.proto): node for node in candidate.outline.nodes()}
        # A model may loop for ever, and this process cannot be ended from outside.
        seconds = self._seconds if self._slowest is None else 1 + _PATIENCE * self._slowest
        end = Deadline(min(seconds, self.deadline.left))

        def hook(_: object, proto: NodeProto, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
            if end.has_passed:
                raise BackendError("it takes too long", "timeout")
            node = nodes.get(id(proto))
            return watcher(node, inputs, outputs) if node else None

        try:
            evaluator = Evaluator(candidate.model)
            evaluator.hook = hook
            return evaluator.all_values(candidate.inputs)
        except (BackendError, ForgeError, ValueError, RecursionError) as error:
            self.refusal = str(error)
            return None

    def _from_onnxruntime(self, candidate: Candidate) -> dict[str, RuntimeValue] | None:
        if not is_installed(backend := OnnxRuntimeBackend()):
            return None
        if self._runner is None:
            self._runner = self._cleanup.enter_context(Runner(backend))
        self._runner.time_limit = max(min(self._seconds, self.deadline.left), 0.1)
        return all_values(candidate.model, self._runner, candidate.inputs)


def tolerance_of(candidate: Candidate) -> Tolerance:
    """Return how far a correct runtime may be from the candidate's expected outputs."""
    if candidate.tolerance is None:
        expected = candidate.data_set.outputs
        outputs = [expected[name] for name in candidate.outline.main.outputs if name in expected]
        found = assumed_tolerance(outputs)
        if candidate.oracle == REFERENCE and outputs:
            with suppress(BackendError):  # An edit that kept the values may have made it invalid.
                found = measure_tolerance(Evaluator(candidate.model), candidate.inputs, outputs)
        candidate.tolerance = case_tolerance([found])
    return candidate.tolerance
