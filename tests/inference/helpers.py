"""A short notation for one node: `node("Conv", "f[1,3,5,5]", "f[4,3,3,3]", group=1)`."""

import re
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnxforge.inference import UNKNOWN, ValueFacts, infer_node

DTYPES = {
    "f": TensorProto.FLOAT,
    "d": TensorProto.DOUBLE,
    "i": TensorProto.INT64,
    "i32": TensorProto.INT32,
    "i8": TensorProto.INT8,
    "u8": TensorProto.UINT8,
    "b": TensorProto.BOOL,
}


def value(spec):
    """Read "f[n,?,3]" or "f" as a tensor, and a number, list or array as a constant."""
    if isinstance(spec, ValueFacts):
        return spec
    if not isinstance(spec, str):
        return ValueFacts.from_array(_constant(spec))
    if not spec:
        return UNKNOWN
    dtype, dims = re.fullmatch(r"(\w+)(?:\[(.*)\])?", spec).groups()
    if dims is None:
        return ValueFacts.tensor(DTYPES[dtype])
    words = filter(None, dims.split(","))
    shape = [int(word) if word.isdigit() else None if word == "?" else word for word in words]
    return ValueFacts.tensor(DTYPES[dtype], shape)


def sizes(*items):
    """A computed shape: an int64 vector whose items may be symbols or unknown."""
    return ValueFacts("tensor", TensorProto.INT64, (len(items),), contents=items)


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    specs: tuple
    opsets: dict

    def infer(self, **options):
        return infer_node(self.proto, list(map(value, self.specs)), self.opsets, **options)

    @property
    def rules(self):
        return [problem.rule for problem in self.infer().problems]

    @property
    def message(self):
        (problem,) = self.infer().problems
        return problem.message

    @property
    def output(self):
        result = self.infer()
        assert not result.problems
        return result.outputs[0]

    def model_and_feeds(self):
        """The node as a model with untyped outputs, and ones for its inputs."""
        inputs, constants, feeds = [], [], {}
        for name, spec in zip(self.proto.input, self.specs, strict=True):
            if not isinstance(spec, str):
                constants.append(numpy_helper.from_array(_constant(spec), name))
            elif name:
                known = value(spec)
                inputs.append(helper.make_value_info(name, known.to_type()))
                feeds[name] = np.ones(known.shape, helper.tensor_dtype_to_np_dtype(known.dtype))
        outputs = [onnx.ValueInfoProto(name=name) for name in self.proto.output]
        graph = helper.make_graph([self.proto], "one", inputs, outputs, constants)
        imports = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds

    def __str__(self):
        return f"{self.proto.op_type}({', '.join(map(str, self.specs))})"


def node(op, *specs, opset=21, outputs=1, domain="", **attributes):
    names = [
        "" if isinstance(s, str) and not s else "abcdefghijklm"[i] for i, s in enumerate(specs)
    ]
    results = [f"y{index}" for index in range(outputs)]
    proto = helper.make_node(op, names, results, domain=domain, **attributes)
    return Node(proto, specs, {domain: opset})


def _constant(spec):
    array = np.asarray(spec)
    is_plain_float = array.dtype == np.float64 and not isinstance(spec, np.ndarray)
    return array.astype(np.float32) if is_plain_float else array
