"""Deep layer aggregation: each stage is a tree of bottlenecks, whose roots merge their results."""

from collections.abc import Sequence

from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, sizes_of
from onnxforge.architectures.timm.layers import (
    ENDING_BRANCH,
    act,
    activated,
    classifier,
    conv_norm,
    conv_norm_act,
    convolved,
    joined,
    max_pool,
    normed,
)
from onnxforge.graph import Value

_LEVELS = 6
_PLAIN_LEVELS = 2
# Each step of height doubles the blocks of a tree.
_TALLEST_TREE = 8


def _bottleneck(net: Net, x: Value, shortcut: Value, stride: int = 1) -> Value:
    size, groups = width(shortcut, 1), net.config.size("cardinality")
    inner = size * net.config.size("base_width") // 64 * groups // 2
    x = activated(net["bn1"], convolved(net["conv1"], x, inner))
    x = activated(net["bn2"], convolved(net["conv2"], x, inner, 3, stride, groups=groups))
    x = normed(net["bn3"], convolved(net["conv3"], x, size), ENDING_BRANCH)
    return act(net, net.g.Add(x, shortcut))


def _tree(
    net: Net, x: Value, shrunk: Value, size: int, height: int, earlier: Sequence[Value] = ()
) -> Value:
    """`shrunk` is `x` itself, or `x` pooled if the tree strides. The last root merges `earlier`."""
    if height > 1:
        first = _tree(net["tree1"], x, shrunk, size, height - 1)
        return _tree(net["tree2"], first, first, size, height - 1, [*earlier, first])
    shortcut = shrunk
    if width(x, 1) != size:
        shortcut = normed(net["project.1"], convolved(net["project.0"], shrunk, size))
    first = _bottleneck(net["tree1"], x, shortcut, stride=1 if shrunk is x else 2)
    second = _bottleneck(net["tree2"], first, first)
    children = joined(net, [second, first, *earlier])
    if not net.config.flag("shortcut_root"):
        return conv_norm_act(net["root"], children, size)
    return act(
        net, net.g.Add(conv_norm(net["root"], children, size, variance=ENDING_BRANCH), second)
    )


def _body(net: Net, image: Value) -> Value:
    config = net.config
    sizes, heights = (sizes_of(config, name, _LEVELS) for name in ("channels", "levels"))
    if max(heights[_PLAIN_LEVELS:]) > _TALLEST_TREE:
        config.refuse("levels", f"a tree may have at most {_TALLEST_TREE}")
    x = activated(net["base_layer.1"], convolved(net["base_layer.0"], image, sizes[0], 7))
    for index, (size, height) in enumerate(zip(sizes, heights, strict=True)):
        level = net[f"level{index}"]
        if index < _PLAIN_LEVELS:
            for layer in range(height):
                x = convolved(level[3 * layer], x, size, 3, stride=2 if index and not layer else 1)
                x = activated(level[3 * layer + 1], x)
        else:
            shrunk = max_pool(net, x, kernel=2, padded=False)
            x = _tree(level, x, shrunk, size, height, [shrunk] if index > _PLAIN_LEVELS else [])
    return x


NETS = [
    TimmNet(
        "dla102",
        "Deep layer aggregation: trees of bottlenecks, merged at their roots.",
        _body,
        classifier("fc", by_conv=True),
        tiny={"levels": [1, 1, 1, 2, 2, 1], "channels": [4, 8, 16, 16, 32, 32]},
        arguments={
            "base_width": 64,
            "cardinality": 1,
            "channels": [16, 32, 128, 256, 512, 1024],
            "levels": [1, 1, 1, 3, 4, 1],
            "shortcut_root": True,
        },
    )
]
