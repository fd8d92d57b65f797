"""Proposers for the operators that make, move and index elements."""

import math

import numpy as np
from onnx import numpy_helper, parser

from onnxforge.tensors.dtypes import dtype_of
from tests.reference.sweep.draw import WORDS, proposes


@proposes("Constant ConstantOfShape")
def constant(d):
    value = d.tensor(0, d.shape() if d.name == "Constant" else [1], dtype=dtype_of("float32"))
    if d.name == "ConstantOfShape":
        d.vary("value", numpy_helper.from_array(value.astype(d.pick("f", "i", "?"))))
        return [np.array(d.shape(), np.int64)]
    forms = {"value": numpy_helper.from_array(value), "value_int": 3, "value_floats": [0.5, 2.0]}
    forms |= {"value_strings": ["a", ""], "value_string": "a", "value_ints": [1, 2]}
    name = d.pick(*filter(d.has, forms))
    d.set(name, forms[name])
    return []


@proposes("EyeLike Trilu")
def diagonal(d):
    d.vary("k", -5, -1, 2)
    d.vary("dtype", 1, 7)
    d.vary("upper", 0)
    if d.name == "EyeLike":
        return [d.tensor(0, d.shape(2, 2))]
    return [d.tensor(0, d.shape(2)), d.maybe(d.tensor(1, []))]


@proposes("Range")
def arange(d):
    return [d.tensor(0, []), d.tensor(1, [], -9, 9), np.array(d.pick(1, 3, -2), d.dtype().numpy)]


@proposes("Shape Flatten Transpose")
def by_rank(d):
    shape = d.shape(1)
    d.vary("start", d.int(-6, 6))
    d.vary("end", d.int(-6, 6))
    d.vary("axis", d.axis(len(shape)), len(shape))
    d.vary("perm", d.random.sample(range(len(shape)), len(shape)))
    return [d.tensor(0, shape)]


@proposes("Reshape")
def reshape(d):
    shape = d.shape(1)
    if d.vary("allowzero", 1) or 0 in shape:
        target = shape[::-1] if d.attributes else shape
    else:
        target = d.pick([-1], [0, -1], [1, *shape[:0:-1], -1])
    return [d.tensor(0, shape), *d.operand("shape", target)]


@proposes("Squeeze Unsqueeze")
def squeeze(d):
    shape = d.shape(1)
    axes = d.axes(len(shape))
    chosen = {axis % len(shape) for axis in axes}
    if d.name == "Squeeze":
        shape, axes = [1 if a in chosen else size for a, size in enumerate(shape)], d.maybe(axes)
    else:
        shape = [size for axis, size in enumerate(shape) if axis not in chosen]
    return [d.tensor(0, shape), *d.operand("axes", axes)]


@proposes("Expand Tile")
def expand(d):
    shape = d.shape()
    if d.name == "Expand":
        return [d.tensor(0, d.broadcast(shape)), np.array(d.broadcast(shape), np.int64)]
    if d.opset == 1:
        return [d.tensor(0, [*shape, 2]), d.tensor(1, [], 1, 2), d.tensor(2, [], 0, 0)]
    return [d.tensor(0, shape), d.tensor(1, [len(shape)], 0, 3)]


def _parts(d, shape, axis):
    parts = []
    for _ in range(d.int(1, 3)):
        shape[axis] = d.int(0, 3)
        parts.append(d.tensor(0, shape, dtype=d.dtypes.get("part")))
    return parts


@proposes("Concat")
def concat(d):
    shape = d.shape(1)
    return _parts(d, shape, d.set("axis", d.axis(len(shape))))


@proposes("Split SplitToSequence")
def split(d):
    shape, sizes = d.shape(1), d.ints(d.int(1, 3), 1, 3)
    axis = d.vary("axis", d.axis(len(shape))) or 0
    shape[axis] = sum(sizes)
    if d.name == "SplitToSequence":
        d.vary("keepdims", 0)
        return [d.tensor(0, shape), *d.operand("split", d.pick(None, 2, sizes))]
    d.outputs = len(sizes)
    if d.int(0, 1):
        return [d.tensor(0, shape), *d.operand("split", sizes)]
    shape[axis] = 3 * d.outputs - (d.int(0, 1) if d.set("num_outputs", d.outputs) else 0)
    return [d.tensor(0, shape)]


@proposes("Slice")
def slice_(d):
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape)))
    count = len(axes or shape)
    starts, ends = ([d.pick(*d.ints(6, -6, 6), 999, -999) for _ in range(count)] for _ in "se")
    operands = [*d.operand("starts", starts), *d.operand("ends", ends), *d.operand("axes", axes)]
    steps = np.array([d.pick(1, 2, -1, -2) for _ in range(count)])
    return [d.tensor(0, shape), *operands, d.maybe(steps) if operands else None]


@proposes("Pad")
def pad(d):
    shape = d.ints(d.int(1, 3), 3, 5)
    mode = d.vary("mode", "reflect", "edge", "wrap" if d.opset >= 19 else "edge")
    axes = d.maybe(d.axes(len(shape))) if d.opset >= 18 else None
    pads = d.ints(2 * len(axes or shape), d.pick(0, -1), 2 if mode == "reflect" else 4)
    d.vary("value", 1.5)
    given = d.operand("paddings" if d.opset == 1 else "pads", pads)
    rest = [d.maybe(d.tensor(0, [])), *d.operand("axes", axes)] if given else []
    return [d.tensor(0, shape), *given, *rest]


@proposes("CenterCropPad")
def center(d):
    shape = d.shape(1, 3, empty=False)
    axes = d.vary("axes", d.axes(len(shape)))
    return [d.tensor(0, shape), np.array(d.ints(len(axes or shape), 1, 7))]


@proposes("DepthToSpace SpaceToDepth")
def blocks(d):
    block = d.vary("blocksize", 1, 2, 3)
    d.vary("mode", "CRD")
    return [d.tensor(0, [d.int(1, 2), 2 * block * block, block, 2 * block])]


def _indices(d, shape, size):
    return d.tensor(1, shape, -size if d.opset >= 11 else 0, size - 1)


@proposes("Gather")
def gather(d):
    shape = d.shape(1, 3, empty=False)
    size = shape[d.vary("axis", d.axis(len(shape)))]
    return [d.tensor(0, shape), _indices(d, d.shape(0, 2), size)]


def _reduction(d):
    names = ["add", "mul", "max", "min", "mean"][: 2 if d.opset < 18 else 4 if d.opset < 29 else 5]
    return d.vary("reduction", *names) if d.dtype().kind not in ("string", "bool") else None


@proposes("GatherElements Scatter ScatterElements")
def elements(d):
    shape = d.shape(1, 3, empty=False)
    axis, taken = d.vary("axis", d.axis(len(shape))), [d.int(1, size) for size in shape]
    if d.name != "GatherElements" and _reduction(d) in (None, "none"):
        taken[axis] = 1  # The order of repeated updates is undefined.
    inputs = [d.tensor(0, shape), _indices(d, taken, shape[axis])]
    return inputs if d.name == "GatherElements" else [*inputs, d.tensor(0, taken)]


@proposes("GatherND ScatterND")
def tuples(d):
    shape = d.shape(1, 4, empty=False)
    batch = d.vary("batch_dims", d.int(0, len(shape) - 1)) or 0
    depth, leading = d.int(1, len(shape) - batch), shape[:batch] + d.shape(0, 2)
    if d.name == "ScatterND" and _reduction(d) in (None, "none"):
        leading = [1] * len(leading)
    indices = np.stack([_indices(d, leading, size) for size in shape[batch : batch + depth]], -1)
    updates = d.tensor(0, leading + shape[depth:]) if d.name == "ScatterND" else None
    return [d.tensor(0, shape), indices, updates]


@proposes("TensorScatter")
def cache(d):
    shape = d.ints(4, 3, 4)
    axis, update = d.vary("axis", 1, -1), list(shape)
    update[axis] = 2
    last = 6 if d.vary("mode", "circular") == "circular" else 1
    return [d.tensor(0, shape), d.tensor(0, update), d.maybe(d.tensor(2, shape[:1], 0, last))]


@proposes("Compress Unique")
def select(d):
    shape = d.shape(1, 3, empty=False)
    axis = d.vary("axis", d.axis(len(shape)))
    d.vary("sorted", 0)
    length = d.int(1, math.prod(shape) if axis is None else shape[axis])
    return [d.tensor(0, shape, -1, 1), d.tensor(1, [length]) if d.name == "Compress" else None]


@proposes("OneHot")
def one_hot(d):
    shape, whole = d.shape(1, 3), dtype_of("int64")
    d.vary("axis", d.axis(len(shape) + 1))
    indices = d.tensor(0, shape, -5 if d.opset >= 11 else 0, 5, whole)
    return [indices, d.tensor(1, d.pick([], [1]), 1, 4, whole), d.tensor(2, [2])]


@proposes("ReverseSequence")
def reverse(d):
    shape, batch = d.shape(2, 3, empty=False), d.int(0, 1)
    d.set("batch_axis", batch)
    d.set("time_axis", 1 - batch)
    return [d.tensor(0, shape), d.tensor(1, [shape[batch]], 0, shape[1 - batch])]


@proposes("SequenceAt SequenceErase SequenceInsert SequenceLength ConcatFromSequence")
def sequence(d):
    shape, dtype = d.shape(1, 3, empty=False), dtype_of(d.pick("float32", "int64"))
    items = [d.tensor(0, shape, dtype=dtype) for _ in range(d.int(1, 3))]
    d.set("axis", d.axis(len(shape) + (d.vary("new_axis", 1) or 0)))
    position = np.array(d.int(-len(items), len(items) - (d.name != "SequenceInsert")))
    rest = {
        "SequenceAt": [position],
        "SequenceErase": [d.maybe(position)],
        "SequenceInsert": [items[0] + 1, d.maybe(position)],
    }
    return [items, *rest.get(d.name, [])]


@proposes("SequenceConstruct SequenceEmpty")
def new_sequence(d):
    d.vary("dtype", 7)
    return [d.tensor(0, d.shape()) for _ in range(d.int(1, 3) if d.operator.inputs else 0)]


@proposes("Optional OptionalHasElement OptionalGetElement")
def optional(d):
    return [d.tensor(0, d.shape(), dtype=dtype_of("float32"))]


@proposes("If")
def branch(d):
    for name, value in (("then_branch", 1), ("else_branch", 2)):
        text = f"g () => (float r) {{ r = Constant <value = float {{{value}}}> () }}"
        d.set(name, parser.parse_graph(text))
    return [d.tensor(0, d.pick([], [1]))]


@proposes("Loop")
def loop(d):
    body = """g (int64 i, bool c, float s) => (bool more, float t, float u) {
        t = Add(s, s)  u = Neg(s)  top = Constant <value = float {9}> ()  more = Less(t, top) }"""
    d.set("body", parser.parse_graph(body))
    d.outputs = 2
    limit, condition = np.array(d.int(0, 6)), np.array(d.pick(True, True, False))
    return [*d.pick((limit, None), (None, condition), (limit, condition)), np.array(1.5, "f")]


@proposes("Scan")
def scan(d):
    body = """g (float[2] s, float[2] a, float[2] b) => (float[2] t, float[2] u) {
        u = Mul(s, a)  t = Add(u, b) }"""
    d.set("body", parser.parse_graph(body))
    d.set("num_scan_inputs", 2)
    d.outputs, real = 2, dtype_of("float32")
    d.vary("directions", d.ints(2, 0, 1))
    if d.opset == 8:
        return [None, *(d.tensor(0, s, dtype=real) for s in ([3, 2], [3, 4, 2], [3, 4, 2]))]
    d.vary("scan_input_directions", d.ints(2, 0, 1))
    d.vary("scan_output_directions", [1])
    d.vary("scan_output_axes", [d.axis(2)])
    axes = d.vary("scan_input_axes", [d.axis(2), d.axis(2)]) or [0, 0]
    shapes = [[2], *([2, 3] if axis % 2 else [3, 2] for axis in axes)]
    return [d.tensor(0, shape, dtype=real) for shape in shapes]


@proposes("SequenceMap")
def sequence_map(d):
    body = "g (float[N] a, float[N] b) => (float[N] c) { c = Sub(a, b) }"
    d.set("body", parser.parse_graph(body))
    first, second = ([d.tensor(0, [3], dtype=dtype_of("float32")) for _ in "ab"] for _ in "ab")
    return [first, d.pick(second, second[0])]


@proposes("StringConcat StringSplit StringNormalizer RegexFullMatch")
def text(d):
    d.vary("delimiter", ",", " ", "")
    d.vary("maxsplit", 1, 2)
    d.vary("case_change_action", "LOWER", "UPPER")
    d.vary("is_case_sensitive", 1)
    d.vary("stopwords", ["a"], WORDS[1:])
    d.set("locale", "C.UTF-8")
    d.set("pattern", d.pick("a|b", r"\w*", ".*[Dd]og.", "(?i)a"))
    shape = d.pick([4], [1, 3]) if d.name == "StringNormalizer" else d.shape(0, 2)
    return [d.tensor(0, shape), d.tensor(0, d.broadcast(shape)) if "Concat" in d.name else None]


@proposes("TfIdfVectorizer")
def grams(d):
    d.vary("min_gram_length", 1, 2)
    d.vary("max_gram_length", 2)
    d.vary("max_skip_count", 0, 2)
    d.vary("mode", "TF", "IDF", "TFIDF")
    d.vary("ngram_counts", [0, 2])
    d.vary("ngram_indexes", [0, 1, 2, 3], [3, 0, 2, 1])
    d.vary("weights", [0.5, 1.0, 2.0, 3.0])
    d.set("pool_int64s", [0, 1, 0, 1, 2, 2])
    return [d.tensor(0, d.pick([7], [2, 6], [1]), 0, 2, dtype_of("int64"))]
