"""Turns a draft into a model with its inputs, expected outputs and tolerance."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from onnxforge.backends.tolerance import Tolerance, assumed_tolerance, case_tolerance
from onnxforge.fuzz.draft import Draft, DraftValue
from onnxforge.fuzz.estimates import Estimate
from onnxforge.fuzz.rewriting import use_constant_nodes, use_function
from onnxforge.fuzz.settings import FUNCTIONS, NodeSignature, Refused
from onnxforge.model import Model
from onnxforge.model.opsets import lowest_ir_version
from onnxforge.model.walk import scopes
from onnxforge.tensors.encoding import make_tensor
from onnxforge.testdata.runtime_values import DataSet

# Errors are estimated from two runs, which may by chance spare an item.
_MARGIN = 2
_WITH_FUNCTION = _WITH_CONSTANT_NODES = 0.1


@dataclass(frozen=True)
class RandomCase:
    """A valid model, and what every correct runtime gives for one set of inputs."""

    model: Model
    data_set: DataSet
    tolerance: Tolerance
    signatures: Mapping[str, NodeSignature]
    """By the name of each drawn node, in subgraphs and functions too."""


def finish(draft: Draft, *, plain: bool = False) -> RandomCase:
    """Return the case. Its outputs are the exposed values, and the results that nothing reads.

    A `plain` one has no local function, and its constants stay initializers.
    """
    read = {name for step in draft.steps for name in step.reads}
    outputs = [
        value
        for value in draft.values
        if value.origin == "node" and (value.name not in read or value in draft.exposed)
    ]
    if not outputs:
        raise Refused("the graph has no node")
    sources = [value for name, value in draft.sources.items() if name in read]
    inputs = [value for value in sources if value.origin == "input"]
    graph = GraphProto(
        name="random",
        node=[step.node for step in draft.steps],
        input=map(value_info, inputs),
        output=map(value_info, outputs),
        initializer=[make_tensor(v.name, v.data) for v in sources if v.origin == "constant"],
    )
    proto = ModelProto(
        producer_name="onnxforge", graph=graph, opset_import=[helper.make_opsetid("", draft.opset)]
    )
    names = [node.name for scope in scopes(proto) for node in scope.body.node]
    # Some runtimes have no functions, so a caller can avoid them like an operator.
    if not plain and draft.chance(_WITH_FUNCTION) and FUNCTIONS not in draft.settings.avoid:
        use_function(proto, draft)
    if not plain and draft.chance(_WITH_CONSTANT_NODES):
        with draft.attempt("Constant"):
            use_constant_nodes(proto, draft)
    proto.ir_version = lowest_ir_version(proto)
    return RandomCase(
        Model(proto),
        DataSet({v.name: v.data for v in inputs}, {v.name: v.data for v in outputs}),
        _tolerance([value.estimate for value in outputs]),
        {name: draft.signatures[name] for name in names},
    )


def value_info(value: DraftValue) -> ValueInfoProto:
    """Declare a value as an input or an output."""
    return ValueInfoProto(name=value.name, type=value.declared.to_type())


def _tolerance(outputs: list[Estimate]) -> Tolerance:
    assumed = assumed_tolerance(output.data for output in outputs)
    atol = max(_excess_errors(outputs, assumed.rtol), default=0.0)
    # The peak would cap the tolerance, and make rounding around zero a mismatch.
    rounded = case_tolerance([Tolerance(assumed.rtol, max(atol, 0.0))])
    return replace(rounded, peak=assumed.peak)


def _excess_errors(outputs: list[Estimate], rtol: float) -> Iterator[float]:
    for data, error, _ in outputs:
        if error is not None:
            sizes = 0.0 if isinstance(data, list) else np.abs(data.astype(np.float64))
            yield float(np.max(_MARGIN * error - rtol * sizes, initial=0))
