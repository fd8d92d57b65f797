"""GroupViT: CLIP whose tower of images assigns its tokens to fewer and fewer groups."""

import math
from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import (
    BART_NAMES,
    attend,
    project_key_value,
    project_query,
    scores,
)
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.images import batch_norm, to_tokens
from onnxforge.architectures.blocks.layers import feed_forward, linear
from onnxforge.architectures.blocks.norms import cast, layer_norm
from onnxforge.architectures.blocks.shapes import TO_THE_END, swap_axes, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.multimodal import clip
from onnxforge.architectures.net import Net, check_table
from onnxforge.architectures.vision import stages, vit
from onnxforge.graph import Value

TEXT_SCHEMA = clip.TEXT_SCHEMA.derive(
    "groupvit_text_model", hidden_size=256, intermediate_size=1024, num_attention_heads=4
)
VISION_SCHEMA = Schema(
    "groupvit_vision_model",
    defaults={
        **vit.BASE_SIZES,
        "hidden_size": 384,
        "intermediate_size": 1536,
        "num_attention_heads": 6,
        "layer_norm_eps": 1e-5,
        "depths": [6, 3, 3],
        "num_group_tokens": [64, 8, 0],
        "num_output_groups": [64, 8, 8],
        "assign_eps": 1.0,
        "assign_mlp_ratio": [0.5, 4],
    },
)
_LISTS = ("depths", "num_group_tokens", "num_output_groups")


def _mix_tokens(net: Net, x: Value, inner: int, count: int) -> Value:
    """A feed-forward along the tokens, which gives `count` of them."""
    wide = activation(net, linear(net["fc1"], swap_axes(net, x), inner))
    return swap_axes(net, linear(net["fc2"], wide, count))


def _look(net: Net, groups: Value, x: Value) -> Value:
    """A layer in which the groups attend to the tokens."""
    g, own = net.g, net["attn"]
    mixed = attend(
        own, project_query(own["q_proj"], groups), *project_key_value(own, x, BART_NAMES)
    )
    groups = g.Add(groups, linear(own["out_proj"], mixed, width(x)))
    update = feed_forward(net["mlp"], layer_norm(net["norm2"], groups), ("fc1", "fc2"))
    return layer_norm(net["norm_post"], g.Add(groups, update))


def _assign(net: Net, groups: Value, x: Value) -> Value:
    """Each token goes to the one group that scores it highest, which takes the mean of its own."""
    g, size = net.g, width(x)
    query, key = (
        split_heads(net, linear(net[name], source, size), heads=1)
        for name, source in (("q_proj", groups), ("k_proj", x))
    )
    check_table(width(groups, 1), "groups")
    best = g.ArgMax(g.Squeeze(scores(net, query, key), axes=[1]), axis=1, keepdims=1)
    members = cast(net, g.Equal(best, [[index] for index in range(width(groups, 1))]), net.dtype)
    counts = g.Add(g.ReduceSum(members, axes=[2], keepdims=1), net.config.number("assign_eps"))
    means = g.MatMul(g.Div(members, counts), linear(net["v_proj"], x, size))
    return linear(net["proj"], means, size)


def _inner_sizes(config: Config) -> tuple[int, int]:
    """The widths inside the feed-forwards of a grouping: along the tokens, and the usual one."""
    name = "assign_mlp_ratio"
    ratios = config.get(name) if isinstance(config.get(name), list) else [config.get(name)] * 2
    if len(ratios) != 2:
        config.refuse(name, "it must be one number or two")
    first, second = (stages.widened(config.with_values(**{name: ratio}), name) for ratio in ratios)
    return first, second


def _grouped(net: Net, x: Value, groups: Value) -> Value:
    """One token for each group."""
    g, config = net.g, net.config
    along_tokens, inner = _inner_sizes(config)
    x, groups = layer_norm(net["norm_x"], x), layer_norm(net["norm_tokens"], groups)
    groups = _mix_tokens(net["mlp_inter"], groups, along_tokens, config.size("num_output_groups"))
    groups = _look(net["pre_assign_attn"], layer_norm(net["norm_post_tokens"], groups), x)
    x = g.Add(_assign(net["assign"], groups, x), groups)
    module = net["mlp_channels"].with_config(config.with_values(intermediate_size=inner))
    return g.Add(x, feed_forward(module, layer_norm(net["norm_new_x"], x), ("fc1", "fc2")))


def _stage(net: Net, x: Value, earlier: Value | None) -> tuple[Value, Value | None]:
    """The tokens and the group tokens after a stage. `earlier` are those of the one before."""
    g, count, size = net.g, net.config.count("num_group_tokens"), width(x)
    if not count:
        return clip.layers(net["layers"], x), None
    groups = net.weight("group_token", [1, count, size], fan_in=1)
    if earlier is None:
        groups = vit.for_each_image(net, groups, x)
    else:
        normed = layer_norm(net["group_projector.0"], earlier)
        groups = g.Add(groups, _mix_tokens(net["group_projector.1"], normed, size // 2, count))
    both = clip.layers(net["layers"], g.Concat(x, groups, axis=1))
    groups = g.declare(
        g.Slice(both, [-count], [TO_THE_END], [1]), shape=["batch_size", count, size]
    )
    return _grouped(net["downsample"], g.Slice(both, [0], [-count], [1]), groups), groups


def _image_summary(net: Net, image: Value) -> Value:
    config, embeddings = net.config, net["embeddings"]
    patches = to_tokens(net, vit.patch_map(embeddings["patch_embeddings.projection"], image))
    positions = vit.position_table(embeddings, math.prod(vit.trained_grid(config)))
    x = net.g.Add(layer_norm(embeddings["layernorm"], patches), positions)
    groups, inherited = None, 0
    for index, stage in enumerate(stages.per_stage(config, len(config.sizes("depths")), _LISTS)):
        available = 0 if groups is None else width(groups, 1)
        if stage.count("num_group_tokens") and inherited != available:
            config.refuse(
                "num_output_groups", "it must equal num_group_tokens before a stage that groups"
            )
        stage = stage.with_values(num_hidden_layers=stage.size("depths"))
        x, groups = _stage(net["encoder.stages"][index].with_config(stage), x, groups)
        inherited = stage.count("num_output_groups")
    return net.g.ReduceMean(layer_norm(net["layernorm"], x), axes=[1], keepdims=0)


def _project(net: Net, summary: Value, size: int) -> Value:
    wide = linear(net[0], summary, net.config.size("projection_intermediate_dim"))
    return linear(net[3], net.g.Relu(batch_norm(net[1], wide)), size)


_TOWERS = clip.Towers(TEXT_SCHEMA, VISION_SCHEMA, _image_summary, _project)


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    """The first of the three stages has `layers` layers, and the others have one."""
    depths = [sizes.layers, 1, 1]
    vision = {
        "depths": depths,
        "num_hidden_layers": sum(depths),
        "num_group_tokens": [4, 2, 0],
        "num_output_groups": [4, 2, 2],
    }
    return {**_TOWERS.tiny(sizes, **vision), "projection_intermediate_dim": 24}


GROUPVIT = Architecture(
    name="groupvit",
    summary="GroupViT: CLIP whose patches join fewer and fewer groups, each chosen by ArgMax.",
    schema=Schema("groupvit", {"projection_dim": 256, "projection_intermediate_dim": 4096}),
    tiny=_tiny,
    tasks={"feature-extraction": _TOWERS.similarities},
    preprocessors=[_TOWERS.side_files],
)

ARCHITECTURES = [GROUPVIT]
