"""LeViT: convolutions that make patches, then attention with batch norms on a shrinking grid."""

import itertools
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import hard_swish
from onnxforge.architectures.blocks.attention import attend
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.images import Features, Window, batch_norm
from onnxforge.architectures.blocks.layers import linear, linear_unbiased
from onnxforge.architectures.blocks.shapes import swap_axes, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net, check_table
from onnxforge.architectures.tasks.image import (
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    is_class,
    uncropped,
)
from onnxforge.architectures.vision import stages
from onnxforge.graph import Value

_STAGES = 3
_LISTS = ("num_attention_heads", "key_dim", "mlp_ratio", "attention_ratio")
# The width of each convolution of the stem is that of the first stage over one of these.
_STEM_DIVISORS = (8, 4, 2, 1)
# transformers fixes these for the layers between stages, whatever `down_ops` says.
_SHRINK_STRIDE, _SHRINK_VALUE_RATIO, _SHRINK_MLP_RATIO = 2, 4, 2

# No norm measures the states, so seeded statistics keep their size as trained ones do.
_ACTIVATED_VARIANCE = 0.4


def _normed_linear(net: Net, x: Value, size: int, variance: float = 1.0) -> Value:
    mapped = swap_axes(net, linear_unbiased(net["linear"], x, size))
    return swap_axes(net, batch_norm(net["batch_norm"], mapped, variance=variance))


def _stem(net: Net, x: Value) -> tuple[Value, int]:
    """The tokens of the patches, and the side of their square."""
    config, size = net.config, net.config.sizes("hidden_sizes")[0]
    if size < _STEM_DIVISORS[0]:
        config.refuse("hidden_sizes", f"the first stage needs {_STEM_DIVISORS[0]} channels or more")
    window = Window(config.size("kernel_size"), config.size("stride"), config.count("padding"))
    side = config.size("image_size")
    for index, divisor in enumerate(_STEM_DIVISORS):
        layer = net[f"embedding_layer_{index + 1}"]
        x = hard_swish(net, x) if index else x
        x = stages.slide(layer["convolution"], x, size // divisor, window, bias=False)
        x = batch_norm(layer["batch_norm"], x, variance=_ACTIVATED_VARIANCE if index else 1.0)
        side = (side + 2 * window.padding - window.kernel) // window.stride + 1
    if side < 1 or side != config.size("image_size") // config.size("patch_size"):
        config.refuse("patch_size", f"the convolutions make {side} patches of image_size")
    return swap_axes(net, net.g.Reshape(x, [0, size, side * side])), side


def _distances(net: Net, side: int, stride: int) -> Value:
    """The column in a table of biases for each query and key. Queries are `stride` apart."""
    check_table(side**2, "patches")
    g, keys = net.g, np.arange(side, dtype=np.int64)
    along = np.abs(np.subtract.outer(keys[::stride], keys))
    pairs = g.Add((along * side)[:, None, :, None], along[None, :, None, :])
    return g.Reshape(pairs, [1, len(along) ** 2, side * side])


def _heads(net: Net, x: Value, heads: int, sizes: list[int]) -> list[Value]:
    """One linear map, in which each head has a part of each of `sizes`."""
    fused = split_heads(net, _normed_linear(net, x, heads * sum(sizes)), heads)
    return list(net.g.Split(fused, sizes, axis=3))


def _mixed(net: Net, query: Value, key: Value, value: Value, distances: Value) -> Value:
    table = net.weight("attention_biases", [width(key, 1), width(key, 2)], fan_in=1)
    bias = net.g.Transpose(net.g.Gather(table, distances, axis=1), perm=[1, 0, 2, 3])
    return hard_swish(net, attend(net, query, key, value, bias))


def _attention(net: Net, x: Value, distances: Value) -> Value:
    config, size = net.config, net.config.size("key_dim")
    sizes = [size, size, size * config.size("attention_ratio")]
    heads = config.size("num_attention_heads")
    query, key, value = _heads(net["queries_keys_values"], x, heads, sizes)
    mixed = _mixed(net, query, key, value, distances)
    return net.g.Add(x, _normed_linear(net["projection"], mixed, width(x), variance=2.0))


def _feed_forward(net: Net, x: Value, ratio: int) -> Value:
    wide = hard_swish(net, _normed_linear(net["linear_up"], x, width(x) * ratio))
    return net.g.Add(x, _normed_linear(net["linear_down"], wide, width(x), variance=2.0))


def _shrunk(net: Net, x: Value, side: int, size: int) -> Value:
    """Attention whose queries are every second row and column, and which gives `size` channels."""
    g, key_size = net.g, net.config.sizes("key_dim")[0]
    heads = width(x) // key_size
    if not heads:
        net.config.refuse("key_dim", f"the first must be at most a stage's {width(x)} channels")
    key, value = _heads(net["keys_values"], x, heads, [key_size, key_size * _SHRINK_VALUE_RATIO])
    kept = np.arange(side * side).reshape(side, side)[::_SHRINK_STRIDE, ::_SHRINK_STRIDE]
    queries = _normed_linear(
        net["queries"], g.Gather(x, kept.ravel().tolist(), axis=1), heads * key_size
    )
    distances = _distances(net, side, _SHRINK_STRIDE)
    mixed = _mixed(net, split_heads(net, queries, heads), key, value, distances)
    return _normed_linear(net["projection"], mixed, size, _ACTIVATED_VARIANCE)


def _stage_configs(config: Config) -> list[Config]:
    for name in ("depths", "hidden_sizes"):
        if len(config.sizes(name)) != _STAGES:
            config.refuse(name, f"it must have a value for each of {_STAGES} stages")
    return stages.stage_configs(config, _STAGES, *_LISTS)


def _body(net: Net, image: Value) -> Features:
    configs = _stage_configs(net.config)
    x, side = _stem(net["patch_embeddings"], image)
    for index, config in enumerate(configs):
        modules = map(net[f"encoder.stages.{index}.layers"].__getitem__, itertools.count())
        distances, ratio = _distances(net, side, stride=1), config.count("mlp_ratio")
        for _ in range(config.size("depths")):
            x = _attention(next(modules)["module"].with_config(config), x, distances)
            x = _feed_forward(next(modules)["module"], x, ratio) if ratio else x
        if index + 1 < _STAGES:
            x = _shrunk(next(modules), x, side, configs[index + 1].size("hidden_size"))
            x = _feed_forward(next(modules)["module"], x, _SHRINK_MLP_RATIO)
            side = -(-side // _SHRINK_STRIDE)
    return Features(x, [side * side, width(x)])


def _head(net: Net, hidden: Value) -> Value:
    """A distilled model has two classifiers, and takes their mean."""
    g, pooled = net.g, net.g.ReduceMean(hidden, axes=[1], keepdims=0)

    def classify(head: Net) -> Value:
        return linear(head["linear"], batch_norm(head["batch_norm"], pooled), net.config.labels)

    logits = classify(net["classifier"])
    if not is_class(net.config, "LevitForImageClassificationWithTeacher"):
        return logits
    return g.Mul(g.Add(logits, classify(net["classifier_distill"])), 0.5)


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    """The grids are 5, 3 and 2 patches wide, so that even the last stage has keys to weigh."""
    return {
        "image_size": 80,
        "hidden_sizes": [max(sizes.hidden_size * part // 4, 8) for part in (2, 3)]
        + [sizes.hidden_size],
        "depths": [sizes.layers] * _STAGES,
        "num_attention_heads": [sizes.heads] * _STAGES,
        "key_dim": [4] * _STAGES,
        # transformers has two classifiers for LeViT, and fails unless the settings name one.
        "architectures": ["LevitForImageClassification"],
    }


LEVIT = Architecture(
    name="levit",
    summary="LeViT: attention with batch norms and hard swish, on a grid that attention shrinks.",
    schema=Schema(
        "levit",
        defaults={
            **stages.IMAGE,
            "kernel_size": 3,
            "stride": 2,
            "padding": 1,
            "patch_size": 16,
            "hidden_sizes": [128, 256, 384],
            "num_attention_heads": [4, 8, 12],
            "depths": [4, 4, 4],
            "key_dim": [16, 16, 16],
            "mlp_ratio": [2, 2, 2],
            "attention_ratio": [2, 2, 2],
        },
    ),
    tiny=_tiny,
    tasks=classifier_tasks(ImageModel("levit", _body), _head),
    preprocessors=[ImageProcessor("LevitImageProcessor", uncropped)],
    without=("vocab_size",),
)

ARCHITECTURES = [LEVIT]
