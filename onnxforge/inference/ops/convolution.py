"""Operators that slide a window: convolutions, pools and Col2Im."""

from collections.abc import Iterator, Mapping
from functools import partial

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import FLAG, NOT_NEGATIVE, POSITIVE, Allowed, OneOf, words
from onnxforge.inference.call import Call
from onnxforge.inference.facts import Shape, ValueFacts
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import (
    SCALAR,
    at_least,
    image,
    rank_at_least,
    scalars,
    short_vector,
)
from onnxforge.inference.problems import ATTRIBUTE_VALUE
from onnxforge.inference.rows import Holds, Let, Row, Shapes

_PER_FILTER = f"{SCALAR} | [filters]"
_GEOMETRY = Let(
    all_strides="strides if has(strides) else ()",
    all_dilations="dilations if has(dilations) else ()",
    all_pads="pads if has(pads) else ()",
)
_WINDOW: Mapping[str, Allowed] = {
    # Some exporters write an empty auto_pad, which runtimes read as NOTSET.
    "auto_pad": OneOf(("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""), {}, {}, any_case=False),
    **dict.fromkeys(("kernel_shape", "strides", "dilations", "group", "offset_group"), POSITIVE),
    **dict.fromkeys(("pads", "output_padding"), NOT_NEGATIVE),
    **dict.fromkeys(("ceil_mode", "storage_order"), FLAG),
}


def _per_axis(names: str = "kernel_shape strides dilations") -> list[Row]:
    """List attributes have one item for each of the `spatial` axes, and pads two."""
    counts = {**dict.fromkeys(names.split(), "len(spatial)"), "pads": "2 * len(spatial)"}
    return [
        Holds(
            f"len({name}) == {count}",
            f"with {{len(spatial)}} spatial axes, {name} must have length {{{count}}}",
            when=f"has({name})",
            rule=ATTRIBUTE_VALUE,
        )
        for name, count in counts.items()
    ]


def _kernel(x: str, w: str) -> list[Row]:
    return [
        *image(x),
        rank_at_least(3, w),
        Holds(f"len({x}) == len({w})", "their ranks must be equal"),
        Let(kernel=f"{w}[2:]"),
        *_per_axis(),
        Holds(
            "auto_pad in ('NOTSET', '') or sum(pads) == 0",
            "the padding is either automatic or explicit",
            when="has(auto_pad)",
            rule=ATTRIBUTE_VALUE,
        ),
        Shapes(when="has(kernel_shape)", **{w: "[_, _, *kernel_shape]"}),
    ]


def _convolution(x: str, w: str) -> list[Row]:
    return [
        *_kernel(x, w),
        Holds(
            f"channels == {w}[1] * group",
            f"{x} has {{channels}} channels, but {w} takes {{{w}[1] * group}}",
        ),
        Let(filters=f"{w}[0]"),
        Holds("filters % group == 0", "{filters} filters do not divide into {group} groups"),
        Shapes(B="[filters]"),
        _GEOMETRY,
        Let(
            when="not has(auto_pad) or auto_pad in ('NOTSET', 'VALID')",
            places="windows(spatial, kernel, all_strides, all_dilations, all_pads)",
        ),
        Holds("least(places) >= 1", "the kernel is larger than the padded input"),
    ]


def _windows_in_padding(call: Call) -> Iterator[int]:
    """Runtimes drop a last window that starts in the padding. onnx does so only from opset 22."""
    if call.operator.since >= 22 or not call.attributes.get("ceil_mode"):
        return
    sizes = (call.input(0).shape or ())[2:]
    ones, rank = (1,) * len(sizes), len(sizes)
    strides, dilations = (call.attributes.get(name) or ones for name in ("strides", "dilations"))
    pads = call.attributes.get("pads") or (0,) * 2 * rank
    for axis, size in enumerate(sizes):
        if isinstance(size, int):
            span = (call.attributes["kernel_shape"][axis] - 1) * dilations[axis] + 1
            room = size + pads[axis] + pads[rank + axis] - span
            last_start = room + -room % strides[axis]
            if last_start >= size + pads[axis]:
                yield axis + 2


def _modest(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx 1.21 finds automatic padding by counting down from the size."""
    if value.shape is None or not call.has("auto_pad"):
        return value
    shape = (None if isinstance(size, int) and size > 1 << 26 else size for size in value.shape)
    return ValueFacts.tensor(value.dtype, shape)


def _shaped_like_first(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx 1.21 crashes if only the first input has a shape."""
    return value if value.shape is not None else ValueFacts.tensor(value.dtype, call.input(0).shape)


def _padded_twice(call: Call) -> str | None:
    if call.attributes["auto_pad"] in ("NOTSET", "") or not any(call.attributes.get("pads") or ()):
        return None
    facts = f"{call.quote('auto_pad')} and {call.quote('pads')}"
    return f"{facts}: the padding is either automatic or explicit"


def _is_sized_by_attributes(call: Call) -> bool:
    """onnx adds output_padding to the size that SAME fixes, and drops axes with output_shape."""
    is_same = call.attributes["auto_pad"].startswith("SAME")
    return is_same or bool(call.attributes.get("output_shape"))


def _transposed_shape(call: Call) -> Shape | None:
    data, kernel = call.input(0).shape, call.input(1).shape
    if data is None or not _is_sized_by_attributes(call):
        return None
    rank = len(data) - 2
    filters = symbols.multiply(kernel[1] if kernel else None, call.attributes["group"])
    if asked := call.attributes.get("output_shape"):
        return (data[0], filters, *asked[-rank:])
    strides = call.attributes.get("strides") or (1,) * rank
    # Where the kernel is narrower than the stride, runtimes give less than the spec's product.
    sizes = (
        None if full is None or not isinstance(size, int) or full < size * stride else size * stride
        for size, stride, full in zip(data[2:], strides, _unpadded_sizes(call), strict=True)
    )
    return (data[0], filters, *sizes)


def _unpadded_sizes(call: Call) -> list[int | None]:
    """The size of a ConvTranspose's output on each spatial axis, before padding is cut off."""
    sizes = (call.input(0).shape or ())[2:]
    if not (rank := len(sizes)):
        return []
    kernel = (call.input(1).shape or (None,) * (rank + 2))[2:]
    strides, dilations = (call.attributes.get(n) or (1,) * rank for n in ("strides", "dilations"))
    extra = call.attributes.get("output_padding") or (0,) * rank
    return [
        stride * (size - 1) + (taps - 1) * dilation + 1 + more
        if isinstance(size, int) and isinstance(taps, int)
        else None
        for size, taps, stride, dilation, more in zip(
            sizes, kernel, strides, dilations, extra, strict=True
        )
    ]


def _out_of_reach(call: Call) -> str | None:
    full = _unpadded_sizes(call)
    asked = (call.attributes.get("output_shape") or ())[-len(full) :]
    strides = call.attributes.get("strides") or (1,) * len(full)
    for size, most, stride in zip(asked, full, strides, strict=False):
        # Less than a stride is the output_padding that the node could have had.
        if most is not None and size >= most + stride:
            facts = f"{call.quote('output_shape')} and {call.describe(0)}"
            return f"{facts}: without any padding, the size is only {most}"
    return None


_windowed = partial(define, attributes=_WINDOW)

_windowed("Conv", *_convolution("X", "W"), adapters={0: _modest}, reads_contents="never")
_windowed(
    "ConvInteger",
    *_convolution("x", "w"),
    Shapes(x_zero_point=SCALAR, w_zero_point=_PER_FILTER),
    adapters={0: _modest},
)
_windowed(
    "QLinearConv",
    *_convolution("x", "w"),
    scalars("x_scale x_zero_point y_scale y_zero_point"),
    Shapes(w_scale=_PER_FILTER, w_zero_point=_PER_FILTER),
    adapters={0: _modest},
)
_windowed(
    "DeformConv",
    *_convolution("X", "W"),
    Holds("channels % offset_group == 0", "the channels do not divide into the offset groups"),
    Let(taps="prod(kernel)", rank="len(kernel)"),
    Shapes(offset="[batch, offset_group * taps * rank, *places]"),
    Shapes(mask="[batch, offset_group * taps, *places]"),
)
_windowed(
    "ConvTranspose",
    *_kernel("X", "W"),
    *_per_axis("output_padding"),
    Holds("channels == W[0]", "X has {channels} channels, but W takes {W[0]}"),
    Holds("W[0] % group == 0", "{W[0]} channels do not divide into {group} groups"),
    Let(filters="W[1] * group"),
    Shapes(B="[filters]"),
    Holds(
        "len(output_shape) in (0, len(spatial), len(X))",
        "output_shape must have a size for each of the {len(spatial)} spatial axes",
        rule=ATTRIBUTE_VALUE,
    ),
    at_least(0, "output_shape"),
    doubts=_out_of_reach,
    shape=_transposed_shape,
    bypasses_onnx=_is_sized_by_attributes,
)
define(
    "CausalConvWithState",
    Shapes(input="[batch, channels, length]", weight="[channels, 1, taps]", bias="[channels]"),
    Let(history="(taps - 1) * (dilation if has(dilation) else 1)"),
    Shapes(past_state="[batch, channels, history]"),
    attributes={"activation": words("none silu swish"), "dilation": POSITIVE},
)
_windowed(
    "AveragePool LpPool MaxPool",
    *image("X"),
    *_per_axis(),
    adapters={0: _modest},
    doubts=_padded_twice,
    contested_axes=_windows_in_padding,
)
define("GlobalAveragePool GlobalLpPool GlobalMaxPool", rank_at_least(2, "X"))
_windowed(
    "MaxUnpool",
    *image("X"),
    *_per_axis(),
    Shapes(I="[*X]", output_shape="[len(X)]"),
    at_least(0, "output_shape"),
    adapters={1: _shaped_like_first, 2: short_vector},
)
_windowed(
    "Col2Im",
    Shapes(input="[batch, stacked, blocks]", image_shape="[rank]", block_shape="[rank]"),
    at_least(1, "block_shape"),
    at_least(0, "image_shape"),
    Let(spatial="items(image_shape)", block="items(block_shape)"),
    *_per_axis("strides dilations"),
    Holds("stacked % prod(block) == 0", "axis 1 must be a multiple of {prod(block)}"),
    _GEOMETRY,
    Let(places="prod(windows(spatial, block, all_strides, all_dilations, all_pads))"),
    Holds("blocks == places", "the image has room for {places} blocks, not {blocks}"),
    adapters={1: short_vector, 2: short_vector},
)
