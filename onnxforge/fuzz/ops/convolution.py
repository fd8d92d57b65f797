"""Proposers for convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxforge.fuzz.draft import DraftValue
from onnxforge.fuzz.ops.matrices import WEIGHTS
from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.fuzz.settings import Refused


class WindowAxis(NamedTuple):
    """How a kernel slides along one axis."""

    size: int
    stride: int
    dilation: int
    padding: int
    """Of both ends together, unless the padding is automatic."""

    @property
    def extent(self) -> int:
        """From the first item that the kernel reads to the last."""
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: int) -> int:
        """Return how many places the kernel takes on an input."""
        return (length + self.padding - self.extent) // self.stride + 1

    def spread(self, positions: int) -> int:
        """Return the shortest input on which the kernel takes so many places."""
        return (positions - 1) * self.stride + self.extent - self.padding


def _window(p: Proposal, lengths: Sequence[int]) -> list[WindowAxis]:
    """Set the attributes of a kernel that fits in an input of these lengths."""
    rank = len(lengths)
    dilations = p.set("dilations", p.pick(None, p.several(rank, 1, 2))) or [1] * rank
    sizes = [
        p.between(1, min(3, (length - 1) // dilation + 1))
        for length, dilation in zip(lengths, dilations, strict=True)
    ]
    p.set("kernel_shape", p.maybe(sizes) if "Conv" in p.name else sizes)
    strides = p.vary("strides", p.several(rank, 1, 2), p.several(rank, 1, 3)) or [1] * rank
    pads = [0] * 2 * rank
    if p.has("auto_pad") and p.chance(0.3):
        p.set("auto_pad", p.pick("SAME_UPPER", "SAME_LOWER", "VALID"))
    else:
        pads = p.vary("pads", [p.between(0, size - 1) for size in sizes * 2]) or pads
    return [
        WindowAxis(sizes[axis], strides[axis], dilations[axis], sum(pads[axis::rank]))
        for axis in range(rank)
    ]


def _image(p: Proposal, low: int = 3, high: int = 5) -> DraftValue:
    spatial = p.several(min(max(p.pick(1, 2, 2, 2, 3), low - 2), high - 2), 3, 6)
    shape = [p.between(1, 2), p.between(1, 4), *spatial]
    return p.first(low, high, fits=lambda value: max(value.shape[2:]) > 1, shape=shape)


def convolution_shapes(p: Proposal) -> tuple[DraftValue, list[int]]:
    """Set the attributes of a convolution. Return its input, and the shape of its weight."""
    x = _image(p)
    sizes = [axis.size for axis in _window(p, x.shape[2:])]
    groups = p.vary("group", p.divisor(x.shape[1]))
    return x, [groups * p.between(1, 3), x.shape[1] // groups, *sizes]


@proposes("Conv")
def _convolution(p: Proposal) -> list[Any]:
    x, weight = convolution_shapes(p)
    return [x, p.tensor(1, weight, WEIGHTS), p.maybe(p.tensor(2, weight[:1]))]


@proposes("ConvTranspose")
def _transposed(p: Proposal) -> list[Any]:
    x = _image(p)
    window = _window(p, [5] * (x.rank - 2))
    groups, maps = p.vary("group", p.divisor(x.shape[1])), p.between(1, 2)
    if any(axis.spread(length) < 1 for axis, length in zip(window, x.shape[2:], strict=True)):
        raise Refused("the padding leaves nothing")
    if p.attributes.get("auto_pad", "").startswith("SAME"):
        # Opset 11 swapped the two sides, and negative padding has no stated meaning.
        if p.opset < 11 or any(axis.extent < axis.stride for axis in window):
            raise Refused("the spec leaves the padding open")
    elif p.opset >= 11 and not {"pads", "auto_pad"} & p.attributes.keys() and p.chance(0.5):
        rows = zip(window, x.shape[2:], strict=True)
        p.set("output_shape", [max(axis.spread(n) - p.between(0, 2), 1) for axis, n in rows])
    else:
        p.vary("output_padding", [p.between(0, axis.stride - 1) for axis in window])
    weight = p.tensor(1, [x.shape[1], maps, *(axis.size for axis in window)], WEIGHTS)
    return [x, weight, p.maybe(p.tensor(2, [maps * groups]))]


@proposes("DeformConv")
def _deformable(p: Proposal) -> list[Any]:
    x = _image(p, 4, 4)
    batch, channels, *lengths = x.shape
    window = _window(p, lengths)
    groups, parts = (p.vary(name, p.divisor(channels)) for name in ("group", "offset_group"))
    sizes = [axis.size for axis in window]
    places = [axis.positions(length) for axis, length in zip(window, lengths, strict=True)]
    taps, maps = parts * math.prod(sizes), groups * p.between(1, 2)
    return [
        x,
        p.tensor(1, [maps, channels // groups, *sizes], WEIGHTS),
        p.tensor(2, [batch, 2 * taps, *places], (-2, 2)),
        p.maybe(p.tensor(3, [maps])),
        p.maybe(p.tensor(4, [batch, taps, *places], (0, 1))),
    ]


@proposes("Col2Im")
def _columns(p: Proposal) -> list[Any]:
    lengths = p.several(p.pick(2, 2, 3), 2, 5)
    window = _window(p, lengths)
    sizes = [axis.size for axis in window]
    places = math.prod(axis.positions(n) for axis, n in zip(window, lengths, strict=True))
    x = p.tensor(0, [p.between(1, 2), p.between(1, 2) * math.prod(sizes), places])
    if x.dtype.kind != "float":
        raise Refused("its sums may overflow")
    return [x, p.integers(lengths), p.integers(sizes)]


@proposes("AveragePool LpPool MaxPool")
def _pool(p: Proposal) -> list[Any]:
    x = _image(p)
    _window(p, x.shape[2:])
    if "auto_pad" not in p.attributes:
        p.vary("ceil_mode", 0, 1, 1)
    p.vary("count_include_pad", 0, 1, 1)
    p.vary("p", 1, 2, 3)
    # The spec does not say which of two equal items has its index given.
    are_distinct = x.estimate.error is None and np.unique(x.data).size == x.data.size
    if len(p.operator.outputs) > 1 and are_distinct and p.chance(0.6):
        p.outputs = 2
        p.vary("storage_order", 0, 1 if x.rank == 4 else 0)
    return [x]


@proposes("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(p: Proposal) -> list[Any]:
    p.vary("p", 1, 2, 3)
    return [p.first(3)]


@proposes("MaxUnpool")
def _unpool(p: Proposal) -> list[Any]:
    x = _image(p, 3, 4)
    window = _window(p, [3] * (x.rank - 2))
    lengths = [axis.spread(length) for axis, length in zip(window, x.shape[2:], strict=True)]
    places = math.prod([*x.shape[:2], *lengths])
    if min(lengths) < 1 or places < x.data.size:
        raise Refused("indices would repeat")
    indices = p.draft.numbers.choice(places, x.shape, replace=False)
    return [x, p.given(indices), p.maybe(p.integers([*x.shape[:2], *lengths]))]
