"""Tells a model's learned values from those that its graph needs in order to run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto

from onnxforge.operators import KEEPS_VALUES
from onnxforge.operators.roles import LAYER_ROLES, QUANTIZATION_ROLES, SETTING_ROLES, Role
from onnxforge.operators.schemas import find_onnxruntime_operator
from onnxforge.tensors.dtypes import DType
from onnxforge.weights.analysis import Weight
from onnxforge.weights.dataflow import Edge
from onnxforge.weights.stored_values import StoredValues

# Up to this many elements, a tensor that may be a setting is taken for one.
SMALL = 16
# From this many on, a 32-bit input of a custom operator is taken for packed weights.
LARGE = 1024
# An additive mask holds zeros and values at least this far below.
_MASKED = -100.0
_BLOCK = 1 << 14

# A mask is added or multiplied, so it can look like a bias, but like no other parameter.
_NEVER_A_MASK = (LAYER_ROLES & ~Role.BIAS) | QUANTIZATION_ROLES

_STRUCTURE = "a shape, axis, index or setting"


def why_unstrippable(weight: Weight) -> str | None:
    """Say why not even `--force` can strip a tensor, or return None if it can."""
    stored, dtype = weight.stored, weight.stored.dtype
    is_list = isinstance(stored.holder, AttributeProto)
    if stored.is_indices:
        return "the indices of a sparse tensor"
    if dtype is None or not stored.count or dtype.kind == "string":
        return why_kept(weight)
    return "a list of integers" if is_list and dtype.kind != "float" else None


def why_kept(weight: Weight) -> str | None:
    """Say why a tensor is not a learned one, or return None if it is."""
    stored, dtype = weight.stored, weight.stored.dtype
    if dtype is None:
        return "its dtype is unknown"
    if stored.count == 0:
        return "empty"
    if dtype.kind == "string":
        return "text"
    if dtype.kind == "bool":
        return "a mask or condition"
    if weight.roles == Role.STRUCTURE:
        return _STRUCTURE
    if isinstance(stored.holder, AttributeProto) and dtype.kind != "float":
        return "a list of integers"
    is_parameter = any(use.role & LAYER_ROLES for use in weight.uses)
    if stored.count == 1 and stored.sparse is None:
        return None if is_parameter and stored.dims else "a scalar"
    if is_table_of_targets(weight) and not _counts_up(stored):
        return None
    if not is_parameter and (reason := _why_no_parameter(weight, dtype)):
        return reason
    if not weight.roles & _NEVER_A_MASK and _is_mask(stored, dtype):
        return "a mask"
    return None


def _why_no_parameter(weight: Weight, dtype: DType) -> str | None:
    """Say why a tensor that no layer takes as it is stays, or return None if it may be learned."""
    is_small = weight.stored.count <= SMALL
    if Role.STRUCTURE in weight.roles and is_small:
        return _STRUCTURE
    if weight.roles & SETTING_ROLES and _is_whole(weight.stored, dtype):
        return _STRUCTURE
    if dtype.kind in ("int", "uint") and dtype.bits >= 32 and not _may_be_quantized(weight, dtype):
        return "integers, taken for shapes or indices"
    if weight.roles == Role.CUSTOM and is_small and not _feeds_onnxruntime(weight, dtype):
        return "a small input of a custom operator"
    return None


def is_table_of_targets(weight: Weight) -> bool:
    """Whether integers are training data that the input looks up, as a kNN's targets are."""
    stored = weight.stored
    if not stored.dtype or stored.dtype.kind not in ("int", "uint") or weight.roles & SETTING_ROLES:
        return False
    for use in weight.uses:
        indices = use.node.input(1) if use.node and use.role is Role.EMBEDDING else None
        if indices is None or indices.is_static:
            continue
        chooser = _chosen_by(indices)
        is_data = use.op_type == "ArrayFeatureExtractor" or any(
            edge.becomes_float for edge in weight.edges
        )
        # What ArgMax looks up is a classifier's labels.
        if chooser == "TopK" or (is_data and chooser != "ArgMax" and stored.count > SMALL):
            return True
    return False


def _chosen_by(indices: Edge) -> str:
    """The operator that computes some indices, or "" if they are an input."""
    seen = set()
    while indices.makers and indices not in seen:
        seen.add(indices)
        node = indices.makers[0]
        source = node.input(0)
        if source is None or node.traits.operand(0).passes not in KEEPS_VALUES:
            return node.key.name
        indices = source
    return ""


def _counts_up(stored: StoredValues) -> bool:
    """Whether a tensor is a range, such as of positions."""
    return all((np.diff(values) == 1).all() for values in _blocks(stored))


def _feeds_onnxruntime(weight: Weight, dtype: DType) -> bool:
    """Whether it is data for one of onnxruntime's operators, whose settings are wide integers."""
    keys = [use.node.key for use in weight.uses if use.node]
    is_data = dtype.kind == "float" or dtype.bits <= 16
    return is_data and any(find_onnxruntime_operator(k.name, k.domain, k.opset) for k in keys)


def _may_be_quantized(weight: Weight, dtype: DType) -> bool:
    """Whether wide integers are a quantized bias or table, or narrow weights packed together."""
    stored = weight.stored
    in_layer = bool(weight.roles & LAYER_ROLES)
    is_converted = stored.count > SMALL and any(value.becomes_float for value in weight.edges)
    if dtype.bits > 32:  # A vector of these is a list of positions, even where it becomes floats.
        return (in_layer or is_converted) and stored.has_several_axes
    if in_layer or is_converted or any(use.route.quantization for use in weight.uses):
        return True
    return stored.count >= LARGE and (Role.CUSTOM in weight.roles or not weight.roles)


def _is_whole(stored: StoredValues, dtype: DType) -> bool:
    """Whether a tensor holds just whole numbers."""
    if dtype.kind != "float":
        return dtype.kind != "complex"
    return all((values == np.rint(values)).all() for values in _blocks(stored))


def _is_mask(stored: StoredValues, dtype: DType) -> bool:
    """Whether a tensor holds just zeros and ones, or just zeros and one value far below."""
    if dtype.kind == "complex" or dtype.bits < 8:
        return False
    other = None
    has_zero = stored.sparse is not None
    for values in _blocks(stored):
        nonzero = values[values != 0]
        has_zero |= nonzero.size < values.size
        if nonzero.size:
            other = float(nonzero[0]) if other is None else other
            if not (other == 1 or other <= _MASKED) or (nonzero != other).any():
                return False
    # Ones alone are a gain that was never trained, but minus infinity alone is still a mask.
    return other is not None and (has_zero or other != 1)


def _blocks(stored: StoredValues) -> Iterator[NDArray[Any]]:
    for block in stored.tensor.blocks(_BLOCK):
        with np.errstate(invalid="ignore"):
            values = block.astype(np.float64)
        yield values
