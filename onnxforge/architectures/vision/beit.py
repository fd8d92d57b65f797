"""BEiT: ViT with a scale on each update, and an attention bias by the offset of two patches."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from onnxforge.architectures.architecture import Architecture, Task, tiny_with
from onnxforge.architectures.blocks.attention import linear_but_keys_unbiased
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.images import (
    Features,
    channels_first,
    grid_of,
    resize,
    to_tokens,
)
from onnxforge.architectures.blocks.layers import layer_scaled, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.config import Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    uncropped,
)
from onnxforge.architectures.vision import vit
from onnxforge.graph import Value

_SCHEMA = Schema(
    "beit",
    defaults={
        **vit.BASE_SIZES,
        "use_absolute_position_embeddings": False,
        "use_relative_position_bias": False,
        "use_shared_relative_position_bias": False,
        "layer_scale_init_value": 0.1,
        "use_mean_pooling": True,
    },
)
# The last rows of a table of biases, by what the class token is in the pair.
_AS_QUERY, _AS_KEY, _AS_BOTH = -3, -2, -1


def _offset_grid(net: Net, grid: Value) -> Value:
    """How many offsets two patches can have, down and across."""
    return net.g.Sub(net.g.Mul(grid, 2), 1)


def _table_rows(net: Net, grid: Value) -> Value:
    """The row in a table of biases for each query and key, [tokens, tokens]."""
    g = net.g
    rows, columns = (g.Range(0, g.Gather(grid, axis), 1) for axis in (0, 1))
    row_length = g.Gather(_offset_grid(net, grid), 1)
    places = g.Reshape(g.Add(g.Unsqueeze(g.Mul(rows, row_length), axes=[1]), columns), [-1])
    # Adding the last place makes the lowest offset zero.
    offsets = g.Add(g.Sub(g.Unsqueeze(places, axes=[1]), places), g.Gather(places, -1))
    patch_keys = g.Pad(offsets, [1, 0, 0, 0], np.int64(_AS_QUERY))
    below = g.Concat([0, 0], g.Shape(places), [0], axis=0)
    class_key = g.Pad(np.array([[_AS_BOTH]], np.int64), below, np.int64(_AS_KEY))
    return g.Concat(class_key, patch_keys, axis=1)


def _relative_bias(net: Net, grid: Value, table_rows: Value) -> Value:
    """The bias of [heads, tokens, tokens], from a table that is interpolated to the grid."""
    g, heads = net.g, net.config.size("num_attention_heads")
    down, across = (2 * side - 1 for side in vit.trained_grid(net.config))
    offsets = down * across
    table = net.weight("relative_position_bias_table", [offsets + 3, heads])
    with net.scope():
        # transformers reads the table with its sides swapped, which shows unless it is square.
        trained = g.Reshape(g.Slice(table, [0], [offsets]), [1, across, down, heads])
        fitted = resize(net, channels_first(net, trained), _offset_grid(net, grid), "linear")
        of_class = g.Slice(table, [offsets], [offsets + 3])
        rows = g.Concat(g.Squeeze(to_tokens(net, fitted), axes=[0]), of_class, axis=0)
        return g.Transpose(g.Gather(rows, table_rows, axis=0), perm=[2, 0, 1])


def _encoder(net: Net, x: Value, grid: Value) -> Value:
    g, config = net.g, net.config
    has_own = config.flag("use_relative_position_bias")
    has_shared = config.flag("use_shared_relative_position_bias")
    if has_own or has_shared:
        bias_of = partial(_relative_bias, grid=grid, table_rows=_table_rows(net, grid))
    shared = [bias_of(net["relative_position_bias"])] if has_shared else []
    for layer in net["layer"].layers():
        own = [bias_of(layer["attention.attention.relative_position_bias"])] if has_own else []
        bias = reduce(g.Add, own + shared) if own or shared else None
        attended = vit.attention_update(layer, x, bias, linear_but_keys_unbiased)
        x = g.Add(x, layer_scaled(layer, "lambda_1", attended))
        x = g.Add(x, layer_scaled(layer, "lambda_2", vit.feed_forward_update(layer, x)))
    return x


def _absolute_positions(net: Net, grid: Value) -> Value:
    trained = vit.trained_grid(net.config)
    if trained[0] != trained[1]:
        net.config.refuse("image_size", "absolute positions need a square of patches")
    return vit.fit_positions(net, vit.position_table(net, 1 + math.prod(trained)), grid)


def _body(net: Net, image: Value) -> Features:
    config, embeddings = net.config, net["embeddings"]
    patches = vit.patch_map(embeddings["patch_embeddings.projection"], image)
    x = vit.after_tokens(embeddings, ("cls_token",), to_tokens(net, patches))
    grid = grid_of(net, patches)
    if config.flag("use_absolute_position_embeddings"):
        x = net.g.Add(x, _absolute_positions(embeddings, grid))
    x = _encoder(net["encoder"], x, grid)
    if not config.flag("use_mean_pooling"):
        x = layer_norm(net["layernorm"], x)
    return vit.any_size_features(config, x, others=1)


def _tasks(base: str) -> dict[str, Task]:
    def head(net: Net, hidden: Value) -> Value:
        if net.config.flag("use_mean_pooling"):
            pooled = layer_norm(net.base(base)["pooler.layernorm"], vit.mean_patch(net, hidden))
        else:
            pooled = first_token(net, hidden)
        return linear(net["classifier"], pooled, net.config.labels)

    return classifier_tasks(ImageModel(base, _body), head)


BEIT = Architecture(
    name="beit",
    summary="BEiT: ViT with scaled updates, and a bias by the offset of two patches in each layer.",
    schema=_SCHEMA,
    tiny=tiny_with(vit.tiny, use_relative_position_bias=True),
    tasks=_tasks("beit"),
    preprocessors=[ImageProcessor("BeitImageProcessor", uncropped)],
    without=("vocab_size",),
)

DATA2VEC_VISION = replace(
    BEIT,
    name="data2vec_vision",
    summary="data2vec for images: BEiT, with one bias by offset for all layers.",
    schema=_SCHEMA.derive("data2vec-vision"),
    tiny=tiny_with(vit.tiny, use_shared_relative_position_bias=True),
    tasks=_tasks("data2vec_vision"),
)

ARCHITECTURES = [BEIT, DATA2VEC_VISION]
