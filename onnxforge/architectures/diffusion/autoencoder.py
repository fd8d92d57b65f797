"""The variational autoencoder between images and latents, as an encoder and a decoder."""

from onnxforge.architectures.architecture import Component, FolderFiles
from onnxforge.architectures.blocks.activations import silu
from onnxforge.architectures.blocks.attention import self_attention
from onnxforge.architectures.blocks.images import SIDES, enlarge, grid_of, to_map, to_tokens
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.diffusion.residual import (
    convolve,
    downsample,
    norm,
    per_stage,
    residual_block,
)
from onnxforge.architectures.net import Axes, ModelBuild, Net
from onnxforge.graph import Value

_EPSILON = 1e-6
_EXAMPLE_LATENT = (4, 6)

SCHEMA = Schema(
    "AutoencoderKL",
    defaults={
        "in_channels": 3,
        "out_channels": 3,
        "latent_channels": 4,
        "down_block_types": ["DownEncoderBlock2D"],
        "up_block_types": ["UpDecoderBlock2D"],
        "block_out_channels": [64],
        "layers_per_block": 1,
        "act_fn": "silu",
        "norm_num_groups": 32,
        "use_quant_conv": True,
        "use_post_quant_conv": True,
        "mid_block_add_attention": True,
        # Pipelines read these from the folder.
        "sample_size": 32,
        "scaling_factor": 0.18215,
        "shift_factor": None,
        "latents_mean": None,
        "latents_std": None,
        "force_upcast": True,
    },
)


def _stage_sizes(config: Config, setting: str, block_type: str) -> tuple[int, ...]:
    """The channels of each stage. `setting` must give each the one type that is implemented."""
    for stage in per_stage(config, setting):
        stage.choice(setting, {block_type: None})
    return config.sizes("block_out_channels")


def _middle(net: Net, x: Value) -> Value:
    """Two residual blocks around attention with one head."""
    size = width(x, 1)
    x = residual_block(net["resnets.0"], x, size, _EPSILON)
    if net.config.flag("mid_block_add_attention"):
        one_head = net.config.with_values(hidden_size=size, num_attention_heads=1)
        module = net["attentions.0"].with_config(one_head)
        tokens = to_tokens(net, norm(module["group_norm"], x, _EPSILON))
        mixed = self_attention(module, tokens, ("to_q", "to_k", "to_v"))
        x = net.g.Add(x, to_map(net, linear(module["to_out.0"], mixed, size), grid_of(net, x)))
    return residual_block(net["resnets.1"], x, size, _EPSILON)


def _finish(net: Net, x: Value, size: int) -> Value:
    return convolve(net["conv_out"], silu(net, norm(net["conv_norm_out"], x, _EPSILON)), size)


def _input(net: Net, name: str, channels: int, prefix: str, scale: int) -> tuple[Value, list[str]]:
    """Add a map, and give it with the names of its sides."""
    sides = [f"{prefix}_{side}" for side in SIDES]
    net.job.axes.update(zip(sides, (scale * size for size in _EXAMPLE_LATENT), strict=True))
    return net.input(name, net.dtype, ["batch_size", channels, *sides]), sides


def _encoder(root: Net) -> None:
    net, config = root["encoder"], root.config
    sizes = _stage_sizes(config, "down_block_types", "DownEncoderBlock2D")
    scale = 2 ** (len(sizes) - 1)
    image, sides = _input(net, "sample", config.size("in_channels"), "sample", scale)
    x = convolve(net["conv_in"], image, sizes[0])
    for index, size in enumerate(sizes):
        stage = net["down_blocks"][index]
        for layer in range(config.size("layers_per_block")):
            x = residual_block(stage["resnets"][layer], x, size, _EPSILON)
        if index < len(sizes) - 1:
            x = downsample(stage, x, both_sides=False)
    # A mean and a logarithm of the variance for each latent channel.
    channels = 2 * config.size("latent_channels")
    x = _finish(net, _middle(net["mid_block"], x), channels)
    if config.flag("use_quant_conv"):
        x = convolve(root["quant_conv"], x, channels, kernel=1)
    net.output(
        "latent_parameters", x, ["batch_size", channels, *(f"{side} // {scale}" for side in sides)]
    )


def _decoder(root: Net) -> None:
    net, config = root["decoder"], root.config
    sizes = _stage_sizes(config, "up_block_types", "UpDecoderBlock2D")[::-1]
    x, sides = _input(net, "latent_sample", config.size("latent_channels"), "latent", 1)
    if config.flag("use_post_quant_conv"):
        x = convolve(root["post_quant_conv"], x, width(x, 1), kernel=1)
    x = _middle(net["mid_block"], convolve(net["conv_in"], x, sizes[0]))
    for index, size in enumerate(sizes):
        stage = net["up_blocks"][index]
        for layer in range(config.size("layers_per_block") + 1):
            x = residual_block(stage["resnets"][layer], x, size, _EPSILON)
        if index < len(sizes) - 1:
            x = convolve(stage["upsamplers.0.conv"], enlarge(net, x, 2), size)
    channels, scale = config.size("out_channels"), 2 ** (len(sizes) - 1)
    axes: Axes = ["batch_size", channels, *(f"{side} * {scale}" for side in sides)]
    net.output("sample", _finish(net, x, channels), axes)


def _build(job: ModelBuild) -> FolderFiles:
    encoder, decoder = job.net(), job.net()
    _encoder(encoder)
    _decoder(decoder)
    return {"vae_encoder/model.onnx": encoder.g, "vae_decoder/model.onnx": decoder.g}


AUTOENCODER = Component("diffusers", "AutoencoderKL", SCHEMA, _build)
