"""LayoutLMv3: RoBERTa over words with boxes, followed by the patches of their page."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.attention import BERT_NAMES, self_attention
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.images import SIDES, to_tokens
from onnxforge.architectures.blocks.layers import embedding, linear
from onnxforge.architectures.blocks.masks import padding_bias
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.relative_bias import (
    bucket_indices,
    clamped,
    configured_buckets,
)
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.encoders import embeddings, family
from onnxforge.architectures.encoders.stack import EncoderLayer
from onnxforge.architectures.net import ModelBuild, Net, check_table
from onnxforge.architectures.preprocessors import FAIRSEQ_IDS, Tokenizer
from onnxforge.architectures.tasks.image import TINY_IMAGE_SIZE, ImageProcessor
from onnxforge.architectures.tasks.text import TOKENS, text_inputs
from onnxforge.architectures.vision import vit
from onnxforge.graph import Value

# Boxes are [left, top, right, bottom], on a page of this width and height.
_PAGE = 1000
_LEFT, _TOP, _RIGHT, _BOTTOM = range(4)
_LONGEST_SIDE = 1023
_PATCH_EPSILON = 1e-6
# From this many labels on, the head of tokens has two layers.
_MANY_LABELS = 10

_BOXES_FIRST = ("input_ids", "bbox", "attention_mask")
_MASK_FIRST = ("input_ids", "attention_mask", "bbox")


class _Page(NamedTuple):
    """The text, the states of its tokens and then of the image's, and the axis that they make."""

    text: Text
    states: Value
    axis: str


def _box_vectors(net: Net, text: Text, size: int) -> Value:
    """The vectors of a box's four edges, its height and its width, side by side."""
    g, config = net.g, net.config
    rows = config.size("max_2d_position_embeddings")
    edge_size, side_size = config.size("coordinate_size"), config.size("shape_size")
    meaning = "4 * coordinate_size + 2 * shape_size"
    family.require_size(config, "hidden_size", 4 * edge_size + 2 * side_size, meaning)
    assert text.boxes is not None
    edges = [g.Gather(text.boxes, index, axis=2) for index in range(4)]
    parts = [
        embedding(net[f"{axis}_position_embeddings"], edge, rows, edge_size)
        for axis, edge in zip("xyxy", edges, strict=True)
    ]
    for name, start, end in (("h", _TOP, _BOTTOM), ("w", _LEFT, _RIGHT)):
        side = clamped(net, g.Sub(edges[end], edges[start]), _LONGEST_SIDE)
        parts.append(embedding(net[f"{name}_position_embeddings"], side, rows, side_size))
    return g.Concat(*parts, axis=2)


_WORDS = embeddings.Embeddings(
    (embeddings.words, embeddings.token_types, embeddings.positions_after_padding, _box_vectors)
)


def _image_boxes(config: Config) -> NDArray[np.int64]:
    """The box of the image's class token, and then that of each patch."""
    grid = config.size("input_size") // config.size("patch_size")
    if grid < 1:
        config.refuse("patch_size", "it must be at most input_size")
    check_table(grid**2, "patches")
    borders = [_PAGE * index // grid for index in range(grid + 1)]
    spans = list(pairwise(borders))
    patches = [(left, top, right, bottom) for top, bottom in spans for left, right in spans]
    return np.array([(1, 1, _PAGE - 1, _PAGE - 1), *patches], np.int64)


def _image_tokens(net: Net, open_sides: bool, count: int) -> Value:
    """Add the image, and give its class token and its patches."""
    side = net.config.size("input_size")
    net.job.axes.update(dict.fromkeys(SIDES, side), num_channels=net.config.size("num_channels"))
    sides: Sequence[int | str] = SIDES if open_sides else (side, side)
    image = net.input("pixel_values", net.dtype, ["batch_size", "num_channels", *sides])
    patches = to_tokens(net, vit.patch_map(net["patch_embed.proj"], image))
    x = vit.after_tokens(net, ("cls_token",), patches)
    x = net.g.Add(x, net.weight("pos_embed", [1, count, width(x)], fan_in=width(x)))
    return layer_norm(net["norm"], x, _PATCH_EPSILON)


def _bias_by_distance(net: Net, places: Value, bins_setting: str, reach_setting: str) -> Value:
    """The bias of [batch or 1, queries, keys, heads] for `places` of [batch or 1, tokens]."""
    g, buckets = net.g, configured_buckets(net.config, bins_setting, reach_setting)
    table = net.transposed("weight", net.config.size("num_attention_heads"), buckets.count)
    queries, keys = g.Unsqueeze(places, axes=[2]), g.Unsqueeze(places, axes=[1])
    return g.Gather(table, bucket_indices(net, queries, keys, buckets), axis=0)


def _position_bias(net: Net, positions: Value, boxes: Value) -> Value:
    g = net.g
    terms = [_bias_by_distance(net["rel_pos_bias"], positions, "rel_pos_bins", "max_rel_pos")]
    if net.config.flag("has_spatial_attention_bias"):
        for name, edge in (("rel_pos_x_bias", _LEFT), ("rel_pos_y_bias", _BOTTOM)):
            places = g.Gather(boxes, edge, axis=2)
            terms.append(_bias_by_distance(net[name], places, "rel_2d_pos_bins", "max_rel_2d_pos"))
    total = g.Div(reduce(g.Add, terms), math.sqrt(net.config.head_size))
    return g.Transpose(total, perm=[0, 3, 1, 2])


def _read_page(root: Net, inputs: Sequence[str]) -> _Page:
    """Add the inputs in this order, then the image, and run the base model."""
    g, config, net = root.g, root.config, root.base("layoutlmv3")
    text = text_inputs(net, inputs)
    x, mask, boxes, axis = _WORDS(net, text), text.mask, text.boxes, TOKENS[1]
    assert mask is not None
    assert boxes is not None
    image_boxes = _image_boxes(config) if config.flag("visual_embed") else None
    if image_boxes is not None:
        count = len(image_boxes)
        # optimum leaves the sides open in the tasks that take the mask first.
        image = _image_tokens(net, inputs == _MASK_FIRST, count)
        x, axis = layer_norm(net["LayerNorm"], g.Concat(x, image, axis=1)), f"{axis} + {count}"
        mask = g.Pad(mask, [0, 0, 0, count], np.int64(1))
    bias = None
    # Without the bias by order, transformers drops the one by place too.
    if config.flag("has_relative_attention_bias"):
        positions = text.position_ids(net)
        if image_boxes is not None:
            positions = g.Concat(positions, np.arange(len(image_boxes))[None], axis=1)
            if config.flag("has_spatial_attention_bias"):
                each = vit.for_each_image(net, g.Identity(image_boxes[None]), boxes)
                boxes = g.Concat(boxes, each, axis=1)
        bias = _position_bias(net["encoder"], positions, boxes)
    attention = partial(self_attention, names=BERT_NAMES, bias=padding_bias(net, mask, bias))
    for layer in net["encoder.layer"].layers():
        x = EncoderLayer()(layer, x, attention)
    return _Page(text, x, axis)


def _two_layers(net: Net, x: Value, size: int) -> Value:
    return linear(net["out_proj"], net.g.Tanh(linear(net["dense"], x, width(x))), size)


def _feature_extraction(job: ModelBuild) -> FolderFiles:
    net = job.net()
    _, states, axis = _read_page(net, _BOXES_FIRST)
    net.output("last_hidden_state", states, ["batch_size", axis, width(states)])
    return {"model.onnx": net.g}


def _question_answering(job: ModelBuild) -> FolderFiles:
    net = job.net()
    _, states, axis = _read_page(net, _MASK_FIRST)
    logits = _two_layers(net["qa_outputs"], states, 2)
    for index, name in enumerate(("start_logits", "end_logits")):
        net.output(name, net.g.Gather(logits, index, axis=2), ["batch_size", axis])
    return {"model.onnx": net.g}


def _text_classification(job: ModelBuild) -> FolderFiles:
    net, labels = job.net(), job.config.labels
    summary = first_token(net, _read_page(net, _MASK_FIRST).states)
    net.output("logits", _two_layers(net["classifier"], summary, labels), ["batch_size", labels])
    return {"model.onnx": net.g}


def _token_classification(job: ModelBuild) -> FolderFiles:
    net, labels = job.net(), job.config.labels
    g, (text, states, _) = net.g, _read_page(net, _BOXES_FIRST)
    words = g.Slice(states, [0], g.Gather(g.Shape(text.ids), [1], axis=0), [1])
    head = linear if labels < _MANY_LABELS else _two_layers
    net.output("logits", head(net["classifier"], words, labels), [*TOKENS, labels])
    return {"model.onnx": g}


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    edge_size = max(1, sizes.hidden_size // 6)
    return {
        **sizes.text_settings(),
        "coordinate_size": edge_size,
        "shape_size": max(1, sizes.hidden_size // 2 - 2 * edge_size),
        "input_size": TINY_IMAGE_SIZE,
    }


def _side_files(config: Config) -> FolderFiles:
    tokenizer = Tokenizer(
        "bos $A eos", "bos $A eos eos $B eos", _MASK_FIRST, class_name="LayoutLMv3TokenizerFast"
    )
    processor = {
        **ImageProcessor("LayoutLMv3ImageProcessor").settings(
            config.aliased(image_size="input_size")
        ),
        "processor_class": "LayoutLMv3Processor",
        "apply_ocr": False,
    }
    return {**tokenizer(config), "preprocessor_config.json": processor}


LAYOUTLMV3 = Architecture(
    name="layoutlmv3",
    summary="LayoutLMv3: words with boxes and an image's patches, with biases by order and place.",
    schema=family.schema(
        "layoutlmv3",
        {
            **FAIRSEQ_IDS,
            "vocab_size": 50265,
            "layer_norm_eps": 1e-5,
            "max_2d_position_embeddings": 1024,
            "coordinate_size": 128,
            "shape_size": 128,
            "has_relative_attention_bias": True,
            "rel_pos_bins": 32,
            "max_rel_pos": 128,
            "has_spatial_attention_bias": True,
            "rel_2d_pos_bins": 64,
            "max_rel_2d_pos": 256,
            "visual_embed": True,
            "input_size": 224,
            "num_channels": 3,
            "patch_size": 16,
        },
        only={**family.NEVER_CAUSAL, "text_embed": (True,)},
    ),
    tiny=_tiny,
    tasks={
        "feature-extraction": _feature_extraction,
        "question-answering": _question_answering,
        "text-classification": _text_classification,
        "token-classification": _token_classification,
    },
    preprocessors=[_side_files],
)

ARCHITECTURES = [LAYOUTLMV3]
