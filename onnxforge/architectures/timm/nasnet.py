"""NASNet and PNASNet: cells that read the two cells before, and add five pairs of operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from onnxforge.architectures.blocks.shapes import TO_THE_END, width
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet
from onnxforge.architectures.timm.layers import (
    BEFORE_RECTIFIER,
    average_pool,
    classifier,
    conv_norm,
    convolved,
    depthwise,
    joined,
    max_pool,
    narrowed,
    normed,
)
from onnxforge.graph import Value

# Takes its module, a map, the cell's width and a stride.
_Operation = Callable[[Net, Value, int, int], Value]
# A cell's states are its two inputs, and then the sum of each pair.
_OLDER, _NEWER, _SUM_0, _SUM_1, _SUM_2, _SUM_3, _SUM_4 = range(7)


@dataclass(frozen=True)
class _Cell:
    """Pairs of an operation and the state that it reads, and the states that are concatenated."""

    pairs: Sequence[tuple[_Operation, int, _Operation, int]]
    outputs: Sequence[int]
    stride: int = 1

    def __call__(self, net: Net, older: Value, newer: Value, size: int) -> Value:
        """`older` must already be as large as `newer`, whose channels the cell fits itself."""
        states = [older, _fitted(net["conv_1x1"], newer, size)]

        def apply(name: str, operation: _Operation, state: int) -> Value:
            return operation(net[name], states[state], size, self.stride if state <= _NEWER else 1)

        for index, (left, left_state, right, right_state) in enumerate(self.pairs):
            first = apply(f"comb_iter_{index}_left", left, left_state)
            states.append(net.g.Add(first, apply(f"comb_iter_{index}_right", right, right_state)))
        return joined(net, [states[state] for state in self.outputs])


def _fitted(net: Net, x: Value, size: int, stride: int = 1) -> Value:
    return conv_norm(net, net.g.Relu(x), size, stride=stride)


def _subsampled(net: Net, x: Value, size: int) -> Value:
    """Half of the channels come from the even rows and columns, and half from the odd ones."""
    g = net.g
    x = g.Relu(x)
    odd = g.Slice(g.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1]), [1, 1], [TO_THE_END] * 2, [2, 3], [2, 2])
    halves = [
        convolved(net["path_1.conv"], x, size // 2, stride=2),
        convolved(net["path_2.conv"], odd, size - size // 2),
    ]
    return normed(net["final_path_bn"], joined(net, halves))


def _separables(kernel: int, net: Net, x: Value, size: int, stride: int) -> Value:
    for number, own_stride, variance in ((1, stride, BEFORE_RECTIFIER), (2, 1, 1.0)):
        pair = net[f"separable_{number}"]
        x = depthwise(pair["depthwise_conv2d"], net.g.Relu(x), kernel, own_stride)
        x = normed(net[f"bn_sep_{number}"], convolved(pair["pointwise_conv2d"], x, size), variance)
    return x


_SEPARABLE_3, _SEPARABLE_5, _SEPARABLE_7 = (partial(_separables, kernel) for kernel in (3, 5, 7))


def _largest(net: Net, x: Value, size: int, stride: int) -> Value:
    """Only PNASNet's first cell pools a map of another width, and then fits that."""
    x = max_pool(net, x, stride=stride)
    return x if width(x, 1) == size else conv_norm(net, x, size)


def _mean(net: Net, x: Value, size: int, stride: int) -> Value:
    return average_pool(net, x, stride)


def _kept(net: Net, x: Value, size: int, stride: int) -> Value:
    return x if stride == 1 else _fitted(net, x, size, stride)


_NORMAL = _Cell(
    [
        (_SEPARABLE_5, _NEWER, _SEPARABLE_3, _OLDER),
        (_SEPARABLE_5, _OLDER, _SEPARABLE_3, _OLDER),
        (_mean, _NEWER, _kept, _OLDER),
        (_mean, _OLDER, _mean, _OLDER),
        (_SEPARABLE_3, _NEWER, _kept, _NEWER),
    ],
    outputs=[_OLDER, _SUM_0, _SUM_1, _SUM_2, _SUM_3, _SUM_4],
)
_REDUCING = _Cell(
    [
        (_SEPARABLE_5, _NEWER, _SEPARABLE_7, _OLDER),
        (_largest, _NEWER, _SEPARABLE_7, _OLDER),
        (_mean, _NEWER, _SEPARABLE_5, _OLDER),
        (_kept, _SUM_1, _mean, _SUM_0),
        (_SEPARABLE_3, _SUM_0, _largest, _NEWER),
    ],
    outputs=[_SUM_1, _SUM_2, _SUM_3, _SUM_4],
    stride=2,
)
_PROGRESSIVE = _Cell(
    [
        (_SEPARABLE_5, _OLDER, _largest, _OLDER),
        (_SEPARABLE_7, _NEWER, _largest, _NEWER),
        (_SEPARABLE_5, _NEWER, _SEPARABLE_3, _NEWER),
        (_SEPARABLE_3, _SUM_2, _largest, _NEWER),
        (_SEPARABLE_3, _OLDER, _kept, _NEWER),
    ],
    outputs=[_SUM_0, _SUM_1, _SUM_2, _SUM_3, _SUM_4],
)
_PROGRESSIVE_REDUCING = replace(_PROGRESSIVE, stride=2)

_CELLS_IN_STAGE = 6
# The last cell gives 24 times the width of the first stage, and the first cell has a quarter of it.
_FEATURES_STEP = 24 * 4


def _stem(net: Net, image: Value, size: int) -> Value:
    return normed(net["bn"], convolved(net["conv"], image, size, 3, stride=2, padded=False))


def _nasnet(net: Net, image: Value) -> Value:
    config = net.config
    if config.size("num_features") % _FEATURES_STEP:
        config.refuse("num_features", f"it must be a multiple of {_FEATURES_STEP}")
    size = config.size("num_features") // _FEATURES_STEP
    stem = _stem(net["conv0"], image, config.size("stem_size"))
    older = _REDUCING(net["cell_stem_0"], stem, stem, size)
    size, cell = 2 * size, net["cell_stem_1"]
    newer = _REDUCING(cell, _subsampled(cell, stem, size), older, size)
    for stage in range(3):
        size *= 2
        if stage:
            # The cell after this one reads the same older map as it does.
            cell = net[f"reduction_cell_{stage - 1}"]
            newer = _REDUCING(cell, _fitted(cell["conv_prev_1x1"], older, size), newer, size)
        for index in range(_CELLS_IN_STAGE):
            cell = net[f"cell_{_CELLS_IN_STAGE * stage + index}"]
            if index:
                older = _fitted(cell["conv_prev_1x1"], older, size)
            else:
                older = _subsampled(cell, older, size)
            older, newer = newer, _NORMAL(cell, older, newer, size)
    return net.g.Relu(newer)


def _pnasnet(net: Net, image: Value) -> Value:
    """Each reducing cell doubles the width, as does the first of the others."""
    size = narrowed(net, 54)
    older = _stem(net["conv_0"], image, max(narrowed(net, 96), size + 1))
    newer, has_shrunk = _PROGRESSIVE_REDUCING(net["cell_stem_0"], older, older, size), True
    for name in ("stem_1", *range(12)):
        module, reduces = net[f"cell_{name}"], name in ("stem_1", 4, 8)
        size *= 2 if reduces or name == 0 else 1
        older = (_subsampled if has_shrunk else _fitted)(module["conv_prev_1x1"], older, size)
        cell = _PROGRESSIVE_REDUCING if reduces else _PROGRESSIVE
        older, newer, has_shrunk = newer, cell(module, older, newer, size), reduces
    return net.g.Relu(newer)


NETS = [
    TimmNet(
        "nasnetalarge",
        "NASNet: cells of separable convolutions and poolings, padded as TensorFlow pads.",
        _nasnet,
        classifier("last_linear"),
        tiny={"stem_size": 8, "num_features": 192},
        arguments={"stem_size": 96, "num_features": 4032},
        fixed={"channel_multiplier": 2, "norm_eps": 1e-3, "pad_type": "same"},
        side=331,
    ),
    TimmNet(
        "pnasnet5large",
        "PNASNet: one kind of cell, of separable convolutions and max poolings.",
        _pnasnet,
        classifier("last_linear"),
        tiny={"width_divisor": 24},
        arguments={"width_divisor": 1},
        fixed={"norm_eps": 1e-3, "pad_type": "same"},
        side=331,
    ),
]
