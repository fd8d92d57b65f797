"""The UNet that predicts the noise in a latent, from a timestep and the states of a text."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from onnxforge.architectures.architecture import Component, FolderFiles
from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.blocks.activations import gelu, silu
from onnxforge.architectures.blocks.attention import cross_attention, self_attention
from onnxforge.architectures.blocks.images import SIDES, grid_of, resize, to_map, to_tokens
from onnxforge.architectures.blocks.layers import Block, linear, linear_unbiased
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, cast, layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Memory, Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.diffusion.residual import (
    activate,
    convolve,
    downsample,
    norm,
    per_stage,
    residual_block,
)
from onnxforge.architectures.net import Axes, ModelBuild, Net
from onnxforge.graph import Value

SCHEMA = Schema(
    "UNet2DConditionModel",
    defaults={
        "sample_size": None,
        "in_channels": 4,
        "out_channels": 4,
        "center_input_sample": False,
        "flip_sin_to_cos": True,
        "freq_shift": 0,
        "down_block_types": [*["CrossAttnDownBlock2D"] * 3, "DownBlock2D"],
        "mid_block_type": "UNetMidBlock2DCrossAttn",
        "up_block_types": ["UpBlock2D", *["CrossAttnUpBlock2D"] * 3],
        "only_cross_attention": False,
        "block_out_channels": [320, 640, 1280, 1280],
        "layers_per_block": 2,
        "downsample_padding": 1,
        "act_fn": "silu",
        "norm_num_groups": 32,
        "norm_eps": 1e-5,
        "cross_attention_dim": 1280,
        "transformer_layers_per_block": 1,
        "attention_head_dim": 8,
        "use_linear_projection": False,
        "addition_embed_type": None,
        "addition_time_embed_dim": None,
        "projection_class_embeddings_input_dim": None,
        "time_embedding_dim": None,
        "time_embedding_act_fn": None,
        "timestep_post_act": None,
        "time_cond_proj_dim": None,
        "conv_in_kernel": 3,
        "conv_out_kernel": 3,
    },
    only={
        "attention_type": ("default",),
        "class_embed_type": (None,),
        "class_embeddings_concat": (False,),
        "dual_cross_attention": (False,),
        "encoder_hid_dim": (None,),
        "encoder_hid_dim_type": (None,),
        "mid_block_scale_factor": (1,),
        "num_attention_heads": (None,),
        "num_class_embeds": (None,),
        "resnet_time_scale_shift": ("default",),
        "reverse_transformer_layers_per_block": (None,),
        "time_embedding_type": ("positional",),
    },
)

_PROJECTIONS = ("to_q", "to_k", "to_v")
_TRANSFORMER_EPSILON = 1e-6
# An image's first size, the corner of its crop and its wanted size. A refiner has one fewer.
_TIME_IDS, _REFINER_TIME_IDS = 6, 5
_EXAMPLE_SIDES = (6, 8)
_EXAMPLE_TIMESTEP = 21


@dataclass(frozen=True)
class _UNetStage:
    """The settings of one resolution, which the way down and the way up share."""

    size: int
    layers: int
    heads: int
    depth: int
    only_cross: bool


@dataclass(frozen=True)
class _Conditions:
    """The activated embedding of the timestep, and the states of the text."""

    time: Value
    text: Value

    def residual(self, net: Net, x: Value, size: int) -> Value:
        """A residual block that the timestep shifts."""
        return residual_block(net, x, size, net.config.number("norm_eps"), self.time)

    def transformer(self, net: Net, x: Value, stage: _UNetStage, only_cross: bool) -> Value:
        """`x` plus what transformer layers make of its places."""
        size, grid = stage.size, grid_of(net, x)
        if size % stage.heads:
            net.config.refuse(
                "attention_head_dim", f"{stage.heads} heads must divide {size} channels"
            )
        net = net.with_config(
            net.config.with_values(hidden_size=size, num_attention_heads=stage.heads)
        )
        on_tokens = net.config.flag("use_linear_projection")
        normed = norm(net["norm"], x, _TRANSFORMER_EPSILON)
        if on_tokens:
            tokens = linear(net["proj_in"], to_tokens(net, normed), size)
        else:
            tokens = to_tokens(net, convolve(net["proj_in"], normed, size, kernel=1))
        for index in range(stage.depth):
            tokens = self._layer(net["transformer_blocks"][index], tokens, only_cross)
        if on_tokens:
            return net.g.Add(x, to_map(net, linear(net["proj_out"], tokens, size), grid))
        return net.g.Add(x, convolve(net["proj_out"], to_map(net, tokens, grid), size, kernel=1))

    def _layer(self, net: Net, x: Value, only_cross: bool) -> Value:
        g, size = net.g, width(x)
        to_itself = partial(self_attention, names=_PROJECTIONS, project=linear_unbiased)
        text = Text(ids=x, memory=Memory(self.text))
        to_text = partial(
            cross_attention, names=_PROJECTIONS, bias=None, text=text, project=linear_unbiased
        )
        for number, attend in ((1, to_text if only_cross else to_itself), (2, to_text)):
            module = net[f"attn{number}"]
            mixed = attend(module, layer_norm(net[f"norm{number}"], x, TORCH_EPSILON))
            x = g.Add(x, linear(module["to_out.0"], mixed, size))
        both = linear(net["ff.net.0.proj"], layer_norm(net["norm3"], x, TORCH_EPSILON), 8 * size)
        value, gate = g.Split(both, [4 * size] * 2, axis=2)
        return g.Add(x, linear(net["ff.net.2"], g.Mul(value, gelu(net, gate)), size))


def _stages(config: Config) -> list[_UNetStage]:
    def sizes(name: str) -> list[int]:
        return [stage.size(name) for stage in per_stage(config, name)]

    only_cross = "only_cross_attention"
    columns = (
        sizes("block_out_channels"),
        sizes("layers_per_block"),
        # Despite its name, diffusers takes this for the number of heads.
        sizes("attention_head_dim"),
        sizes("transformer_layers_per_block"),
        [stage.flag(only_cross) for stage in per_stage(config, only_cross)],
    )
    return [_UNetStage(*row) for row in zip(*columns, strict=True)]


def _attending(config: Config, way: str) -> list[bool]:
    """Whether each block on the way "Down" or "Up" has transformers."""
    name, types = (
        f"{way.lower()}_block_types",
        {f"{way}Block2D": False, f"CrossAttn{way}Block2D": True},
    )
    return [stage.choice(name, types) for stage in per_stage(config, name)]


def _waves(net: Net, numbers: Value, setting: str, size: int) -> Value:
    """The sinusoids of `size` values for each number, along a new last axis."""
    g, config, half = net.g, net.config, size // 2
    steps = half - config.number("freq_shift")
    if size % 2 or steps <= 0:
        config.refuse(setting, "the sinusoids need an even size, above twice freq_shift")
    # Timesteps near 1000 multiply the rounding of a speed, so it is rounded as diffusers rounds it.
    exponents = np.float32(-exact_math.log(10000)) * np.arange(half, dtype=np.float32)
    speeds = [exact_math.exp(float(exponent / np.float32(steps))) for exponent in exponents]
    angles = g.Mul(
        g.Unsqueeze(cast(net, numbers, np.float32), axes=[-1]), np.array(speeds, np.float32)
    )
    sin, cos = g.Sin(angles), g.Cos(angles)
    halves = (cos, sin) if config.flag("flip_sin_to_cos") else (sin, cos)
    return cast(net, g.Concat(*halves, axis=-1), net.dtype)


def _embed(net: Net, x: Value, size: int, act: Block) -> Value:
    return linear(net["linear_2"], act(net, linear(net["linear_1"], x, size)), size)


def _time_embedding(net: Net, timestep: Value) -> Value:
    """Add the inputs that the settings call for, and give a vector of [batch or 1, width]."""
    g, config, module = net.g, net.config, net["time_embedding"]
    first = config.sizes("block_out_channels")[0]
    size = config.size("time_embedding_dim", if_null=4 * first)
    x = _waves(net, g.Unsqueeze(timestep, axes=[0]), "block_out_channels", first)
    if guidance_size := config.optional_size("time_cond_proj_dim"):
        guidance = net.input("timestep_cond", net.dtype, ["batch_size", guidance_size])
        x = g.Add(x, linear_unbiased(module["cond_proj"], guidance, first))
    x = _embed(module, x, size, activate)
    if config.get("timestep_post_act") is not None:
        x = activate(module, x, "timestep_post_act")
    if config.choice("addition_embed_type", {None: False, "text_time": True}):
        x = g.Add(x, _embed(net["add_embedding"], _text_and_sizes(net), size, silu))
    if config.get("time_embedding_act_fn") is not None:
        x = activate(net, x, "time_embedding_act_fn")
    return x


def _text_and_sizes(net: Net) -> Value:
    """Add `text_embeds` and `time_ids`, and give the first beside the sinusoids of the second."""
    config, whole = net.config, "projection_class_embeddings_input_dim"
    is_refiner = config.values.get("requires_aesthetics_score") is True
    count = _REFINER_TIME_IDS if is_refiner else _TIME_IDS
    each = config.size("addition_time_embed_dim")
    if config.size(whole) <= count * each:
        config.refuse(whole, f"it must be above {count} times addition_time_embed_dim")
    summary = net.input("text_embeds", net.dtype, ["batch_size", config.size(whole) - count * each])
    sizes = net.input("time_ids", net.dtype, ["batch_size", count])
    waves = _waves(net, sizes, "addition_time_embed_dim", each)
    return net.g.Concat(summary, net.g.Reshape(waves, [0, count * each]), axis=1)


def _down(net: Net, x: Value, stages: list[_UNetStage], given: _Conditions) -> list[Value]:
    """`x`, and every map that the way down makes of it."""
    maps, both_sides = [x], net.config.choice("downsample_padding", {1: True, 0: False})
    for index, (stage, attends) in enumerate(
        zip(stages, _attending(net.config, "Down"), strict=True)
    ):
        block = net[index]
        for layer in range(stage.layers):
            x = given.residual(block["resnets"][layer], maps[-1], stage.size)
            if attends:
                x = given.transformer(block["attentions"][layer], x, stage, stage.only_cross)
            maps.append(x)
        if index < len(stages) - 1:
            maps.append(downsample(block, x, both_sides))
    return maps


def _middle(net: Net, x: Value, stage: _UNetStage, given: _Conditions) -> Value:
    if not net.config.choice("mid_block_type", {"UNetMidBlock2DCrossAttn": True, None: False}):
        return x
    x = given.residual(net["resnets.0"], x, stage.size)
    x = given.transformer(net["attentions.0"], x, stage, only_cross=False)
    return given.residual(net["resnets.1"], x, stage.size)


def _up(
    net: Net, x: Value, skips: list[Value], stages: list[_UNetStage], given: _Conditions
) -> Value:
    """Each layer takes the last map off `skips`. A side that was odd comes back as it was."""
    upwards = zip(reversed(stages), _attending(net.config, "Up"), strict=True)
    for index, (stage, attends) in enumerate(upwards):
        block = net[index]
        for layer in range(stage.layers + 1):
            x = given.residual(
                block["resnets"][layer], net.g.Concat(x, skips.pop(), axis=1), stage.size
            )
            if attends:
                x = given.transformer(block["attentions"][layer], x, stage, stage.only_cross)
        if skips:
            enlarged = resize(net, x, grid_of(net, skips[-1]), "nearest")
            x = convolve(block["upsamplers.0.conv"], enlarged, stage.size)
    return x


def _odd_kernel(config: Config, name: str) -> int:
    if config.size(name) % 2 == 0:
        config.refuse(name, "it must be odd")
    return config.size(name)


def _text_size(config: Config) -> int:
    name = "cross_attention_dim"
    first, *others = (stage.size(name) for stage in per_stage(config, name))
    if any(other != first for other in others):
        config.refuse(name, "every stage reads the same text, so they must be equal")
    return first


def _build(job: ModelBuild) -> FolderFiles:
    net, config = job.net(), job.config
    g, stages = net.g, _stages(config)
    # With three halvings, sides of 6 and 8 would be too small for a convolution without padding.
    scale = 2 ** max(0, len(stages) - 3)
    job.axes.update(zip(SIDES, (scale * side for side in _EXAMPLE_SIDES), strict=True))
    x = net.input("sample", net.dtype, ["batch_size", config.size("in_channels"), *SIDES])
    example = partial(np.full, fill_value=_EXAMPLE_TIMESTEP, dtype=net.dtype)
    timestep = net.input("timestep", net.dtype, [], example)
    text_axes: Axes = ["batch_size", "sequence_length", _text_size(config)]
    text = net.input("encoder_hidden_states", net.dtype, text_axes)
    given = _Conditions(activate(net, _time_embedding(net, timestep)), text)

    if config.flag("center_input_sample"):
        x = g.Sub(g.Mul(x, 2.0), 1.0)
    x = convolve(net["conv_in"], x, stages[0].size, _odd_kernel(config, "conv_in_kernel"))
    skips = _down(net["down_blocks"], x, stages, given)
    x = _middle(net["mid_block"], skips[-1], stages[-1], given)
    x = _up(net["up_blocks"], x, skips, stages, given)
    x = activate(net, norm(net["conv_norm_out"], x, config.number("norm_eps")))
    channels = config.size("out_channels")
    x = convolve(net["conv_out"], x, channels, _odd_kernel(config, "conv_out_kernel"))
    net.output("out_sample", x, ["batch_size", channels, *SIDES])
    return {"unet/model.onnx": g}


UNET = Component("diffusers", "UNet2DConditionModel", SCHEMA, _build)
