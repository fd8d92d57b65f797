"""Proposers for arithmetic, reductions, matrices, normalizations and quantization."""

import math

import numpy as np

from onnxforge.tensors.dtypes import DTYPES, dtype_of
from tests.reference.sweep.draw import proposes


@proposes(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor "
    "Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg NonZero Not "
    "Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Swish "
    "Tan Tanh ThresholdedRelu"
)
def unary(d):
    for name in ("alpha", "beta", "gamma", "lambd", "bias"):
        d.vary(name, 0.5, 2.0)
    d.vary("approximate", "tanh", "none")
    d.vary("detect_negative", 0, 1)
    d.vary("detect_positive", 0, 1)
    x = d.tensor(0, d.shape())
    if d.name.startswith("Is") and x.size > 3:
        x.reshape(-1)[:3] = np.inf, -np.inf, np.nan
    return [x]


@proposes(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less "
    "LessOrEqual Mod Mul Or Pow PRelu Sub Xor SwiGLU GeGLU"
)
def binary(d):
    shape = d.shape()
    is_same = d.opset < 7 or d.name.endswith("GLU")
    a, b = d.tensor(0, shape), d.tensor(1, shape if is_same else d.broadcast(shape))
    d.vary("direction", "LEFT", "RIGHT")
    d.set("fmod", 1 if d.dtype().kind == "float" and d.opset < 28 else d.int(0, 1))
    if d.name in ("Div", "Mod") and d.dtype().kind != "float":
        b[b == 0] = 3
    if d.name == "Pow" and d.dtype().kind != "float":
        a = d.tensor(0, shape, 1, 4)
    return [a, b]


@proposes("Max Min Sum Mean Where")
def variadic(d):
    shape, count = d.shape(), 3 if d.name == "Where" else d.int(1, 3)
    return [d.tensor(i, shape if d.opset < 8 else d.broadcast(shape)) for i in range(count)]


@proposes("Clip")
def clip(d):
    d.vary("min", -1.0, 2.0)
    d.vary("max", 2.5)
    bounds = [d.maybe(d.tensor(0, [])) for _ in range(2 if d.opset >= 11 else 0)]
    return [d.tensor(0, d.shape()), *bounds]


@proposes(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def reduction(d):
    shape = d.shape(0, 3)
    d.vary("keepdims", 0, 1)
    d.vary("noop_with_empty_axes", 0, 1)
    axes = d.pick(None, d.axes(len(shape), least=0), d.axes(len(shape)))
    x = d.tensor(0, shape, 1 if d.name == "ReduceLogSum" else -2, 2)
    return [x, *d.operand("axes", (axes or None) if d.has("axes") else axes)]


@proposes("ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization LogCumSumExp TopK")
def along_axis(d):
    shape = d.shape(2, 4, empty="max" in d.name)
    axis = d.vary("axis", d.axis(len(shape)), d.axis(len(shape)))
    for name in ("keepdims", "select_last_index", "largest"):
        d.vary(name, 0, 1)
    d.vary("p", 1, 2)
    if d.name != "TopK":
        return [d.tensor(0, shape)]
    k = d.int(1, shape[axis])
    return [d.tensor(0, shape), *d.operand("k", k if d.has("k") else [k])]


@proposes("CumSum CumProd")
def cumulative(d):
    shape = d.shape(1)
    d.vary("exclusive", 1)
    d.vary("reverse", 1)
    return [d.tensor(0, shape), np.array(d.axis(len(shape)), d.dtype(1).numpy)]


@proposes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    shape = d.shape(2, 4, empty=False)
    d.vary("reduction", "none", "sum")
    target = d.tensor(1, shape[:1] + shape[2:], 0, shape[1] - 1)
    if (ignored := d.vary("ignore_index", -1, 0, 9)) is not None:
        target.reshape(-1)[1::2] = ignored
    return [d.tensor(0, shape), target, d.maybe(d.tensor(2, shape[1:2], 1, 2))]


def _matrices(d):
    batch, (rows, inner, columns) = d.shape(0, 2), d.ints(3, 1, 4)
    a, b = [*batch, rows, inner], [*d.broadcast(batch), inner, columns]
    return d.pick(a, a, [inner]), d.pick(b, b, [inner])


@proposes("MatMul")
def matmul(d):
    return [d.tensor(0, shape) for shape in _matrices(d)]


@proposes("Gemm")
def gemm(d):
    rows, inner, columns = d.ints(3, 1, 4)
    d.vary("alpha", 0.5, 2.0)
    d.vary("beta", 0.0, 2.0)
    a = d.tensor(0, [inner, rows] if d.vary("transA", 1) else [rows, inner])
    b = d.tensor(1, [columns, inner] if d.vary("transB", 1) else [inner, columns])
    c = d.tensor(2, d.broadcast([rows, columns]) if d.opset >= 7 else [rows, columns])
    return [a, b, d.maybe(c) if d.opset >= 11 else c]


@proposes("Einsum")
def einsum(d):
    equations = ["ij,jk", "ij, kj -> ki", "ii->i", "ii", "...ij,...jk->...ik", "ji", "i,j,i->j"]
    equation = d.vary("equation", *equations, "aB,Bc", "i...->...", "bij,bij->b", "Ba")
    sizes = {letter: d.int(1, 3) for letter in sorted(set(equation))}
    terms = equation.partition("->")[0].replace(" ", "").replace("...", ".").split(",")
    return [d.tensor(0, [sizes[letter] for letter in term]) for term in terms]


@proposes("Det")
def determinant(d):
    return [d.tensor(0, d.shape(0, 2) + [d.int(1, 3)] * 2, -1, 1)]


@proposes("Attention")
def attention(d):
    batch, heads, group, queries, keys, past = d.ints(6, 1, 3)
    d.vary("is_causal", 1)
    d.vary("scale", 0.3)
    d.vary("softcap", 2.0)
    d.vary("qk_matmul_output_mode", 1, 2, 3)
    d.vary("left_window_size", 0, 1)
    layouts = [(heads * group, queries, 4), (heads, keys, 4), (heads, keys, 2)]
    shapes = [[batch, *layout] for layout in layouts]
    if d.int(0, 1):
        d.set("q_num_heads", heads * group)
        d.set("kv_num_heads", heads)
        shapes = [[batch, length, count * size] for count, length, size in layouts]
    past, d.outputs = d.pick((0, 1), (past, 3), (past, 4))
    d.dtypes["T2"] = d.dtype()
    leading = d.pick([], [batch, 1], [1, heads * group])
    mask = d.tensor(3, [*leading, queries, past + keys], dtype=d.pick(d.dtype(), dtype_of(bool)))
    inputs = [*(d.tensor(0, shape, -1, 1) for shape in shapes), d.maybe(mask)]
    if past:
        return inputs + [d.tensor(0, [batch, heads, past, size], -1, 1) for size in (4, 2)]
    return [*inputs, None, None, d.maybe(d.tensor(6, [batch], 1, keys)) if d.opset > 23 else None]


@proposes("RotaryEmbedding")
def rotary(d):
    batch, heads, length = d.ints(3, 1, 3)
    d.vary("interleaved", 1)
    half = (d.vary("rotary_embedding_dim", 4) or 8) // 2
    shape = [batch, length, heads * 8] if d.vary("num_heads", heads) else [batch, heads, length, 8]
    positions = d.maybe(d.tensor(3, [batch, length], 0, 4))
    table = [batch, length, half] if positions is None else [5, half]
    return [d.tensor(0, shape), d.tensor(1, table), d.tensor(2, table), positions]


@proposes("BatchNormalization InstanceNormalization GroupNormalization")
def channel_normalization(d):
    shape = [d.int(1, 3), 4, *d.ints(d.int(1, 3), 2, 3)]
    d.vary("epsilon", 0.1)
    d.vary("momentum", 0.6)
    d.outputs = 3 if d.vary("training_mode", 1) else 1
    groups = d.vary("num_groups", 1, 2, 4)
    each = [groups if groups and d.opset < 21 else 4]
    if d.opset == 7 and d.vary("spatial", 0) == 0:
        each = shape[1:]
    count = len(d.operator.inputs)
    return [d.tensor(0, shape), *(d.tensor(0, each, 0.5, 2) for _ in range(1, count))]


@proposes("LayerNormalization RMSNormalization")
def layer_normalization(d):
    shape = d.ints(d.int(1, 4), 2, 4)
    d.vary("epsilon", 0.1)
    tail = shape[d.vary("axis", d.axis(len(shape))) :]
    x, scale = d.tensor(0, shape), d.tensor(0, d.pick(tail, d.broadcast(tail)))
    return [x, scale, d.maybe(d.tensor(0, scale.shape)) if d.outputs > 1 else None]


@proposes("MeanVarianceNormalization LRN")
def image_normalization(d):
    d.vary("axes", d.axes(4))
    d.vary("size", 1, 2, 3, 5)
    for name in ("alpha", "beta", "bias"):
        d.vary(name, 0.5, 2.0)
    shape = d.ints(4, 2, 4)
    return [d.numbers.permutation(math.prod(shape)).reshape(shape).astype(d.dtype().numpy)]


@proposes("Dropout")
def dropout(d):
    d.set("is_test", 1)
    d.vary("ratio", 0.3)
    x, d.outputs = d.tensor(0, d.shape()), 2 if d.opset >= 12 else 1
    ratio, training = d.pick((0.3, False), (0, True))
    return [x, np.array(ratio, "f"), d.maybe(np.array(training))] if d.opset >= 12 else [x]


@proposes("Cast CastLike")
def cast(d):
    target = DTYPES[d.pick(*d.operator.output(0).dtypes)]
    if target.kind == "complex" or "e8m0" in target.name:
        target = dtype_of("float32")
    d.set("to", target.number if d.opset > 1 else target.onnx_name.upper())
    d.vary("saturate", 0)
    is_narrow = target.bits < 8 and target.kind != "float"
    low, high = (0, 1) if is_narrow else d.pick((0, 100), (-7, 7), (-1000, 1000))
    x = d.tensor(0, d.shape(), low, high, dtype_of("int32") if is_narrow else None)
    if x.dtype == object:
        x = d.tensor(0, x.shape, 0, 99, dtype_of("int32")).astype(str).astype(object)
    return [x] if d.name == "Cast" else [x, d.tensor(1, [1], dtype=target)]


@proposes("QuantizeLinear DequantizeLinear")
def quantize(d):
    shape, each = d.shape(1, 3, empty=False), []
    if d.has("axis") and d.int(0, 2):
        axis = d.set("axis", d.axis(len(shape)))
        each = [shape[axis]]
        if block := d.vary("block_size", 2):
            each = list(shape)
            each[axis] = -(-shape[axis] // block)
    d.vary("saturate", 0)
    is_forward = d.name == "QuantizeLinear"
    x = d.tensor(0, shape, -300, 300)
    scale = d.tensor(1, each, 0.5, 2, d.dtype() if is_forward and d.opset >= 19 else None)
    zero = d.tensor(2, each, 0, 0 if d.dtype(2).kind == "float" or d.dtype(2).bits > 16 else 1)
    return [x, scale, d.pick(zero, zero, None)]


@proposes("DynamicQuantizeLinear")
def dynamic_quantize(d):
    low, high = d.pick((-4, 4.1), (1.1, 3.1), (-3.1, -1.1), (0, 0))
    return [np.asarray(d.numbers.uniform(low, high, d.shape(empty=False)), "f")]


@proposes("MatMulInteger QLinearMatMul")
def integer_matmul(d):
    a, b = _matrices(d)
    each = d.pick([], b[-1:]) if len(b) == 2 else []
    if d.name == "MatMulInteger":
        zeros = d.maybe(d.tensor(2, [])), d.maybe(d.tensor(3, each))
        return [d.tensor(0, a, -60, 60), d.tensor(1, b, -60, 60), *zeros]
    return [*quantized(d, 0, a, []), *quantized(d, 3, b, each), *quantized(d, 5, None, [])]


def quantized(d, index, shape, each):
    """A tensor, unless `shape` is None, with its scale and zero point."""
    scale = np.asarray(d.numbers.uniform(0.3, 1, each)).astype(d.dtype(index + 1).numpy)
    values = [] if shape is None else [d.tensor(index, shape, -9, 9)]
    return [*values, scale, d.tensor(index + 2, each)]
