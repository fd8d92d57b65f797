"""One node, ready to run: finds its kernel, widens its inputs and rounds its results."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto

from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import ops  # noqa: F401
from onnxforge.backends.reference.attributes import attribute_value
from onnxforge.backends.reference.kernels import (
    ARITHMETIC_FLOATS,
    KERNELS,
    Kernel,
    KernelNode,
    is_float,
)
from onnxforge.backends.reference.onnx_kernel import onnx_kernel
from onnxforge.model import Model
from onnxforge.operators import ML_DOMAIN, OperatorKey
from onnxforge.operators.schemas import NEWEST_OPSETS, Operator, find_operator
from onnxforge.tensors.dtypes import DTYPES

#: The newest opsets that our kernels were written for. A later version of an operator may mean
#: something else, so it is left to onnx.
KERNEL_OPSETS = {"": 29, ML_DOMAIN: 5}

_NO_TENSOR = np.dtype(object)

Compute = Callable[[Sequence[Any]], Sequence[Any]]
"""From a node's inputs to its outputs."""


def operator_step(
    node: NodeProto, key: OperatorKey, subgraphs: Mapping[str, Any], model: Model
) -> Compute:
    """Return what computes a node that is not the call of a local function."""
    operator = find_operator(key.name, key.domain, key.opset)
    found = _find_kernel(node, key, operator, model)
    attributes = dict(_defaults(operator)) if operator else {}
    for attribute in node.attribute:
        if attribute.type != AttributeProto.GRAPH:
            attributes[attribute.name] = attribute_value(attribute, model)
    context = KernelNode(key.name, key.opset, attributes | dict(subgraphs), node.output[:])
    given = tuple(bool(name) for name in node.input)
    sources = _dtype_sources(operator, given, len(node.output)) if operator else ()

    def compute(inputs: Sequence[Any]) -> list[Any]:
        context.dtypes = dtypes = [getattr(value, "dtype", _NO_TENSOR) for value in inputs]
        if found.wide:
            inputs = [
                value.astype(np.float64, copy=False) if dtype in ARITHMETIC_FLOATS else value
                for value, dtype in zip(inputs, dtypes, strict=True)
            ]
        result = found.compute(context, *inputs)
        results = [_as_value(item) for item in (result if type(result) is tuple else (result,))]
        for index, value in enumerate(results):
            if not isinstance(value, np.ndarray):
                continue
            source = sources[index] if index < len(sources) else None
            if source is None and found.like_input and is_float(value):
                source = 0
            dtype = dtypes[source] if isinstance(source, int) else source
            if dtype is not None and dtype != _NO_TENSOR:
                results[index] = value.astype(dtype, copy=False)
        return results

    return compute


def _find_kernel(
    node: NodeProto, key: OperatorKey, operator: Operator | None, model: Model
) -> Kernel:
    if key.opset > NEWEST_OPSETS.get(key.domain, key.opset):
        where = f"opset {key.opset} of {key.domain or 'ai.onnx'}"
        raise BackendError(f"{where} is newer than the installed onnx", "too-new")
    found = KERNELS.get(key)
    if operator is None:
        if found is None or (key.domain in NEWEST_OPSETS and not found.like_input):
            raise NotImplementedError(
                f"the reference has no such operator in opset {key.opset} "
                f"of {key.domain or 'ai.onnx'}"
            )
        return found
    if found is None or operator.since > KERNEL_OPSETS.get(key.domain, operator.since):
        return onnx_kernel(node, key, operator, model)
    return found


def _as_value(result: Any) -> Any:
    if result is None or isinstance(result, list | dict):
        return result
    array = np.asarray(result)
    return array.astype(object) if array.dtype.kind in "UT" else array


@lru_cache(maxsize=4096)
def _defaults(operator: Operator) -> dict[str, Any]:
    empty = Model(ModelProto())
    return {name: attribute_value(value, empty) for name, value in operator.defaults.items()}


@lru_cache(maxsize=4096)
def _dtype_sources(
    operator: Operator, given: tuple[bool, ...], output_count: int
) -> tuple[int | np.dtype[Any] | None, ...]:
    """For each output: the input whose dtype it has, or its only dtype, or None."""
    inputs: dict[str | None, int] = {}
    for index in range(len(given) if operator.inputs else 0):
        if given[index]:
            inputs.setdefault(operator.input(index).variable, index)
    inputs.pop(None, None)
    sources: list[int | np.dtype[Any] | None] = []
    for formal in map(operator.output, range(output_count)):
        if len(formal.types) == len(formal.dtypes) == 1:
            sources.append(DTYPES[formal.dtypes[0]].numpy)
        else:
            sources.append(inputs.get(formal.variable))
    return tuple(sources)
