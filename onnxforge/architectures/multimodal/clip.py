"""CLIP: a causal transformer of text and a ViT, whose answers meet in one space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.attention import BART_NAMES, self_attention
from onnxforge.architectures.blocks.heads import first_token, token_at
from onnxforge.architectures.blocks.images import to_tokens
from onnxforge.architectures.blocks.layers import (
    Block,
    Linear,
    embedding,
    feed_forward,
    linear,
    linear_unbiased,
)
from onnxforge.architectures.blocks.masks import causal_bias
from onnxforge.architectures.blocks.norms import cast, layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.tasks.image import ImageProcessor, cropped, image_input
from onnxforge.architectures.tasks.text import token_input
from onnxforge.architectures.vision import vit
from onnxforge.graph import Value

_TOWER = {"num_hidden_layers": 12, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
TEXT_SCHEMA = Schema(
    "clip_text_model",
    defaults={
        **_TOWER,
        "vocab_size": 49408,
        "hidden_size": 512,
        "num_attention_heads": 8,
        "intermediate_size": 2048,
        "max_position_embeddings": 77,
        "pad_token_id": 1,
        "bos_token_id": 49406,
        "eos_token_id": 49407,
    },
)
VISION_SCHEMA = Schema("clip_vision_model", {**vit.BASE_SIZES, **_TOWER, "patch_size": 32})

TEXTS = ("text_batch_size", "sequence_length")
# The first checkpoints state this id for the end of a text, though that token has the highest.
_MISSTATED_END = 2
# Its exponential lies around 14, where training starts it.
_LOGIT_SCALE_RANGE = (2.4, 2.9)


def _section(config: Config, name: str, schema: Schema) -> Config:
    """Old files have each section twice, and the one whose name ends in `_dict` decides."""
    former = f"{name}_dict"
    return config.section(name if config.values.get(former) is None else former, schema)


def layers(net: Net, x: Value, bias: Value | None = None) -> Value:
    """The layers that are numbered under the module `net`."""
    return _layer_states(net, x, bias)[-1]


def _layer_states(net: Net, x: Value, bias: Value | None) -> list[Value]:
    g, states = net.g, [x]
    for layer in net.layers():
        normed = layer_norm(layer["layer_norm1"], x)
        mixed = self_attention(layer["self_attn"], normed, BART_NAMES, bias)
        x = g.Add(x, linear(layer["self_attn.out_proj"], mixed, width(x)))
        normed = layer_norm(layer["layer_norm2"], x)
        x = g.Add(x, feed_forward(layer["mlp"], normed, ("fc1", "fc2")))
        states.append(x)
    return states


def _image_states(net: Net, image: Value) -> Value:
    g, embeddings = net.g, net["embeddings"]
    size, positions = net.config.size("hidden_size"), 1 + math.prod(vit.trained_grid(net.config))
    patches = to_tokens(net, vit.patch_map(embeddings["patch_embedding"], image, bias=False))
    token = g.Unsqueeze(embeddings.weight("class_embedding", [size], fan_in=size), axes=[0, 1])
    x = g.Concat(vit.for_each_image(net, token, patches), patches, axis=1)
    x = g.Add(x, embeddings.weight("position_embedding.weight", [positions, size]))
    # The checkpoints spell it so.
    return layers(net["encoder.layers"], layer_norm(net["pre_layrnorm"], x))


def embedded(net: Net, text: Text) -> Value:
    """The vector of each token plus that of its position."""
    g, config, embeddings = net.g, net.config, net["embeddings"]
    size, positions = config.size("hidden_size"), config.size("max_position_embeddings")
    return g.Add(
        embedding(embeddings["token_embedding"], text.ids, config.size("vocab_size"), size),
        embedding(embeddings["position_embedding"], text.position_ids(net), positions, size),
    )


def text_states(net: Net, text: Text) -> list[Value]:
    """What goes into each layer of the tower of text, and then what goes into its last norm."""
    return _layer_states(net["encoder.layers"], embedded(net, text), causal_bias(net, text))


def end_of_text(net: Net, text: Text) -> Value:
    """The place of the token that ends each text, [batch, 1]."""
    g, end = net.g, net.config.integer("eos_token_id")
    marks = text.ids if end == _MISSTATED_END else g.Equal(text.ids, end)
    return g.ArgMax(g.Cast(marks, to=np.int32), axis=1, keepdims=1)


def _text_summary(net: Net, text: Text) -> Value:
    x = text_states(net, text)[-1]
    return layer_norm(net["final_layer_norm"], token_at(net, x, end_of_text(net, text)))


def _end_example_texts(net: Net) -> None:
    """Make the last real token of each text in test data the one that the model answers from."""
    examples, last_id = net.job.examples, net.config.size("vocab_size") - 1
    ids_of, end = examples["input_ids"], net.config.integer("eos_token_id")

    def ended(shape: tuple[int, ...]) -> NDArray[np.int64]:
        ids, lengths = ids_of(shape), examples["attention_mask"](shape).sum(axis=1)
        is_usable = end != _MISSTATED_END and 0 <= end <= last_id
        ids[np.arange(len(ids)), lengths - 1] = end if is_usable else last_id
        return ids

    examples["input_ids"] = ended


def unit_length(net: Net, x: Value) -> Value:
    """Each row of [batch, width], brought to a length of one."""
    wide = cast(net, x, np.float32)
    return cast(net, net.g.Div(wide, net.g.ReduceL2(wide, axes=[1])), net.dtype)


def add_scores(
    net: Net,
    texts: Value,
    images: Value,
    scale_shape: Sequence[int] = (),
    bias: Value | None = None,
) -> None:
    """Add the outputs: the scaled product of each text with each image, and their vectors."""
    g = net.g
    scale = g.Exp(net.parameter("logit_scale", scale_shape, _LOGIT_SCALE_RANGE))
    logits = g.Mul(g.MatMul(texts, g.Transpose(images, perm=[1, 0])), scale)
    if bias is not None:
        logits = g.Add(logits, bias)
    net.output("logits_per_image", g.Transpose(logits, perm=[1, 0]), ["batch_size", TEXTS[0]])
    net.output("logits_per_text", logits, [TEXTS[0], "batch_size"])
    net.output("text_embeds", texts, [TEXTS[0], width(texts)])
    net.output("image_embeds", images, ["batch_size", width(images)])


@dataclass(frozen=True)
class Towers:
    """CLIP's tower of text beside a tower of images.

    Attributes:
        text: The settings under `text_config`.
        vision: The settings under `vision_config`.
        summarise: Gives one vector for each image.
        project: Brings a tower's vector into the shared space.
    """

    text: Schema
    vision: Schema
    summarise: Block
    project: Linear

    def text_config(self, config: Config) -> Config:
        """The settings of the tower of text."""
        return _section(config, "text_config", self.text)

    def vision_config(self, config: Config) -> Config:
        """The settings of the tower of images."""
        return _section(config, "vision_config", self.vision)

    def _direction(self, net: Net, summary: Value) -> Value:
        """A tower's answer in the shared space, with a length of one."""
        return unit_length(net, self.project(net, summary, net.config.size("projection_dim")))

    def similarities(self, job: ModelBuild) -> FolderFiles:
        """The task that scores each text with each image."""
        net = job.net()
        g, reader = net.g, net["text_model"].with_config(self.text_config(job.config))
        viewer = net["vision_model"].with_config(self.vision_config(job.config))
        ids = token_input(reader, "input_ids", TEXTS)
        image = image_input(viewer)
        text = Text(ids, token_input(reader, "attention_mask", TEXTS))
        _end_example_texts(reader)

        images = self._direction(net["visual_projection"], self.summarise(viewer, image))
        texts = self._direction(net["text_projection"], _text_summary(reader, text))
        add_scores(net, texts, images)
        return {"model.onnx": g}

    def tiny(self, sizes: TinySizes, **vision: Any) -> dict[str, Any]:
        """The settings of a tiny model, with these for its tower of images."""
        vocabulary = {
            "vocab_size": sizes.vocab_size,
            "bos_token_id": sizes.vocab_size - 2,
            "eos_token_id": sizes.vocab_size - 1,
        }
        return {
            "text_config": self.text.document({**sizes.layer_settings(), **vocabulary}),
            "vision_config": self.vision.document({**vit.tiny(sizes), **vision}),
            "projection_dim": (sizes.hidden_size + 1) // 2,
        }

    def side_files(self, config: Config) -> FolderFiles:
        """The tokenizer and the image processor."""
        return {
            **Tokenizer("bos $A eos", "bos $A eos eos $B eos")(self.text_config(config)),
            **ImageProcessor("CLIPImageProcessor", cropped)(self.vision_config(config)),
        }


def _image_summary(net: Net, image: Value) -> Value:
    return layer_norm(net["post_layernorm"], first_token(net, _image_states(net, image)))


_TOWERS = Towers(TEXT_SCHEMA, VISION_SCHEMA, _image_summary, linear_unbiased)


def _classification(job: ModelBuild) -> FolderFiles:
    net = job.net()
    viewer = net["vision_model"].with_config(_TOWERS.vision_config(job.config))
    pooled = vit.mean_patch(net, _image_states(viewer, image_input(viewer)))
    logits = linear(net["classifier"], pooled, job.config.labels)
    net.output("logits", logits, ["batch_size", job.config.labels])
    return {"model.onnx": net.g}


CLIP = Architecture(
    name="clip",
    summary="CLIP: a causal transformer of text and a ViT, which score each text with each image.",
    schema=Schema("clip", {"projection_dim": 512}),
    tiny=_TOWERS.tiny,
    tasks={
        "zero-shot-image-classification": _TOWERS.similarities,
        # optimum exports the same model for both.
        "feature-extraction": _TOWERS.similarities,
        "image-classification": _classification,
    },
    preprocessors=[_TOWERS.side_files],
)

ARCHITECTURES = [CLIP]
