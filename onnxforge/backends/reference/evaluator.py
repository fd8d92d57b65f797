"""Evaluates a model in this process: its graphs, subgraphs and functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TypeProto

from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference.attributes import dense_array, read_only, stored_array
from onnxforge.backends.reference.steps import Compute, operator_step
from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.model.calls import Binding
from onnxforge.model.opsets import imports_of
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.operators import OperatorKey
from onnxforge.operators.table import LATEST
from onnxforge.tensors.dtypes import DTYPES, dtype_of
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.wording import as_text

NodeHook = Callable[[OperatorKey, NodeProto, Sequence[Any], Sequence[Any]], Sequence[Any] | None]
"""Sees each operator that runs, in subgraphs and functions too, with its inputs and outputs.

It may return other outputs to go on with. It must not write to any array.
"""


class Evaluator:
    """A model that is ready to run. One evaluator serves one thread.

    Loading and running raise `BackendError`, with the status "unsupported" or "too-new" where the
    reference cannot be right, and "error" where the model or its inputs are wrong. There is no
    time limit: run a model that may loop for ever through `ReferenceBackend`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.hook: NodeHook | None = None
        """Set it to watch or change what nodes give."""
        self._outline = Outline.of(model.proto)
        if self._outline.functions and self._outline.call_graph.recursive:
            raise BackendError("a function calls itself")
        if excess := self._outline.excess_of_calls:
            raise BackendError(excess, "unsupported")
        self._functions: dict[Hashable, Subgraph] = {}
        self._main = self._compile(self._outline.main, None)

    def run(self, inputs: Mapping[str, RuntimeValue]) -> list[RuntimeValue]:
        """Return the outputs, in the order of the graph. Arrays may be read-only."""
        values = self._evaluate(inputs, keep=False)
        return [values[name] for name in self._main.body.outputs]

    def all_values(self, inputs: Mapping[str, RuntimeValue]) -> dict[str, RuntimeValue]:
        """Return every value of the main graph by name, its inputs and initializers included."""
        return self._evaluate(inputs, keep=True)

    def _evaluate(self, inputs: Mapping[str, RuntimeValue], keep: bool) -> dict[str, Any]:
        graph = self.model.proto.graph
        values: dict[str, Any] = {**self._main.stored}
        for info in graph.input:
            if info.name in inputs:
                values[info.name] = _as_input(inputs[info.name])
                _check_dtype("input", info.name, info.type, values[info.name])
            elif info.name not in values:
                if not info.type.HasField("optional_type"):
                    raise BackendError(f"input '{as_text(info.name)}' is not given")
                values[info.name] = None
        with np.errstate(all="ignore"):
            self._main.execute(values, keep)
        for info in graph.output:
            _check_dtype("output", info.name, info.type, values[info.name])
        del values[""]
        return values

    def _compile(self, body: Body, binding: Binding | None) -> Subgraph:
        imports = imports_of(self.model.proto, body)
        steps = []
        for node in body.order:
            try:
                steps.append(self._step(node, imports, binding))
            except Exception as error:
                raise _blamed(node, error) from error
        stored = {}
        if isinstance(body.proto, GraphProto):
            for tensor in body.proto.initializer:
                stored[tensor.name] = stored_array(tensor, self.model)
            for sparse in body.proto.sparse_initializer:
                stored[sparse.values.name] = dense_array(sparse, self.model)
        return Subgraph(body, steps, stored)

    def _step(self, node: Node, imports: Mapping[str, int], binding: Binding | None) -> _Step:
        if any(a.ref_attr_name and a.type == AttributeProto.GRAPH for a in node.attributes):
            raise NotImplementedError("its graph is an attribute of the function")
        proto = binding.resolve(node) if binding else node.proto
        inputs = binding.inputs_of(node) if binding else node.inputs
        if callee := self._outline.callee(node):
            inner = Binding.of(node, callee, binding)
            cached = callee, inner.key
            if cached not in self._functions:
                self._functions[cached] = self._compile(callee, inner)
            return _Step(node, inputs, self._functions[cached].call, ())
        key = OperatorKey.of(proto, imports)
        if key.opset == LATEST:
            raise ValueError(f"the domain '{key.domain or 'ai.onnx'}' is not imported")
        subgraphs = {body.attribute: self._compile(body, binding) for body in node.bodies}
        compute = operator_step(proto, key, subgraphs, self.model)

        def hooked(values: Sequence[Any]) -> Sequence[Any]:
            results = compute(values)
            replaced = self.hook(key, proto, values, results) if self.hook else None
            return results if replaced is None else replaced

        return _Step(node, inputs, hooked, tuple(subgraphs.values()))


class _Step(NamedTuple):
    node: Node
    inputs: Sequence[str]
    compute: Compute
    subgraphs: Sequence[Subgraph]


class Subgraph:
    """A graph or a function, ready to run."""

    def __init__(self, body: Body, steps: list[_Step], stored: dict[str, Any]) -> None:
        self.body = body
        self.stored = stored
        self._steps = steps
        self._outer: Mapping[str, Any] = {}
        last_reads = {name: index for index, step in enumerate(steps) for name in step.node.reads}
        # A subgraph may give an outer value as its output, which no node of it reads.
        kept = {
            name for step in steps for inner in step.subgraphs for name in inner._passed_through
        }
        self._passed_through: set[str] = {*body.outputs, *kept} - body.definitions.keys()
        kept.update(body.outputs, [""])
        self._freed: list[list[str]] = [[] for _ in steps]
        for name, index in last_reads.items():
            if name not in kept:
                self._freed[index].append(name)

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the outputs for these inputs."""
        names = self.body.inputs
        if len(inputs) > len(names):
            raise ValueError(f"its graph takes {len(names)} inputs, not {len(inputs)}")
        outer = self._outer
        values = {name: outer[name] for name in self._outer_names() if name in outer}
        values.update(dict.fromkeys(names) if self.body.function else {})
        values.update(self.stored)
        values.update(zip(names, inputs, strict=False))
        self.execute(values, keep=False)
        return [values[name] for name in self.body.outputs]

    def _outer_names(self) -> list[str]:
        return [*self.body.free, *self._passed_through]

    def execute(self, values: dict[str, Any], keep: bool) -> None:
        """Add what the nodes give to `values`. Unless `keep`, drop each after its last use."""
        values[""] = None
        for (node, inputs, compute, subgraphs), freed in zip(self._steps, self._freed, strict=True):
            try:
                if missing := [name for name in inputs if name not in values]:
                    raise ValueError(f"nothing defines its input '{as_text(missing[0])}'")
                for subgraph in subgraphs:
                    subgraph._outer = values
                results = compute([values[name] for name in inputs])
                if any(node.outputs[len(results) :]):
                    raise NotImplementedError(f"only its first {len(results)} outputs are known")
            except Exception as error:
                raise _blamed(node, error) from error
            values.update(zip(node.outputs, results, strict=False))
            values[""] = None
            for name in () if keep else freed:
                values.pop(name, None)
        if missing := [name for name in self.body.outputs if name not in values]:
            raise BackendError(f"nothing defines the output '{as_text(missing[0])}'")


def _as_input(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_input(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return read_only(array.astype(object) if array.dtype.kind in "UT" else array)


def _check_dtype(side: str, name: str, declared: TypeProto, value: Any) -> None:
    expected = DTYPES.get(declared.tensor_type.elem_type)
    if expected is None or (isinstance(value, np.ndarray) and value.dtype == expected.numpy):
        return
    found = dtype_of(value.dtype).name if isinstance(value, np.ndarray) else "no tensor"
    raise BackendError(f"{side} '{as_text(name)}' is declared as {expected.name}, but is {found}")


def _blamed(node: Node, error: Exception) -> BackendError:
    if isinstance(error, BackendError):
        cause = str(error) if error.status == "too-new" else f"{node}: {error}"
        return BackendError(cause, error.status, (node.label, *error.nodes))
    if isinstance(error, NotImplementedError):
        return BackendError(f"{node}: {error}", "unsupported", (node.label,))
    is_worded = isinstance(error, ValueError | IndexError | ForgeError)
    words = str(error) if is_worded else f"{type(error).__name__}: {error}"
    return BackendError(f"{node}: {words}", "error", (node.label,))
