"""Swin: attention within square windows, which every second layer shifts by half."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, TinySizes, tiny_with
from onnxforge.architectures.blocks.attention import BERT_NAMES, self_attention
from onnxforge.architectures.blocks.images import (
    SIDES,
    Features,
    Window,
    channels_first,
    channels_last,
    grid_of,
    side_after,
    sides,
    tiles_over,
)
from onnxforge.architectures.blocks.layers import linear, linear_unbiased
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, cast, layer_norm
from onnxforge.architectures.blocks.shapes import TO_THE_END, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    TINY_IMAGE_SIZE,
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    masked_image_modeling,
)
from onnxforge.architectures.vision import stages, vit
from onnxforge.errors import UnsupportedError
from onnxforge.graph import Value

DONUT_SCHEMA = Schema(
    "donut-swin",
    defaults={
        **stages.IMAGE,
        "patch_size": 4,
        "embed_dim": 96,
        "depths": [2, 2, 6, 2],
        "num_heads": [3, 6, 12, 24],
        "window_size": 7,
        "mlp_ratio": 4.0,
        "qkv_bias": True,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-5,
    },
    # transformers fails with them: its table has one row more than the image has patches.
    only={"use_absolute_embeddings": (False,)},
)
_ENCODER_STRIDE = 32
SCHEMA = DONUT_SCHEMA.derive("swin", encoder_stride=_ENCODER_STRIDE)

_LISTS = ("depths", "num_heads")
# Added to the score of two places that only the shift has brought into one window.
_APART = -100.0
# The row and the column of each of the four places that merge into one.
_MERGED = ((0, 0), (1, 0), (0, 1), (1, 1))


@dataclass
class _SwinWindows:
    """The windows over one stage's map of [batch, height, width, channels], at run time."""

    net: Net
    grid: Value
    side: int

    @cached_property
    def counts(self) -> Value:
        """How many windows there are, down and across."""
        return tiles_over(self.net, self.grid, self.side)

    @cached_property
    def padded(self) -> Value:
        """The height and the width that they cover."""
        return self.net.g.Mul(self.counts, self.side)

    @cached_property
    def shift(self) -> Value:
        """Half a window, or zero where one window spans the shorter side."""
        g = self.net.g
        has_several = g.Greater(g.Gather(self.counts, 0), 1), g.Greater(g.Gather(self.counts, 1), 1)
        return g.Mul(g.Cast(g.And(*has_several), to=np.int64), self.side // 2)

    @cached_property
    def offsets(self) -> Value:
        """The row in a table of biases for each query and key of a window."""
        steps = np.arange(self.side, dtype=np.int64)
        places = np.add.outer(steps * (2 * self.side - 1), steps).ravel()
        # Adding the last place makes the lowest offset zero.
        return self.net.g.Sub((places + places[-1]).reshape(-1, 1), places)

    def _moved(self, axis: int) -> Value:
        """Each place along a padded side, plus the shift."""
        g = self.net.g
        return g.Add(g.Range(0, g.Gather(self.padded, axis), 1), self.shift)

    def mask(self, x: Value) -> Value:
        """The bias of [windows of all images, 1, places, places] that parts wrapped places."""
        g = self.net.g
        rows, columns = (g.Div(self._moved(axis), g.Gather(self.padded, axis)) for axis in (0, 1))
        regions = g.Add(g.Unsqueeze(g.Mul(rows, 2), axes=[1]), columns)
        batch = g.Concat(g.Gather(g.Shape(x), [0], axis=0), [1, 1, 1], axis=0)
        keys = self._split(g.Expand(g.Unsqueeze(regions, axes=[0, 3]), batch), size=1)
        together = g.Equal(keys, g.Transpose(keys, perm=[0, 2, 1]))
        return g.Unsqueeze(g.Mul(cast(self.net, g.Not(together), self.net.dtype), _APART), axes=[1])

    def _split(self, x: Value, size: int) -> Value:
        g, side = self.net.g, self.side
        down, across = (g.Gather(self.counts, [axis]) for axis in (0, 1))
        tiled = g.Reshape(x, g.Concat([-1], down, [side], across, [side, size], axis=0))
        return g.Reshape(g.Transpose(tiled, perm=[0, 1, 3, 2, 4, 5]), [-1, side * side, size])

    def cut(self, x: Value, is_shifted: bool) -> Value:
        """From the map to [windows of all images, places, channels]. The padding is not masked."""
        g, size = self.net.g, width(x)
        x = _padded(self.net, x, g.Sub(self.padded, self.grid), first_axis=1)
        for axis in (0, 1) if is_shifted else ():
            x = g.Gather(x, g.Mod(self._moved(axis), g.Gather(self.padded, axis)), axis=axis + 1)
        return self._split(x, size)

    def join(self, windows: Value, is_shifted: bool) -> Value:
        """The inverse of `cut`."""
        g, side, size = self.net.g, self.side, width(windows)
        tiled = g.Reshape(windows, g.Concat([-1], self.counts, [side, side, size], axis=0))
        rows = g.Transpose(tiled, perm=[0, 1, 3, 2, 4, 5])
        x = g.Reshape(rows, g.Concat([0], self.padded, [size], axis=0))
        for axis in (0, 1) if is_shifted else ():
            length = g.Gather(self.padded, axis)
            places = g.Add(g.Range(0, length, 1), g.Sub(length, self.shift))
            x = g.Gather(x, g.Mod(places, length), axis=axis + 1)
        return _with_width(self.net, g.Slice(x, [0, 0], self.grid, [1, 2]), size)


def _with_width(net: Net, x: Value, size: int) -> Value:
    """Inference loses the channels of a map whose sides change by amounts known at run time."""
    return net.g.declare(x, shape=["batch_size", None, None, size])


def _padded(net: Net, x: Value, extra: Value, first_axis: int) -> Value:
    """A map with `extra` rows and columns of zeros at the end of its sides."""
    after = [[0]] if first_axis == 1 else []
    return net.g.Pad(x, net.g.Concat([0] * (4 + first_axis), extra, *after, axis=0))


def _layer(net: Net, x: Value, windows: _SwinWindows, mask: Value | None) -> Value:
    """One layer, which shifts its windows if it has a mask."""
    g, own, is_shifted = net.g, net["attention.self"], mask is not None
    shape = [(2 * windows.side - 1) ** 2, net.config.size("num_attention_heads")]
    table = own.weight("relative_position_bias_table", shape)
    bias = g.Unsqueeze(g.Transpose(g.Gather(table, windows.offsets), perm=[2, 0, 1]), axes=[0])
    bias = bias if mask is None else g.Add(bias, mask)
    tokens = windows.cut(layer_norm(net["layernorm_before"], x), is_shifted)
    mixed = self_attention(own, tokens, BERT_NAMES, bias, project=vit.project_qkv)
    x = g.Add(x, windows.join(linear(net["attention.output.dense"], mixed, width(x)), is_shifted))
    return g.Add(x, vit.feed_forward_update(net, x))


def _merged(net: Net, x: Value, grid: Value) -> Value:
    """One place of twice the width for each square of four."""
    g, size = net.g, width(x)
    x = _with_width(net, _padded(net, x, g.Mod(grid, 2), first_axis=1), size)
    corners = (g.Slice(x, list(start), [TO_THE_END] * 2, [1, 2], [2, 2]) for start in _MERGED)
    normed = layer_norm(net["norm"], g.Concat(*corners, axis=3), TORCH_EPSILON)
    return linear_unbiased(net["reduction"], normed, 2 * size)


def _stage_configs(config: Config) -> list[Config]:
    configs = []
    for index, stage in enumerate(stages.per_stage(config, len(config.sizes("depths")), _LISTS)):
        size, heads = config.size("embed_dim") << index, stage.size("num_heads")
        if size % heads:
            config.refuse("num_heads", f"{heads} heads cannot share a stage's {size} channels")
        sized = stage.with_values(
            hidden_size=size, num_attention_heads=heads, num_hidden_layers=stage.size("depths")
        )
        configs.append(sized.with_values(intermediate_size=stages.widened(sized, "mlp_ratio")))
    return configs


def with_hidden_size(config: Config) -> Config:
    """The settings with `hidden_size`, which is the last stage's whatever a file says."""
    return config.with_values(hidden_size=_stage_configs(config)[-1].size("hidden_size"))


def _last_map(net: Net, image: Value) -> Value:
    """What the last stage gives, as [batch, height, width, channels]."""
    g, configs, patch = net.g, _stage_configs(net.config), sides(net.config, "patch_size")
    embeddings, pixels = net["embeddings"].with_config(configs[0]), grid_of(net, image)
    grid = tiles_over(net, pixels, patch)
    whole = _padded(net, image, g.Sub(g.Mul(grid, list(patch)), pixels), first_axis=2)
    patches = channels_last(net, vit.patch_map(embeddings["patch_embeddings.projection"], whole))
    x = layer_norm(embeddings["norm"], patches, TORCH_EPSILON)
    for index, config in enumerate(configs):
        stage = net["encoder.layers"][index].with_config(config)
        windows, layers = (
            _SwinWindows(net, grid, config.size("window_size")),
            stage["blocks"].layers(),
        )
        mask = windows.mask(x) if len(layers) > 1 else None
        for number, layer in enumerate(layers):
            x = _layer(layer, x, windows, mask if number % 2 else None)
        if index < len(configs) - 1:
            x, grid = _merged(stage["downsample"], x, grid), tiles_over(net, grid, 2)
    return x


def _shrinking(config: Config) -> list[Window]:
    """How each side shrinks from the image to the last stage, rounding up."""
    merges = len(config.sizes("depths")) - 1
    return [Window(1, side << merges) for side in sides(config, "patch_size")]


def _as_tokens(net: Net, x: Value) -> Features:
    shrinking = zip(SIDES, _shrinking(net.config), strict=True)
    places = " * ".join(f"( {side_after(side, [window])} )" for side, window in shrinking)
    return Features(net.g.Reshape(x, [0, -1, width(x)]), [places, width(x)])


def _normed_map(net: Net, image: Value) -> Value:
    return layer_norm(net["layernorm"], _last_map(net, image))


def _map_body(net: Net, image: Value) -> Features:
    x, shrinking = channels_first(net, _normed_map(net, image)), _shrinking(net.config)
    lengths = (side_after(side, [window]) for side, window in zip(SIDES, shrinking, strict=True))
    return Features(x, [width(x, 1), *lengths])


def _head(net: Net, hidden: Value) -> Value:
    pooled = net.g.ReduceMean(hidden, axes=[1], keepdims=0)
    return linear(net["classifier"], pooled, net.config.labels)


def tiny(sizes: TinySizes) -> dict[str, Any]:
    """Two stages with windows of 4 by 4. The second is `hidden_size` wide."""
    if sizes.hidden_size % 2:
        raise UnsupportedError(
            f"hidden_size is {sizes.hidden_size}, but must be even: the first stage has half of it"
        )
    return {
        "image_size": TINY_IMAGE_SIZE,
        "patch_size": 2,
        "embed_dim": sizes.hidden_size // 2,
        "depths": [sizes.layers] * stages.TINY_STAGES,
        "num_heads": [sizes.heads if sizes.heads % 2 else sizes.heads // 2, sizes.heads],
        "window_size": 4,
        "mlp_ratio": 2.0,
    }


MODEL = ImageModel("swin", lambda net, image: _as_tokens(net, _normed_map(net, image)))
# Donut's encoder has no last norm.
DONUT_MODEL = ImageModel("donut", lambda net, image: _as_tokens(net, _last_map(net, image)))

SWIN = Architecture(
    name="swin",
    summary="Swin: stages of attention within windows, which every second layer shifts.",
    schema=SCHEMA,
    tiny=tiny_with(tiny, encoder_stride=4),
    tasks={
        **classifier_tasks(MODEL, _head),
        "masked-im": masked_image_modeling(ImageModel("swin", _map_body), _ENCODER_STRIDE),
    },
    preprocessors=[ImageProcessor("ViTImageProcessor")],
    without=("vocab_size",),
)

ARCHITECTURES = [SWIN]
