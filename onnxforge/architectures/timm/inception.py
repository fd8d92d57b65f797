"""The Inception nets: modules whose branches run side by side, and are then concatenated."""

from collections.abc import Sequence
from functools import partial

from onnxforge.architectures.blocks.layers import Block
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet
from onnxforge.architectures.timm.layers import (
    KernelSize,
    average_pool,
    classifier,
    conv_norm_act,
    convolved,
    joined,
    max_pool,
    narrowed,
)
from onnxforge.graph import Value

_ROW_3, _COLUMN_3, _ROW_7, _COLUMN_7 = (1, 3), (3, 1), (1, 7), (7, 1)


def _conv(size: int, kernel: KernelSize = 1, stride: int = 1, padded: bool = True) -> Block:
    return lambda net, x: conv_norm_act(net, x, narrowed(net, size), kernel, stride, padded=padded)


def _unpadded(size: int, stride: int = 1) -> Block:
    return _conv(size, 3, stride, padded=False)


def _halving(size: int) -> Block:
    return _unpadded(size, stride=2)


_max_pool = partial(max_pool, padded=False)
_pool_with_zeros = partial(average_pool, counts_padding=True)


def _chain(*steps: Block, **named: Block) -> Block:
    """One step after another: first those that name their own modules, then each under its name."""

    def run(net: Net, x: Value) -> Value:
        for name, step in (*(("", step) for step in steps), *named.items()):
            x = step(net[name], x)
        return x

    return run


def _numbered(prefix: str, steps: Sequence[Block], start: int) -> Block:
    return _chain(**{f"{prefix}{number}": step for number, step in enumerate(steps, start)})


def _sequence(*steps: Block) -> Block:
    """A chain whose steps are under their index."""
    return _numbered("", steps, start=0)


def _suffixed(name: str, *steps: Block) -> Block:
    """A chain whose steps are under `name_1`, `name_2` and so on."""
    return _numbered(f"{name}_", steps, start=1)


def _beside(*branches: Block, **named: Block) -> Block:
    """Branches side by side, named as in `_chain`."""
    every = [*(("", branch) for branch in branches), *named.items()]
    return lambda net, x: joined(net, [branch(net[name], x) for name, branch in every])


def _branches(*branches: Block | Sequence[Block]) -> Block:
    """Steps or sequences side by side, under `branch0`, `branch1` and so on."""
    blocks = [branch if callable(branch) else _sequence(*branch) for branch in branches]
    return _beside(**{f"branch{index}": block for index, block in enumerate(blocks)})


def _fork(name: str, size: int) -> Block:
    """A row and a column of three, side by side."""
    return _beside(**{f"{name}a": _conv(size, _ROW_3), f"{name}b": _conv(size, _COLUMN_3)})


def _residual(scale: float, branches: Block, rectified: bool = True) -> Block:
    def run(net: Net, x: Value) -> Value:
        update = convolved(net["conv2d"], branches(net, x), width(x, 1), bias=True)
        x = net.g.Add(net.g.Mul(update, scale), x)
        return net.g.Relu(x) if rectified else x

    return run


# The modules are named after the side of their map in an image of the published size.
def _v3_35(pooled: int) -> Block:
    return _beside(
        _chain(branch1x1=_conv(64)),
        _suffixed("branch5x5", _conv(48), _conv(64, 5)),
        _suffixed("branch3x3dbl", _conv(64), _conv(96, 3), _conv(96, 3)),
        _chain(_pool_with_zeros, branch_pool=_conv(pooled)),
    )


def _v3_17(inner: int) -> Block:
    row, column = _conv(inner, _ROW_7), _conv(inner, _COLUMN_7)
    return _beside(
        _chain(branch1x1=_conv(192)),
        _suffixed("branch7x7", _conv(inner), row, _conv(192, _COLUMN_7)),
        _suffixed("branch7x7dbl", _conv(inner), column, row, column, _conv(192, _ROW_7)),
        _chain(_pool_with_zeros, branch_pool=_conv(192)),
    )


_V3_8 = _beside(
    _chain(branch1x1=_conv(320)),
    _chain(_suffixed("branch3x3", _conv(384)), _fork("branch3x3_2", 384)),
    _chain(_suffixed("branch3x3dbl", _conv(448), _conv(384, 3)), _fork("branch3x3dbl_3", 384)),
    _chain(_pool_with_zeros, branch_pool=_conv(192)),
)
_V3 = _chain(
    Conv2d_1a_3x3=_halving(32),
    Conv2d_2a_3x3=_unpadded(32),
    Conv2d_2b_3x3=_conv(64, 3),
    Pool1=_max_pool,
    Conv2d_3b_1x1=_conv(80),
    Conv2d_4a_3x3=_unpadded(192),
    Pool2=_max_pool,
    Mixed_5b=_v3_35(32),
    Mixed_5c=_v3_35(64),
    Mixed_5d=_v3_35(64),
    Mixed_6a=_beside(
        _chain(branch3x3=_halving(384)),
        _suffixed("branch3x3dbl", _conv(64), _conv(96, 3), _halving(96)),
        _max_pool,
    ),
    Mixed_6b=_v3_17(128),
    Mixed_6c=_v3_17(160),
    Mixed_6d=_v3_17(160),
    Mixed_6e=_v3_17(192),
    Mixed_7a=_beside(
        _suffixed("branch3x3", _conv(192), _halving(320)),
        _suffixed(
            "branch7x7x3", _conv(192), _conv(192, _ROW_7), _conv(192, _COLUMN_7), _halving(192)
        ),
        _max_pool,
    ),
    Mixed_7b=_V3_8,
    Mixed_7c=_V3_8,
)

_V4_35 = _branches(
    _conv(96),
    [_conv(64), _conv(96, 3)],
    [_conv(64), _conv(96, 3), _conv(96, 3)],
    [average_pool, _conv(96)],
)
_V4_17 = _branches(
    _conv(384),
    [_conv(192), _conv(224, _ROW_7), _conv(256, _COLUMN_7)],
    [
        _conv(192),
        _conv(192, _COLUMN_7),
        _conv(224, _ROW_7),
        _conv(224, _COLUMN_7),
        _conv(256, _ROW_7),
    ],
    [average_pool, _conv(128)],
)
_V4_8 = _beside(
    _chain(branch0=_conv(256)),
    _chain(_chain(branch1_0=_conv(384)), _fork("branch1_1", 256)),
    _chain(
        _numbered("branch2_", [_conv(384), _conv(448, _COLUMN_3), _conv(512, _ROW_3)], start=0),
        _fork("branch2_3", 256),
    ),
    branch3=_sequence(average_pool, _conv(256)),
)
_V4 = _chain(
    features=_sequence(
        _halving(32),
        _unpadded(32),
        _conv(64, 3),
        _beside(_max_pool, conv=_halving(96)),
        _branches(
            [_conv(64), _unpadded(96)],
            [_conv(64), _conv(64, _ROW_7), _conv(64, _COLUMN_7), _unpadded(96)],
        ),
        _beside(conv=_halving(192), maxpool=_max_pool),
        *[_V4_35] * 4,
        _branches(_halving(384), [_conv(192), _conv(224, 3), _halving(256)], _max_pool),
        *[_V4_17] * 7,
        _branches(
            [_conv(192), _halving(192)],
            [_conv(256), _conv(256, _ROW_7), _conv(320, _COLUMN_7), _halving(320)],
            _max_pool,
        ),
        *[_V4_8] * 3,
    )
)

_RESNET_35 = _branches(
    _conv(32), [_conv(32), _conv(32, 3)], [_conv(32), _conv(48, 3), _conv(64, 3)]
)
_RESNET_17 = _branches(_conv(192), [_conv(128), _conv(160, _ROW_7), _conv(192, _COLUMN_7)])
_RESNET_8 = _branches(_conv(192), [_conv(192), _conv(224, _ROW_3), _conv(256, _COLUMN_3)])
_RESNET_V2 = _chain(
    conv2d_1a=_halving(32),
    conv2d_2a=_unpadded(32),
    conv2d_2b=_conv(64, 3),
    maxpool_3a=_max_pool,
    conv2d_3b=_conv(80),
    conv2d_4a=_unpadded(192),
    maxpool_5a=_max_pool,
    mixed_5b=_branches(
        _conv(96),
        [_conv(48), _conv(64, 5)],
        [_conv(64), _conv(96, 3), _conv(96, 3)],
        [average_pool, _conv(64)],
    ),
    repeat=_sequence(*[_residual(0.17, _RESNET_35)] * 10),
    mixed_6a=_branches(_halving(384), [_conv(256), _conv(256, 3), _halving(384)], _max_pool),
    repeat_1=_sequence(*[_residual(0.1, _RESNET_17)] * 20),
    mixed_7a=_branches(
        [_conv(256), _halving(384)],
        [_conv(256), _halving(288)],
        [_conv(256), _conv(288, 3), _halving(320)],
        _max_pool,
    ),
    repeat_2=_sequence(*[_residual(0.2, _RESNET_8)] * 9),
    block8=_residual(1.0, _RESNET_8, rectified=False),
    conv2d_7b=_conv(1536),
)


def _inception(name: str, summary: str, body: Block, last: str) -> TimmNet:
    return TimmNet(
        name,
        summary,
        body,
        classifier(last),
        tiny={"width_divisor": 16},
        arguments={"act_layer": "relu", "norm_eps": 1e-3, "width_divisor": 1},
        fixed={"aux_logits": False},
        side=299,
        tiny_side=107,
    )


NETS = [
    _inception(
        "inception_v3", "Inception V3: branches with kernels of 1 by 7 and 7 by 1.", _V3, "fc"
    ),
    _inception(
        "inception_v4",
        "Inception V4: more modules, whose poolings leave out the padding.",
        _V4,
        "last_linear",
    ),
    _inception(
        "inception_resnet_v2",
        "Inception-ResNet: branches whose scaled result is added to their input.",
        _RESNET_V2,
        "classif",
    ),
]
