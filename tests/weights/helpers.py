"""Small models with weights in every place, and a plain sort to compare the pruning with."""

import zlib

import numpy as np
import onnx
import onnxruntime
from onnx import AttributeProto, TensorProto, helper, numpy_helper

F32 = TensorProto.FLOAT


def normal(name, *shape, dtype=np.float32):
    """Values that belong to one name, so that a search for their bytes finds nothing else."""
    return np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape).astype(dtype)


def integers(name, *shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def node(op_type, inputs, output="y", **attributes):
    return helper.make_node(op_type, inputs.split(" ") if inputs else [], [output], **attributes)


def referring(made, name, kind, target):
    made.attribute.add(name=name, type=kind, ref_attr_name=target)
    return made


def tensor(name, value):
    if isinstance(value, TensorProto):
        return value
    return numpy_helper.from_array(np.asarray(value), name)


def typed(name, array):
    made = helper.make_tensor(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.ravel()
    )
    assert not made.HasField("raw_data")
    return made


def info(name, shape, data_type=F32):
    return helper.make_tensor_value_info(name, data_type, shape)


def graph(nodes, weights=None, inputs=(), outputs=None, **more):
    tensors = [tensor(name, value) for name, value in (weights or {}).items()]
    outputs = outputs or [info(nodes[-1].output[0], [None, None])]
    return helper.make_graph(nodes, "g", inputs, outputs, tensors, **more)


def model(nodes, weights=None, *, inputs=None, functions=(), opset=21, **more):
    """A model whose input is x, float32[2,8], unless told otherwise."""
    domains = {made.domain for made in nodes} - {""}
    imports = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(d, 1) for d in sorted(domains)),
    ]
    body = graph(nodes, weights, [info("x", [2, 8])] if inputs is None else inputs, **more)
    return helper.make_model(body, opset_imports=imports, functions=functions, ir_version=10)


def function(name, inputs, nodes, **more):
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), ["y"], nodes, imports, **more)


def matmul(weight=None):
    return model([node("MatMul", "x w")], {"w": W if weight is None else weight})


def run(source, **feeds):
    data = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(data, options)
    for needed in session.get_inputs():
        if needed.name not in feeds:
            feeds[needed.name] = normal(needed.name, *needed.shape)
    return session.run(None, feeds)[0]


def is_lively(output):
    return bool(np.isfinite(output).all()) and np.unique(output).size > 1


def values(proto, name="w"):
    (found,) = (item for item in proto.graph.initializer if item.name == name)
    return numpy_helper.to_array(found)


def actions(result, action):
    return {report.name for report in result.tensors if report.action == action}


def report_of(result, name="w"):
    (found,) = (report for report in result.tensors if report.name == name)
    return found


def sorted_prune(array, axis, kept=2, group=4, zero=0, scale=1):
    """Prune with Python's stable sort, one group at a time."""
    zeros = np.broadcast_to(np.asarray(zero).astype(array.dtype), array.shape)
    with np.errstate(invalid="ignore"):
        size = np.abs((array.astype(np.float64) - zeros.astype(np.float64)) * scale)
    result = array.copy()
    lines, sizes, zeros = (np.moveaxis(item, axis, -1) for item in (result, size, zeros))
    for line in np.ndindex(lines.shape[:-1]):
        keys = [(1, 0) if np.isnan(item) else (0, item) for item in sizes[line].tolist()]
        for start in range(0, len(keys), group):
            for index in sorted(range(start, start + group), key=keys.__getitem__)[:-kept]:
                lines[line][index] = zeros[line][index]
    return result


def survives(array, data):
    """Whether any two neighbouring values of an array, or eight bytes of it, are in `data`."""
    raw = array.tobytes()
    return any(raw[at : at + 8] in data for at in range(0, len(raw) - 7, array.itemsize))


W = normal("w", 8, 4)


def _constant(w):
    return model([node("Constant", "", "w", value=tensor("", w)), node("MatMul", "x w")])


def _overridable(w):
    return model([node("MatMul", "x w")], {"w": w}, inputs=[info("x", [2, 8]), info("w", [8, 4])])


def _behind_other_nodes(w):
    nodes = [
        node("Identity", "w", "a"),
        node("Cast", "a", "b", to=TensorProto.DOUBLE),
        node("Transpose", "b", "c"),
        node("CastLike", "c x", "d"),
        node("Gemm", "x d", transB=1),
    ]
    return model(nodes, {"w": w})


def _shared(w):
    nodes = [node("MatMul", "x w", "a"), node("Gemm", "x w", "b"), node("Max", "a b")]
    return model(nodes, {"w": w})


def _branching(then_branch, weights):
    other = graph([node("Identity", "x", "e")])
    choose = node("If", "yes", then_branch=then_branch, else_branch=other)
    return model([choose], {"yes": True, **weights})


def _in_loop(w):
    body = graph(
        [node("Identity", "go", "again"), node("MatMul", "x w", "next")],
        {"w": w},
        [info("i", [], TensorProto.INT64), info("go", [], TensorProto.BOOL), info("h", [2, 4])],
        [info("again", [], TensorProto.BOOL), info("next", [2, 4])],
    )
    nodes = [node("ConstantOfShape", "shape", "h0"), node("Loop", "turns yes h0", body=body)]
    return model(nodes, {"turns": np.int64(2), "yes": True, "shape": np.array([2, 4])})


def _calling(called, inputs="x", weights=None, **attributes):
    call = node(called[0].name, inputs, domain="local", **attributes)
    return model([call], weights, functions=called)


def _passed_into_nested_functions(w):
    gemm = referring(node("Gemm", "a b"), "transB", AttributeProto.INT, "flip")
    outer = [node("Transpose", "b", "t"), node("Inner", "a t", domain="local", flip=1)]
    called = [
        function("Outer", "a b", outer),
        function("Inner", "a b", [gemm], attributes=["flip"]),
    ]
    return _calling(called, "x w", {"w": w})


def _in_function(w):
    nodes = [node("Constant", "", "w", value=tensor("", w)), node("MatMul", "a w")]
    return _calling([function("F", "a", nodes)])


def _returned_by_function(w):
    source = function("F", "", [node("Constant", "", "y", value=tensor("", w))])
    return model([node("F", "", "w", domain="local"), node("MatMul", "x w")], functions=[source])


def _reading_attribute(**more):
    constant = referring(node("Constant", "", "w"), "value", AttributeProto.TENSOR, "matrix")
    return [function("F", "a", [constant, node("MatMul", "a w")], **more)]


def _function_attribute(w):
    return _calling(_reading_attribute(attributes=["matrix"]), matrix=tensor("", w))


def _function_default(w):
    default = helper.make_attribute("matrix", tensor("", w))
    return _calling(_reading_attribute(attribute_protos=[default]))


def sparse_of(w, *, coordinates=False):
    """The array as a sparse tensor that lacks its first element."""
    flat = np.arange(1, w.size)
    indices = np.stack(np.unravel_index(flat, w.shape), axis=1) if coordinates else flat
    return helper.make_sparse_tensor(tensor("w", w.ravel()[1:]), tensor("", indices), w.shape)


def _sparse_initializer(w):
    return model([node("MatMul", "x w")], sparse_initializer=[sparse_of(w)])


def _sparse_constant(w):
    constant = node("Constant", "", "w", sparse_value=sparse_of(w, coordinates=True))
    return model([constant, node("MatMul", "x w")])


#: Each makes a model that computes x @ w from a float32[8,4]. The sparse ones drop w[0, 0].
PLACES = {
    "initializer": matmul,
    "typed field": lambda w: matmul(typed("w", w)),
    "constant": _constant,
    "overridable": _overridable,
    "behind other nodes": _behind_other_nodes,
    "shared": _shared,
    "in a branch": lambda w: _branching(graph([node("MatMul", "x w", "t")], {"w": w}), {}),
    "outside its branch": lambda w: _branching(graph([node("MatMul", "x w", "t")]), {"w": w}),
    "in a loop": _in_loop,
    "in a function": _in_function,
    "passed into functions": _passed_into_nested_functions,
    "returned by a function": _returned_by_function,
    "function attribute": _function_attribute,
    "function default": _function_default,
    "sparse initializer": _sparse_initializer,
    "sparse constant": _sparse_constant,
}


def matrix_in(proto):
    """The w of a model that computes x @ w, as onnxruntime sees it."""
    rows = np.eye(8, dtype=np.float32).reshape(4, 2, 8)
    return np.concatenate([run(proto, x=pair) for pair in rows])


def save_external(proto, path):
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    location = f"{path.name}.data"
    onnx.save(copy, path, save_as_external_data=True, location=location, size_threshold=0)
    return path
