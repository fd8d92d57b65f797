"""DenseNet and dual path nets, in which each layer appends channels to those before."""

from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.architectures.timm.definition import TimmNet, sizes_of
from onnxforge.architectures.timm.layers import (
    activated,
    classifier,
    conv_norm_act,
    convolved,
    halved,
    joined,
    max_pool,
    parted,
)
from onnxforge.graph import Value

_DUAL_STAGES = 4
# The seeded variance of a norm that reads a growing sum, which would otherwise grow faster still.
_UNAMPLIFIED = 1.0


def _dense_layer(net: Net, x: Value) -> Value:
    growth = net.config.size("growth_rate")
    new = convolved(
        net["conv1"], activated(net["norm1"], x, _UNAMPLIFIED), net.config.size("bn_size") * growth
    )
    return joined(net, [x, convolved(net["conv2"], activated(net["norm2"], new), growth, 3)])


def _densenet(root: Net, image: Value) -> Value:
    net = root["features"]
    x = convolved(net["conv0"], image, 2 * net.config.size("growth_rate"), 7, stride=2)
    x = max_pool(net, activated(net["norm0"], x))
    for index, depth in enumerate(net.config.sizes("block_config")):
        if index:
            transition = net[f"transition{index}"]
            x = convolved(transition["conv"], activated(transition["norm"], x), width(x, 1) // 2)
            x = halved(net, x, round_up=False)
        for layer in range(depth):
            x = _dense_layer(net[f"denseblock{index + 1}.denselayer{layer + 1}"], x)
    return activated(net["norm5"], x)


def _preactivated(
    net: Net, x: Value, size: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> Value:
    x = activated(net["bn"], x, _UNAMPLIFIED)
    return convolved(net["conv"], x, size, kernel, stride, groups=groups)


def _dual_path(net: Net, x: Value, stage: int, growth: int, is_first: bool) -> Value:
    """Add to the first channels as a ResNet does, and append `growth` more as a DenseNet does."""
    config = net.config
    summed = (64 if config.flag("small") else 256) * 2**stage
    inner, stride = config.size("k_r") * 2**stage, 2 if is_first and stage else 1
    update = _preactivated(net["c1x1_a"], x, inner)
    update = _preactivated(net["c3x3_b"], update, inner, 3, stride, config.size("groups"))
    added, new = parted(
        net, _preactivated(net["c1x1_c"], update, summed + growth), [summed, growth]
    )
    if is_first:
        x = _preactivated(net[f"c1x1_w_s{stride}"], x, summed + 2 * growth, stride=stride)
    running, appended = parted(net, x, [summed, width(x, 1) - summed])
    return joined(net, [net.g.Add(running, added), appended, new])


def _dual_path_net(root: Net, image: Value) -> Value:
    net, config = root["features"], root.config
    kernel = 3 if config.flag("small") else 7
    x = conv_norm_act(net["conv1_1"], image, config.size("num_init_features"), kernel, stride=2)
    x = max_pool(net, x)
    growths = sizes_of(config, "inc_sec", _DUAL_STAGES)
    for stage, depth in enumerate(sizes_of(config, "k_sec", _DUAL_STAGES)):
        for index in range(depth):
            block = net[f"conv{stage + 2}_{index + 1}"]
            x = _dual_path(block, x, stage, growths[stage], is_first=not index)
    return activated(net["conv5_bn_ac.bn"], x)


NETS = [
    TimmNet(
        "densenet121",
        "DenseNet: each layer reads the channels of all before it.",
        _densenet,
        classifier("classifier"),
        tiny={"growth_rate": 4, "block_config": [2, 3, 2, 2]},
        arguments={
            "act_layer": "relu",
            "block_config": [6, 12, 24, 16],
            "bn_size": 4,
            "growth_rate": 32,
        },
    ),
    TimmNet(
        "dpn107",
        "A dual path net: some channels are summed, and the others are concatenated.",
        _dual_path_net,
        classifier("classifier", by_conv=True),
        tiny={
            "groups": 2,
            "inc_sec": [4, 4, 4, 4],
            "k_r": 4,
            "k_sec": [2, 2, 2, 1],
            "num_init_features": 8,
            "small": True,
        },
        arguments={
            "groups": 50,
            "inc_sec": [20, 64, 64, 128],
            "k_r": 200,
            "k_sec": [4, 8, 20, 3],
            "num_init_features": 128,
            "small": False,
        },
        fixed={"b": False, "norm_eps": 1e-3},
    ),
]
