"""Stable Diffusion, its distilled form of few steps, and its larger form with two text encoders."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.config import Schema
from onnxforge.architectures.diffusion.autoencoder import AUTOENCODER
from onnxforge.architectures.diffusion.text_encoder import VOCABULARY, text_encoder, tokenizer
from onnxforge.architectures.diffusion.unet import UNET
from onnxforge.architectures.net import ModelBuild

_TOKENIZER = ["transformers", "CLIPTokenizer"]
_ABSENT = [None, None]
_NOISE = {
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "steps_offset": 1,
}
_SIZE_EMBEDDING = 8


def _index(class_name: str, scheduler: str, **entries: Any) -> Schema:
    """The entries of `model_index.json`, apart from the models."""
    shared = {"scheduler": ["diffusers", scheduler], "tokenizer": _TOKENIZER}
    return Schema(class_name, {**shared, "feature_extractor": _ABSENT, **entries})


def _side_files(scheduler_settings: Mapping[str, Any], job: ModelBuild) -> FolderFiles:
    """The scheduler and the tokenizers of the tiny pipeline."""
    entries = job.config.schema.defaults
    scheduler = {"_class_name": entries["scheduler"][1], **_NOISE, **scheduler_settings}
    files: dict[str, Any] = {"scheduler/scheduler_config.json": scheduler}
    for name, entry in entries.items():
        if entry == _TOKENIZER:
            files.update(tokenizer(name))
    return files


def _tiny_text(sizes: TinySizes) -> dict[str, Any]:
    count = len(VOCABULARY)
    ids = {"bos_token_id": count - 2, "eos_token_id": count - 1}
    return {
        **sizes.layer_settings(),
        **ids,
        "vocab_size": count,
        "projection_dim": sizes.hidden_size,
    }


def _tiny(sizes: TinySizes, **unet: Any) -> dict[str, Any]:
    """`hidden_size` is the width of the text's states, and of the second of the UNet's stages."""
    widths = [2 * max(1, sizes.hidden_size // 4), sizes.hidden_size]
    return {
        "text_encoder": _tiny_text(sizes),
        "unet": {
            "block_out_channels": widths,
            "norm_num_groups": math.gcd(*widths, 4),
            "layers_per_block": 1,
            "sample_size": 8,
            "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
            "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
            "cross_attention_dim": sizes.hidden_size,
            "attention_head_dim": sizes.heads,
            **unet,
        },
        "vae": {
            "block_out_channels": [4, 8],
            "norm_num_groups": 2,
            "sample_size": 16,
            "down_block_types": ["DownEncoderBlock2D"] * 2,
            "up_block_types": ["UpDecoderBlock2D"] * 2,
            "force_upcast": False,
        },
    }


def _tiny_xl(sizes: TinySizes) -> dict[str, Any]:
    """The second encoder is wider, so that a loader that swaps the two fails."""
    second = replace(sizes, hidden_size=sizes.hidden_size + 2 * sizes.heads)
    shared = _tiny(
        sizes,
        cross_attention_dim=sizes.hidden_size + second.hidden_size,
        use_linear_projection=True,
        transformer_layers_per_block=[1, 2],
        addition_embed_type="text_time",
        addition_time_embed_dim=_SIZE_EMBEDDING,
        projection_class_embeddings_input_dim=second.hidden_size + 6 * _SIZE_EMBEDDING,
    )
    return {**shared, "text_encoder_2": {**_tiny_text(second), "hidden_act": "gelu"}}


_UNCHECKED = {"safety_checker": _ABSENT, "requires_safety_checker": False}

STABLE_DIFFUSION = Architecture(
    name="stable-diffusion",
    summary="Stable Diffusion: CLIP's text encoder, a UNet with cross-attention, and a VAE.",
    schema=_index("StableDiffusionPipeline", "DDIMScheduler", **_UNCHECKED),
    tiny=_tiny,
    tasks={
        "text-to-image": partial(_side_files, {"clip_sample": False, "set_alpha_to_one": False})
    },
    preprocessors=(),
    sizes=TinySizes(hidden_size=16),
    without=("vocab_size",),
    components={"text_encoder": text_encoder("text_encoder"), "unet": UNET, "vae": AUTOENCODER},
)

LATENT_CONSISTENCY = replace(
    STABLE_DIFFUSION,
    name="latent-consistency",
    summary="A latent consistency model: Stable Diffusion whose UNet takes the scale of guidance.",
    schema=_index("LatentConsistencyModelPipeline", "LCMScheduler", **_UNCHECKED),
    tiny=partial(_tiny, time_cond_proj_dim=32),
    tasks={"text-to-image": partial(_side_files, {})},
)

STABLE_DIFFUSION_XL = replace(
    STABLE_DIFFUSION,
    name="stable-diffusion-xl",
    summary="SDXL: Stable Diffusion with two text encoders, whose UNet is told the image's size.",
    schema=_index(
        "StableDiffusionXLPipeline",
        "EulerDiscreteScheduler",
        tokenizer_2=_TOKENIZER,
        force_zeros_for_empty_prompt=True,
    ),
    tiny=_tiny_xl,
    tasks={"text-to-image": partial(_side_files, {"timestep_spacing": "leading"})},
    components={
        "text_encoder": text_encoder("text_encoder", every_layer=True),
        "text_encoder_2": text_encoder("text_encoder_2", projected=True, every_layer=True),
        "unet": UNET,
        "vae": AUTOENCODER,
    },
)

ARCHITECTURES = [LATENT_CONSISTENCY, STABLE_DIFFUSION, STABLE_DIFFUSION_XL]
