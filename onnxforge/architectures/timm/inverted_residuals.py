"""The EfficientNet family's block: a depthwise convolution between a widening and a narrowing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnxforge.architectures.blocks.activations import ACTIVATIONS, hard_sigmoid
from onnxforge.architectures.blocks.channels import rounded_channels
from onnxforge.architectures.blocks.images import channels
from onnxforge.architectures.blocks.layers import Block
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.layers import (
    BEFORE_RECTIFIER,
    ENDING_BRANCH,
    Pace,
    act,
    activated,
    classified,
    convolved,
    depthwise,
    joined,
    narrowed,
    normed,
    paces,
    parted,
    pooled,
    squeeze_excite,
)
from onnxforge.graph import Value

_SIGMOID = ACTIVATIONS["sigmoid"]
_GATE_NAMES = ("conv_reduce", "conv_expand")
# A gate lets about half of each value through.
_GATED_VARIANCE = 0.25


@dataclass(frozen=True)
class BlockRun:
    """Blocks in a row, of which only the first strides.

    Attributes:
        size: The channels that each gives.
        kernel: The side of the depthwise convolution, or one for each slice of the channels.
        stride: That of the first block.
        expansion: The inner width over that of the input. Without one, nothing widens.
        count: The number of blocks.
        squeeze: The width of the gate over that of the input. Zero is no gate.
        act: The activation, where it is not the net's.
        slices: In how many slices of the channels the widening and the narrowing work.
        widths: The inner width and that of the gate, where no ratio gives them.
    """

    size: int
    kernel: int | tuple[int, ...] = 3
    stride: int = 1
    expansion: float | None = 6
    count: int = 1
    squeeze: float = 0
    act: Block | None = None
    slices: tuple[int, int] = (1, 1)
    widths: tuple[int, int] | None = None

    def inner_widths(self, inputs: int) -> tuple[int, int]:
        """The width of the depthwise convolution, and that of the gate."""
        inner = inputs if self.expansion is None else rounded_channels(inputs * self.expansion)
        return self.widths or (inner, round(inputs * self.squeeze))


@dataclass(frozen=True)
class MobileLayout:
    """A net at its published widths. Without `last`, no convolution follows the stages."""

    stem: int
    stages: Sequence[Sequence[BlockRun]]
    last: int | None = 1280
    hard_gates: bool = False

    def blocks(self) -> Iterator[tuple[str, BlockRun]]:
        """The name of each block, and a run of that block alone."""
        for stage, runs in enumerate(self.stages):
            singles = [run for run in runs for _ in range(run.count)]
            for index, run in enumerate(singles):
                yield f"blocks.{stage}.{index}", replace(run, stride=1) if index else run


def _shares(size: int, count: int) -> list[int]:
    """Equal parts, of which the first takes what is left over."""
    return [size // count + size % count, *[size // count] * (count - 1)]


def _sliced(net: Net, x: Value, count: int) -> list[tuple[Net, Value]]:
    """Each slice of the channels, with the module that convolves it."""
    if count == 1:
        return [(net, x)]
    slices = parted(net, x, _shares(channels(net, x), count))
    return [(net[index], part) for index, part in enumerate(slices)]


def _pointwise(net: Net, x: Value, size: int, count: int) -> Value:
    pairs = zip(_sliced(net, x, count), _shares(size, count), strict=True)
    return joined(net, [convolved(module, part, share) for (module, part), share in pairs])


def _mixed_depthwise(net: Net, x: Value, kernels: Sequence[int], pace: Pace) -> Value:
    pairs = zip(_sliced(net, x, len(kernels)), kernels, strict=True)
    return joined(
        net, [depthwise(*part, kernel, pace.stride, pace.first_dilation) for part, kernel in pairs]
    )


def _block(net: Net, x: Value, run: BlockRun, inputs: int, pace: Pace, hard_gates: bool) -> Value:
    """One block. `inputs` is the published width of `x`, which decides on the shortcut."""
    function = run.act or act
    inner, squeezed = run.inner_widths(inputs)
    kernels = (run.kernel,) if isinstance(run.kernel, int) else run.kernel
    norms = (net[f"bn{number}"] for number in (1, 2, 3))
    update = x
    if run.expansion is not None:
        wide = _pointwise(net["conv_pw"], x, max(narrowed(net, inner), len(kernels)), run.slices[0])
        update = function(net, normed(next(norms), wide, BEFORE_RECTIFIER))
    update = _mixed_depthwise(net["conv_dw"], update, kernels, pace)
    update = function(net, normed(next(norms), update, BEFORE_RECTIFIER))
    variance = 1.0
    if squeezed:
        gates = (ACTIVATIONS["relu"], hard_sigmoid) if hard_gates else (function, _SIGMOID)
        update = squeeze_excite(net["se"], update, narrowed(net, squeezed), *gates, _GATE_NAMES)
        variance = _GATED_VARIANCE
    narrowing = net["conv_pw" if run.expansion is None else "conv_pwl"]
    update = _pointwise(narrowing, update, narrowed(net, run.size), run.slices[1])
    if pace.stride == 1 and inputs == run.size:
        return net.g.Add(normed(next(norms), update, variance * ENDING_BRANCH), x)
    return normed(next(norms), update, variance)


def mobile_body(layout: MobileLayout, net: Net, image: Value) -> Value:
    """The last map of a net of this layout."""
    x = convolved(net["conv_stem"], image, narrowed(net, layout.stem), 3, stride=2)
    x, inputs = activated(net["bn1"], x), layout.stem
    blocks = dict(layout.blocks())
    strides = [run.stride for run in blocks.values()]
    for (name, run), pace in zip(blocks.items(), paces(net.config, strides, 2), strict=True):
        x, inputs = _block(net[name], x, run, inputs, pace, layout.hard_gates), run.size
    if layout.last is None:
        return x
    return activated(net["bn2"], convolved(net["conv_head"], x, narrowed(net, layout.last)))


def pooling_early(net: Net, x: Value) -> Value:
    """MobileNet V3's head widens once before the pooling, and once after it."""
    last = net["blocks.5.0"]
    x = activated(last["bn1"], convolved(last["conv"], x, narrowed(net, 288)))
    x = convolved(net["conv_head"], pooled(net, x), narrowed(net, 1024), bias=True)
    return classified(net["classifier"], act(net, x))
