"""Output shapes that onnx leaves open: those that follow from symbols or partly known operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import zip_longest

from onnxforge.inference import symbols
from onnxforge.inference.call import Call
from onnxforge.inference.facts import Dim, Item, Shape, ValueFacts, better_dim, merge
from onnxforge.inference.reshape import reshaped

# Exporters slice "to the end" with the largest 32-bit or 64-bit integer.
_TO_THE_END = 2**31 - 1


def with_shapes(call: Call, outputs: Sequence[ValueFacts]) -> Sequence[ValueFacts]:
    """The outputs that onnx inferred for a sound node, with what more is known of their shapes."""
    name = call.operator.name
    if name == "Attention":
        return list(map(_shaped, outputs, _attention(call)))
    if name not in _FIRST_OUTPUT:
        return outputs
    first, *others = outputs
    if name == "Slice":
        # onnx 1.21 takes axes that it cannot see for the default ones.
        first = first.without_shape()
    return [merge(first, _shaped(first, _FIRST_OUTPUT[name](call))), *others]


def _shaped(value: ValueFacts, shape: Shape | None) -> ValueFacts:
    if shape is None:
        return ValueFacts.tensor(value.dtype)
    # Claimed sizes can add up to more than a file can state.
    stated = (None if isinstance(dim, int) and not 0 <= dim < 2**63 else dim for dim in shape)
    return ValueFacts.tensor(value.dtype, stated)


def sliced_axes(call: Call) -> list[tuple[int, Dim, Dim, Dim]] | None:
    """The axis, start, end and step of each cut of a Slice, if at least the axes are known."""
    starts, ends = call.items("starts"), call.items("ends")
    axes = call.integers("axes") if call.has("axes") else range(len(starts or ends or ()))
    if not axes:
        return None
    unknown = (None,) * len(axes)
    steps = call.items("steps") if call.has("steps") else (1,) * len(axes)
    return list(zip(axes, starts or unknown, ends or unknown, steps or unknown, strict=False))


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that Slice takes. Going backwards it clamps its start, as Python does not."""
    start, end = (place + size if place < 0 else place for place in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _slice(call: Call) -> Shape | None:
    source, cuts = call.input(0).shape, sliced_axes(call)
    if source is None:
        return None
    if cuts is None:
        return (None,) * len(source)
    shape = list(source)
    for axis, start, end, step in cuts:
        match shape[axis], start, end, step:
            case int(size), int(first), int(last), int(stride):
                shape[axis] = len(slice_range(size, first, last, stride))
            case size, 0, last, 1 if last == size or (
                isinstance(last, int) and last >= _TO_THE_END
            ):
                pass
            case _:
                shape[axis] = None
    return tuple(shape)


def _broadcast_dim(first: Dim, second: Dim) -> Dim:
    if first == 1 or second == 1:
        return second if first == 1 else first
    if isinstance(first, int) or isinstance(second, int) or first == second:
        return better_dim(first, second)
    return None


def _expand(call: Call) -> Shape | None:
    source, target = call.input(0).shape, call.items("shape")
    if source is None or target is None:
        return None
    pairs = zip_longest(reversed(source), reversed(target), fillvalue=1)
    return tuple(_broadcast_dim(*pair) for pair in pairs)[::-1]


def _concat(call: Call) -> Shape | None:
    shapes = [value.shape for _, value in call.operands()]
    known = [shape for shape in shapes if shape is not None]
    if not known:
        return None
    shape = [reduce(better_dim, reversed(sizes)) for sizes in zip(*known, strict=True)]
    axis = call.attributes.get("axis", 1)
    shape[axis] = symbols.total(None if part is None else part[axis] for part in shapes)
    return tuple(shape)


def _tile(call: Call) -> Shape | None:
    source, repeats = call.input(0).shape, call.items("repeats")
    if source is None or repeats is None:
        return None
    return tuple(map(symbols.multiply, source, repeats))


def _pad(call: Call) -> Shape | None:
    source, pads = call.input(0).shape, call.items("pads")
    if source is None:
        return None
    axes = call.integers("axes") if call.has("axes") else range(len(source))
    if pads is None or axes is None:
        return (None,) * len(source)
    shape = list(source)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = symbols.total([before, after, shape[axis]])
    return tuple(shape)


def _flatten(call: Call) -> Shape | None:
    source, axis = call.input(0).shape, call.attributes["axis"]
    if source is None:
        return None, None
    return symbols.product(source[:axis]), symbols.product(source[axis:])


def _range(call: Call) -> Shape | None:
    start, limit, delta = ((call.input(index).contents or (None,))[0] for index in range(3))
    return (limit,) if (start, delta) == (0, 1) and isinstance(limit, str) else None


def _resize(call: Call) -> Shape | None:
    source, sizes = call.input(0).shape, call.items("sizes")
    if source is None or call.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    shape = list(source)
    axes = call.attributes.get("axes") or range(len(source))
    is_cropped = call.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    scales = None if is_cropped else call.items("scales")
    for index, axis in enumerate(axes):
        if sizes:
            shape[axis] = sizes[index]
        else:
            shape[axis] = _scaled(shape[axis], scales[index]) if scales else None
    return tuple(shape)


def _scaled(size: Dim, scale: Item) -> Dim:
    """A symbolic size times a whole number. onnx works out the numbers."""
    if isinstance(size, str) and isinstance(scale, float) and scale.is_integer():
        return symbols.multiply(size, int(scale))
    return None


def _attention(call: Call) -> list[Shape | None]:
    """The shapes of all four outputs of Attention. onnx takes a symbolic length for 0 here."""
    query, key, value, _, past_key, past_value = (call.input(index).shape for index in range(6))
    if query is None or key is None or value is None:
        return [None] * 4
    if len(query) == 4:
        batch, q_heads, q_length, _ = query
        _, kv_heads, kv_length, head_size = key
        v_head_size = value[3]
        result: Shape = (batch, q_heads, q_length, v_head_size)
    else:
        q_heads, kv_heads = call.attributes["q_num_heads"], call.attributes["kv_num_heads"]
        batch, q_length, kv_length = query[0], query[1], key[1]
        head_size, v_head_size = (symbols.divide(shape[2], kv_heads) for shape in (key, value))
        result = (batch, q_length, symbols.multiply(q_heads, v_head_size))
    length = kv_length
    if call.has("past_key"):
        past = past_key or past_value
        length = symbols.add(past[2], kv_length) if past else None
    return [
        result,
        (batch, kv_heads, length, head_size),
        (batch, kv_heads, length, v_head_size),
        (batch, q_heads, q_length, length),
    ]


def _like_input(call: Call) -> Shape | None:
    return call.input(0).shape


_FIRST_OUTPUT: Mapping[str, Callable[[Call], Shape | None]] = {
    "Concat": _concat,
    "ConstantOfShape": lambda call: call.items("input"),
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": reshaped,
    "Resize": _resize,
    "Slice": _slice,
    "Tile": _tile,
    # onnx infers nothing for some versions of these, most of them from before opset 6.
    **dict.fromkeys(
        (
            *(
                "Abs",
                "BatchNormalization",
                "Cast",
                "Ceil",
                "Clip",
                "Dropout",
                "Elu",
                "Exp",
                "Floor",
            ),
            *("GroupNormalization", "HardSigmoid", "Imputer", "InstanceNormalization", "LeakyRelu"),
            *("Log", "MeanVarianceNormalization", "Neg", "Normalizer", "PRelu", "Reciprocal"),
            *("Relu", "Scaler", "Selu", "Sigmoid", "Sqrt", "Tanh"),
        ),
        _like_input,
    ),
}
