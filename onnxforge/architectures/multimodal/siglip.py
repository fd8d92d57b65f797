"""SigLIP: CLIP without a causal mask or a class token. A learned query pools the image."""

import math
from typing import Any

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.attention import attend
from onnxforge.architectures.blocks.head_layout import split_heads
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.images import to_tokens
from onnxforge.architectures.blocks.layers import feed_forward, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.multimodal import clip
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.preprocessors import FAIRSEQ_IDS, Tokenizer
from onnxforge.architectures.tasks.image import ImageProcessor, image_input
from onnxforge.architectures.tasks.text import token_input
from onnxforge.architectures.vision import vit
from onnxforge.graph import Value

_TOWER = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
TEXT_SCHEMA = clip.TEXT_SCHEMA.derive(
    "siglip_text_model",
    **_TOWER,
    vocab_size=32000,
    hidden_size=768,
    num_attention_heads=12,
    intermediate_size=3072,
    max_position_embeddings=64,
)
VISION_SCHEMA = Schema("siglip_vision_model", {**vit.BASE_SIZES, **_TOWER})


def _tower(net: Net, name: str, schema: Schema) -> Net:
    return net[f"{name}_model"].with_config(net.config.section(f"{name}_config", schema))


def _image_states(net: Net, image: Value) -> Value:
    embeddings, positions = net["embeddings"], math.prod(vit.trained_grid(net.config))
    x = to_tokens(net, vit.patch_map(embeddings["patch_embedding"], image))
    x = net.g.Add(x, embeddings.weight("position_embedding.weight", [positions, width(x)]))
    return layer_norm(net["post_layernorm"], clip.layers(net["encoder.layers"], x))


def _pooled(net: Net, states: Value) -> Value:
    """One learned token attends to the patches. One matrix holds all three projections."""
    g, attention, size = net.g, net["attention"], width(states)
    probe = vit.for_each_image(net, net.weight("probe", [1, 1, size], fan_in=1), states)
    matrices = g.Split(attention.transposed("in_proj_weight", 3 * size, size), [size] * 3, axis=1)
    biases = g.Split(attention.bias("in_proj_bias", [3 * size]), [size] * 3, axis=0)
    query, key, value = (
        split_heads(net, g.Add(g.MatMul(x, matrix), bias), net.config.size("num_attention_heads"))
        for x, matrix, bias in zip((probe, states, states), matrices, biases, strict=True)
    )
    x = linear(attention["out_proj"], attend(attention, query, key, value), size)
    x = g.Add(x, feed_forward(net["mlp"], layer_norm(net["layernorm"], x), ("fc1", "fc2")))
    return first_token(net, x)


def _text_summary(net: Net, text: Text, size: int) -> Value:
    """The model answers from the last token, which is padding in all but the longest texts."""
    config = net.config.with_defaults(projection_size=None)
    if config.size("projection_size", if_null=config.size("hidden_size")) != size:
        config.refuse("projection_size", f"it must be the images' hidden size, which is {size}")
    x = clip.layers(net["encoder.layers"], clip.embedded(net, text))
    last = net.g.Gather(layer_norm(net["final_layer_norm"], x), -1, axis=1)
    return linear(net["head"], last, size)


def _similarities(job: ModelBuild) -> FolderFiles:
    net = job.net()
    reader, viewer = _tower(net, "text", TEXT_SCHEMA), _tower(net, "vision", VISION_SCHEMA)
    if not viewer.config.with_defaults(vision_use_head=True).flag("vision_use_head"):
        viewer.config.refuse("vision_use_head", "this task needs the head that pools an image")
    text = Text(token_input(reader, "input_ids", clip.TEXTS))
    images = _pooled(viewer["head"], _image_states(viewer, image_input(viewer)))
    texts = _text_summary(reader, text, width(images))
    texts, images = clip.unit_length(net, texts), clip.unit_length(net, images)
    clip.add_scores(net, texts, images, scale_shape=[1], bias=net.bias("logit_bias", [1]))
    return {"model.onnx": net.g}


def _classification(job: ModelBuild) -> FolderFiles:
    net = job.net()
    viewer = _tower(net, "vision", VISION_SCHEMA)
    pooled = net.g.ReduceMean(_image_states(viewer, image_input(viewer)), axes=[1], keepdims=0)
    logits = linear(net["classifier"], pooled, job.config.labels)
    net.output("logits", logits, ["batch_size", job.config.labels])
    return {"model.onnx": net.g}


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    return {
        "text_config": TEXT_SCHEMA.document({**sizes.text_settings(), **FAIRSEQ_IDS}),
        "vision_config": VISION_SCHEMA.document(vit.tiny(sizes)),
    }


def _side_files(config: Config) -> FolderFiles:
    tokenizer = Tokenizer("$A eos", "$A eos $B eos", inputs=("input_ids",))
    return {
        **tokenizer(config.section("text_config", TEXT_SCHEMA)),
        **ImageProcessor("SiglipImageProcessor")(config.section("vision_config", VISION_SCHEMA)),
    }


SIGLIP = Architecture(
    name="siglip",
    summary="SigLIP: two encoders that score each text with each image, with attention pooling.",
    schema=Schema("siglip", {}),
    tiny=_tiny,
    tasks={
        "zero-shot-image-classification": _similarities,
        "feature-extraction": _similarities,
        "image-classification": _classification,
    },
    preprocessors=[_side_files],
)

ARCHITECTURES = [SIGLIP]
