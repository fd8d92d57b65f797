"""`constant_operands=true`: stores the inputs that only set up an operator, such as its axes."""

from collections.abc import Sequence

import numpy as np
import onnx

from onnxforge.model.edits import GraphEdits
from onnxforge.model.opsets import opsets
from onnxforge.model.outline import Body, Outline
from onnxforge.operators import KEEPS_ORDER, OperatorKey, traits
from onnxforge.operators.roles import QUANTIZATION_ROLES, Role
from onnxforge.operators.schemas import find_operator
from onnxforge.tensors.encoding import make_tensor
from onnxforge.testdata.runtime_values import DataSet

_SETTINGS = Role.STRUCTURE | QUANTIZATION_ROLES
# The registry counts these as structure, as they are not learned. Yet they are a model's data.
_DATA_OPERANDS = frozenset(
    {"A", "B", "I", "M", "X", "Y", "cond", "condition", "labels", "target"}
    | {"indices", "batch_indices", "group_indices", "nonpad_kv_seqlen", "sequence_lens"}
)


def store_settings(model: onnx.ModelProto, data_sets: Sequence[DataSet]) -> list[DataSet]:
    """Make initializers of such inputs, and return the data sets without them."""
    outline = Outline.of(model)
    edits = GraphEdits(outline)
    stored = set()
    for name in outline.main.inputs:
        values = [data_set.inputs.get(name) for data_set in data_sets]
        tensors = [make_tensor(name, value) for value in values if isinstance(value, np.ndarray)]
        is_fixed = tensors and tensors == tensors[:1] * len(values)
        if (
            is_fixed
            and _is_setting(model, outline.main, name)
            and _is_readable(outline, tensors[0])
        ):
            edits.make_initializer(outline.main, name, tensors[0])
            stored.add(name)
    edits.apply()
    return [
        DataSet({n: value for n, value in data.inputs.items() if n not in stored}, data.outputs)
        for data in data_sets
    ]


def _is_readable(outline: Outline, tensor: onnx.TensorProto) -> bool:
    """Pad takes axes of int32, yet onnx's inference refuses them when they are stored."""
    readers = outline.main.readers(tensor.name)
    is_axes = any(node.is_standard("Pad") and node.inputs[3:] == [tensor.name] for node in readers)
    return not is_axes or tensor.data_type == onnx.TensorProto.INT64


def _is_setting(model: onnx.ModelProto, body: Body, name: str) -> bool:
    """Whether a node reads this value as a setting, perhaps after a Cast or a Reshape."""
    for node in body.readers(name):
        key = OperatorKey.of(node.proto, opsets(model))
        operator = find_operator(key.name, key.domain, key.opset)
        for position, read in enumerate(node.inputs):
            if operator is None or read != name:
                continue
            operand = traits(key).operand(position)
            if operand.role & _SETTINGS and operator.input(position).name not in _DATA_OPERANDS:
                return True
            if operand.passes in KEEPS_ORDER and _is_setting(model, node.body, node.outputs[0]):
                return True
    return False
