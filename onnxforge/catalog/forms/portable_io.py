"""`portable_io=true`: casts at a model's edges the dtypes that bindings cannot carry."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxforge.errors import UnsupportedError
from onnxforge.inference import ValueFacts
from onnxforge.model.edits import GraphEdits
from onnxforge.model.opsets import opsets
from onnxforge.model.outline import Outline
from onnxforge.operators.schemas import find_operator
from onnxforge.tensors.dtypes import DTYPES, DType, is_foreign_to_numpy
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue

_CARRIERS = {"float": TensorProto.FLOAT, "int": TensorProto.INT8, "uint": TensorProto.UINT8}


def carrier_of(dtype: DType) -> DType | None:
    """Return the type that holds each value of `dtype` exactly. None if numpy has `dtype` too."""
    return DTYPES[_CARRIERS[dtype.kind]] if is_foreign_to_numpy(dtype.numpy) else None


def exact_cast(dtype: DType) -> dict[str, Any]:
    """Return the attributes of a Cast to `dtype` that keeps its every value, infinities too."""
    return {"to": dtype.number, **({"saturate": 0} if dtype.name.startswith("float8") else {})}


def cast_edges(model: onnx.ModelProto, data_sets: Sequence[DataSet]) -> list[DataSet]:
    """Give such inputs and outputs a Cast, and return the data sets in the new types."""
    graph = model.graph
    narrow = {
        info.name: found
        for info in (*graph.input, *graph.output)
        if (found := _narrow_type(model, info))
    }
    edits = GraphEdits(Outline.of(model))
    inner = {name: edits.fresh_name(f"{name}_{narrow[name][0].name}") for name in narrow}
    for name in narrow:
        edits.rename(edits.outline.main, name, inner[name])
    edits.apply()
    outer = {new: name for name, new in inner.items()}
    edits = GraphEdits(Outline.of(model))
    main = edits.outline.main
    for info in (*graph.input, *graph.output):
        if info.name in outer:
            info.name = outer[info.name]
            info.type.tensor_type.elem_type = narrow[info.name][1].number
    for name, (dtype, carrier) in narrow.items():
        if inner[name] in main.inputs:
            cast = helper.make_node("Cast", [name], [inner[name]], **exact_cast(dtype))
            edits.insert(main, 0, cast)
        else:
            cast = helper.make_node("Cast", [inner[name]], [name], to=carrier.number)
            edits.insert(main, len(main.nodes), cast)
    edits.apply()

    def widened(values: Mapping[str, RuntimeValue]) -> dict[str, RuntimeValue]:
        return {
            name: np.asarray(value).astype(narrow[name][1].numpy) if name in narrow else value
            for name, value in values.items()
        }

    return [DataSet(widened(data.inputs), widened(data.outputs)) for data in data_sets]


def _narrow_type(model: onnx.ModelProto, info: onnx.ValueInfoProto) -> tuple[DType, DType] | None:
    """Return the dtype of an input or output, and its carrier, if it needs one."""
    declared = innermost = ValueFacts.from_type(info.type)
    while innermost.element is not None:
        innermost = innermost.element
    dtype = DTYPES.get(innermost.dtype)
    if dtype is None or (carrier := carrier_of(dtype)) is None:
        return None
    cast = find_operator("Cast", "", opsets(model).get("", 0))
    if declared.kind != "tensor" or cast is None or dtype.number not in cast.input(0).dtypes:
        raise UnsupportedError(f"portable_io: Cast does not take '{info.name}', a {declared}")
    return dtype, carrier
