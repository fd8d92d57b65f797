"""Operators and functions whose bodies are built by callbacks."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, overload

import numpy as np
from onnx import AttributeProto, TensorProto

from onnxforge.graph import gs_types
from onnxforge.graph.add_node import Outputs
from onnxforge.graph.attributes import attribute_type, normalize
from onnxforge.graph.errors import GraphError
from onnxforge.graph.inputs_outputs import Edges
from onnxforge.graph.literals import to_array
from onnxforge.graph.values import Facts, FunctionAttribute, Operand, Value, facts_of
from onnxforge.inference import UNKNOWN
from onnxforge.wording import suggest

Results: TypeAlias = list[Any] | tuple[Any, ...]
"""Several values returned by a body. Return an array, not a list, for one literal vector."""
Single: TypeAlias = gs_types.Tensor | complex | np.generic | np.ndarray[Any, Any]
BodyFunction: TypeAlias = Callable[..., Single | Results]

_ANNOTATED_TYPES: dict[object, int] = {
    int: AttributeProto.INT,
    bool: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    np.ndarray: AttributeProto.TENSOR,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
    list[str]: AttributeProto.STRINGS,
}


class Bodies(Edges):
    """The part of `Graph` that builds control flow and local functions."""

    @overload
    def If(
        self,
        cond: Operand,
        *,
        then_branch: Callable[[Self], Single],
        else_branch: Callable[[Self], Single],
        name: str | None = None,
        outputs: str | None = None,
    ) -> Value: ...
    @overload
    def If(
        self,
        cond: Operand,
        *,
        then_branch: Callable[[Self], Results],
        else_branch: Callable[[Self], Results],
        name: str | None = None,
        outputs: Outputs | None = None,
    ) -> tuple[Value, ...]: ...
    def If(
        self,
        cond: Operand,
        *,
        then_branch: BodyFunction,
        else_branch: BodyFunction,
        name: str | None = None,
        outputs: Any = None,
    ) -> Value | tuple[Value, ...]:
        """Choose between two branches. Each is called with its own graph to build in.

        The result is one value if `then_branch` returns one, and a tuple if it returns several.
        """
        then_graph, is_single = self._body("then_branch", then_branch)
        else_graph, _ = self._body("else_branch", else_branch)
        if outputs is None and not is_single:
            outputs = len(then_graph.outputs)
        result: Value | tuple[Value, ...] = self.node(
            "If", cond, then_branch=then_graph, else_branch=else_graph, name=name, outputs=outputs
        )
        return result

    def Loop(
        self,
        M: Operand | None,
        cond: Operand | None,
        *v_initial: Operand,
        body: BodyFunction,
        name: str | None = None,
        outputs: Outputs | None = None,
    ) -> tuple[Value, ...]:
        """Run `body(b, iteration, cond, *state)` up to `M` times, while its condition holds.

        The body returns the next condition, the next state and any values to collect. The result
        is the last state, and then the collected values stacked along a new first axis.
        """
        state = [self._tensor(value) for value in v_initial]
        received = [
            ("iteration", Facts.tensor(TensorProto.INT64, ())),
            ("cond", Facts.tensor(TensorProto.BOOL, ())),
            *(("state", facts_of(value).without_contents()) for value in state),
        ]
        graph, _ = self._body("body", body, received)
        while _loosen_changing_state(graph):
            self._inferrer.refresh(graph)
        # A body that returns too little still gives each state, and the fault is then reported.
        count = max(len(graph.outputs) - 1, len(state)) if outputs is None else outputs
        return self.node("Loop", M, cond, *state, body=graph, name=name, outputs=count)

    def Scan(
        self,
        *initial_state_and_scan_inputs: Operand,
        body: BodyFunction,
        num_scan_inputs: int,
        scan_input_axes: Sequence[int] | None = None,
        scan_input_directions: Sequence[int] | None = None,
        scan_output_axes: Sequence[int] | None = None,
        scan_output_directions: Sequence[int] | None = None,
        name: str | None = None,
        outputs: Outputs | None = None,
    ) -> tuple[Value, ...]:
        """Run `body(b, *state, *slices)` along the last `num_scan_inputs` inputs.

        The body returns the next state and any values to collect, and so does the result.
        """
        given = {
            "num_scan_inputs": num_scan_inputs,
            "scan_input_axes": scan_input_axes,
            "scan_input_directions": scan_input_directions,
            "scan_output_axes": scan_output_axes,
            "scan_output_directions": scan_output_directions,
        }
        attrs = {key: value for key, value in given.items() if value is not None}
        return self._over("Scan", initial_state_and_scan_inputs, body, attrs, name, outputs)

    def SequenceMap(
        self,
        input_sequence: Operand,
        *additional_inputs: Operand,
        body: BodyFunction,
        name: str | None = None,
        outputs: Outputs | None = None,
    ) -> tuple[Value, ...]:
        """Run `body(b, item, *others)` on each item, and give a sequence for each result."""
        inputs = (input_sequence, *additional_inputs)
        return self._over("SequenceMap", inputs, body, {}, name, outputs)

    def function(
        self, name: str, body: BodyFunction, *, domain: str = "local"
    ) -> gs_types.Function:
        """Define a local function from `body(f, *inputs, **attributes)`, for `call` to use.

        Keyword-only parameters are its attributes, typed by their default or their annotation.
        The body passes them on to its own nodes, as attributes or as operands.
        """
        inputs, references, defaults = _parameters(name, body)
        received = [(parameter, UNKNOWN) for parameter in inputs]
        graph, _ = self._body(name, lambda *arguments: body(*arguments, **references), received)
        function = gs_types.Function(
            name, domain, graph.nodes, graph.inputs, graph.outputs, opset=self.opset, attrs=defaults
        )
        function._functions = self.functions
        self.functions.append(function)
        return function

    def call(
        self,
        function: gs_types.Function,
        *inputs: Operand | None,
        name: str | None = None,
        outputs: str | Outputs | None = None,
        **attributes: Any,
    ) -> Any:
        """Call a local function. The result is one value, or a tuple if it returns several."""
        if not isinstance(function, gs_types.Function):
            raise GraphError(f"g.call takes what g.function returned, not {function!r}.")
        for key, value in attributes.items():
            if key not in function.attrs:
                hint = suggest(key, function.attrs)
                raise GraphError(f"The function {function.name!r} has no attribute {key!r}.{hint}")
            if value is not None:
                attributes[key] = normalize(key, value, _type_in(function, key))
        if outputs is None and len(function.outputs) != 1:
            outputs = len(function.outputs)
        if not any(function is known for known in self.functions):
            self.functions.append(function)
        return self.node(
            function.name, *inputs, domain=function.domain, name=name, outputs=outputs, **attributes
        )

    def _over(
        self,
        op: str,
        operands: Sequence[Operand],
        body: BodyFunction,
        attrs: dict[str, Any],
        name: str | None,
        outputs: Outputs | None,
    ) -> tuple[Value, ...]:
        """Add an operator whose body has one input for each of its own, and likewise outputs."""
        inputs = [self._tensor(operand) for operand in operands]
        facts = self._inferrer.body_inputs(op, [facts_of(value) for value in inputs], attrs)
        padded = [*facts, *[UNKNOWN] * len(inputs)][: len(inputs)]
        graph, _ = self._body("body", body, [("item", known) for known in padded])
        count = len(graph.outputs) if outputs is None else outputs
        return self.node(op, *inputs, body=graph, name=name, outputs=count, **attrs)

    def _body(
        self, name: str, build: BodyFunction, received: Sequence[tuple[str, Facts]] = ()
    ) -> tuple[Self, bool]:
        """Build a body, and say whether its callback returned one value rather than several."""
        if not callable(build):
            raise GraphError(f"{name} must be a function that takes the graph to build in.")
        _check_arguments(name, build, [stem for stem, _ in received])
        graph = self._child(name)
        graph.inputs = [self._numbered(stem, facts) for stem, facts in received]
        returned = build(graph, *graph.inputs)
        if returned is None:
            raise GraphError(f"{name} returned None: it must return its results.")
        results = returned if isinstance(returned, list | tuple) else [returned]
        graph.outputs = []  # those made with `output` come back among the results, in order
        for result in results:
            graph.outputs.append(graph._own(graph._tensor(result)))
        return graph, results is not returned

    def _tensor(self, operand: Operand) -> gs_types.Tensor:
        return operand if isinstance(operand, gs_types.Tensor) else self._literal(to_array(operand))


def _check_arguments(name: str, build: BodyFunction, received: Sequence[str]) -> None:
    try:
        inspect.signature(build).bind("graph", *received)
    except TypeError as error:
        expected = ", ".join(["graph", *received])
        raise GraphError(f"{name} must take the arguments ({expected}): {error}.") from None


def _loosen_changing_state(body: gs_types.SurgeonGraph) -> bool:
    """Forget the sizes of a loop's state that an iteration changes; say if there were any."""
    changed = False
    for before, after in zip(body.inputs[2:], body.outputs[1:], strict=False):
        old, new = before.shape, after.shape
        if old is not None and old != new:
            same_rank = new is not None and len(old) == len(new)
            sizes = zip(old, new, strict=True) if same_rank else None
            before.shape = sizes and [a if a == b else None for a, b in sizes]
            changed = changed or before.shape != old
    return changed


def _parameters(
    function: str, body: BodyFunction
) -> tuple[list[str], dict[str, FunctionAttribute], dict[str, Any]]:
    """Read a function's inputs, attribute references and attribute defaults off its callback."""
    inputs, references = [], {}
    defaults: dict[str, Any] = {}
    for parameter in list(inspect.signature(body).parameters.values())[1:]:
        key = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise GraphError(f"The function {function!r} must name each parameter, not *{key}.")
        if parameter.kind is not parameter.KEYWORD_ONLY:
            inputs.append(key)
            continue
        kind = _ANNOTATED_TYPES.get(_annotation(body, parameter))
        defaults[key] = None
        if parameter.default is not parameter.empty and parameter.default is not None:
            defaults[key] = normalize(key, parameter.default, kind)
            kind = attribute_type(key, defaults[key], kind)
        if kind is None:
            raise GraphError(
                f"The attribute {key!r} of the function {function!r} needs a default, or an "
                "annotation such as float or list[int]."
            )
        references[key] = FunctionAttribute(key, gs_types.convert_from_onnx_attr_type(kind))
    return inputs, references, defaults


def _annotation(body: BodyFunction, parameter: inspect.Parameter) -> object:
    if isinstance(parameter.annotation, str):
        return typing.get_type_hints(body)[parameter.name]
    return parameter.annotation


def _type_in(function: gs_types.Function, key: str) -> int | None:
    """Give the type of a function's attribute, from its default or from a reference to it."""
    if function.attrs[key] is not None:
        return attribute_type(key, function.attrs[key])
    for graph in (function, *function.subgraphs(recursive=True)):
        for node in graph.nodes:
            for value in node.attrs.values():
                if isinstance(value, gs_types.Node.AttributeRef) and value.name == key:
                    return gs_types.convert_to_onnx_attr_type(value.type)
    return None
