"""DETR: an encoder over a ResNet's last map, and a decoder with a learned query for each object.

Table Transformer is the same with a norm before each sublayer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxforge.architectures.architecture import Architecture, FolderFiles, Task, TinySizes
from onnxforge.architectures.blocks.attention import BART_NAMES, attend, project_query
from onnxforge.architectures.blocks.images import Features, grid_of, to_tokens
from onnxforge.architectures.blocks.layers import embedding, feed_forward, linear
from onnxforge.architectures.blocks.norms import cast
from onnxforge.architectures.blocks.positions import frequencies
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.seq2seq import family
from onnxforge.architectures.tasks.image import ImageProcessor, box_head
from onnxforge.architectures.vision import detr_backbone, detr_masks, stages, vit
from onnxforge.graph import Value

_SCHEMA = family.schema(
    "detr",
    **stages.IMAGE,
    **family.both_sides(layers=6, heads=8, ffn_dim=2048),
    activation_function="relu",
    d_model=256,
    num_queries=100,
    position_embedding_type="sine",
    auxiliary_loss=False,
    use_timm_backbone=True,
    backbone="resnet50",
    backbone_config=None,
    backbone_kwargs=None,
    dilation=False,
)
# transformers fixes the rows of each table of learned positions.
_LEARNED_PLACES = 50


def _waves(net: Net, length: Value, size: int) -> Value:
    """Sines and cosines in turn, [length, size], of places that run up to one full turn."""
    g, last = net.g, net.g.Cast(length, to=np.float32)
    places = g.Cast(g.Range(1, g.Add(length, 1), 1), to=np.float32)
    turns = g.Mul(g.Div(places, g.Add(last, 1e-6)), 2 * math.pi)
    speeds = np.array(frequencies(size), np.float32).reshape(-1, 1)
    angles = g.Mul(g.Unsqueeze(turns, axes=[1, 2]), speeds)
    waves = g.Reshape(g.Concat(g.Sin(angles), g.Cos(angles), axis=2), [-1, size])
    return cast(net, waves, net.dtype)


def _sine_positions(net: Net, grid: Value, size: int) -> list[Value]:
    if size % 2:
        net.config.refuse("hidden_size", "sine positions need a multiple of 4")
    rows, columns = (_waves(net, net.g.Gather(grid, axis), size) for axis in (0, 1))
    return [net.g.Unsqueeze(rows, axes=[1]), columns]


def _learned_positions(net: Net, grid: Value, size: int) -> list[Value]:
    g = net.g
    rows, columns = (
        embedding(net[name], g.Range(0, g.Gather(grid, axis), 1), _LEARNED_PLACES, size)
        for axis, name in enumerate(("row_embeddings", "column_embeddings"))
    )
    return [columns, g.Unsqueeze(rows, axes=[1])]


def _positions(net: Net, grid: Value) -> Value:
    """A vector for each place, [1, places, hidden size]: half for its row, half for its column."""
    g, config, size = net.g, net.config, net.config.size("hidden_size")
    kinds = {"sine": _sine_positions, "learned": _learned_positions}
    if size % 2:
        config.refuse("hidden_size", "it must be even")
    halves = config.choice("position_embedding_type", kinds)(net, grid, size // 2)
    shape = g.Concat(grid, [size // 2], axis=0)
    return g.Reshape(g.Concat(*(g.Expand(half, shape) for half in halves), axis=2), [1, -1, size])


class _Placed(NamedTuple):
    """Tokens as values take them, and with their positions, as queries and keys do."""

    plain: Value
    placed: Value


def _attention(net: Net, positions: Value, memory: _Placed | None, x: Value) -> Value:
    """Attention of `x` to the memory, or without one to itself."""
    placed = net.g.Add(x, positions)
    source = _Placed(x, placed) if memory is None else memory
    sources = zip(BART_NAMES, (placed, source.placed, source.plain), strict=True)
    query, key, value = (project_query(net[name], states) for name, states in sources)
    return linear(net["out_proj"], attend(net, query, key, value), width(x))


class _DetrStates(NamedTuple):
    """The backbone's maps, the last as the encoder takes it, and what each half gives."""

    maps: list[Features]
    projected: Value
    memory: Value
    queries: Value


@dataclass(frozen=True)
class _Detr:
    """The base model and its tasks, with a norm before each sublayer or after each sum."""

    stack: family.BartStack

    def _layer(self, net: Net, x: Value, positions: Value, memory: _Placed | None) -> Value:
        sublayers: dict[str, Callable[[Value], Value]] = {
            "self_attn": partial(_attention, net["self_attn"], positions, None)
        }
        if memory is not None:
            sublayers["encoder_attn"] = partial(_attention, net["encoder_attn"], positions, memory)
        sublayers["final"] = partial(feed_forward, net, names=("fc1", "fc2"))
        for name, update in sublayers.items():
            x = self.stack.residual(net[f"{name}_layer_norm"], x, update)
        return x

    def _encode(self, net: Net, x: Value, positions: Value) -> Value:
        for layer in net["layers"].layers():
            x = self._layer(layer, x, positions, None)
        return family.norm(net["layernorm"], x) if self.stack.norm_first else x

    def _decode(self, net: Net, queries: Value, memory: _Placed) -> Value:
        """The states start at zero. The learned queries are their positions."""
        g = net.g
        zeros = g.Expand(np.zeros((), net.dtype), g.Shape(queries))
        x = vit.for_each_image(net, zeros, memory.plain)
        for layer in net["layers"].layers():
            x = self._layer(layer, x, queries, memory)
            if net.config.flag("auxiliary_loss"):
                # transformers passes the states that it norms for that loss on to the next layer.
                x = family.norm(net["layernorm"], x)
        return family.norm(net["layernorm"], x)

    def run(self, net: Net) -> _DetrStates:
        """Add the image, and run the base model `net`."""
        g, size = net.g, net.config.size("hidden_size")
        maps = detr_backbone.backbone_maps(net["backbone.conv_encoder.model"])
        projected = stages.slide(net["input_projection"], maps[-1].states, size, stages.POINT)
        positions = _positions(net["backbone.position_embedding"], grid_of(net, projected))
        encoder, decoder = (
            net[side].with_config(family.side_config(side, net.config))
            for side in ("encoder", "decoder")
        )
        memory = self._encode(encoder, to_tokens(net, projected), positions)
        shape = [net.config.size("num_queries"), size]
        queries = net.weight("query_position_embeddings.weight", shape, fan_in=1)
        placed = _Placed(memory, g.Add(memory, positions))
        answers = self._decode(decoder, g.Unsqueeze(queries, axes=[0]), placed)
        return _DetrStates(maps, projected, memory, answers)

    def object_detection(self, job: ModelBuild) -> FolderFiles:
        """For each query, the labels with one more for no object, and a box."""
        net = job.net()
        queries = self.run(net.base("model")).queries
        _query_output(net, "logits", _classes(net, queries))
        _query_output(net, "pred_boxes", box_head(net["bbox_predictor"], queries))
        return {"model.onnx": net.g}

    def feature_extraction(self, job: ModelBuild) -> FolderFiles:
        """The state of each query."""
        net = job.net()
        _query_output(net, "last_hidden_state", self.run(net.base("model")).queries)
        return {"model.onnx": net.g}

    def image_segmentation(self, job: ModelBuild) -> FolderFiles:
        """For each query, the labels and a mask."""
        net = job.net()
        maps, projected, memory, queries = self.run(net["detr.model"])
        _query_output(net, "logits", _classes(net["detr"], queries))
        masks, axes = detr_masks.predict_masks(net, queries, memory, projected, maps)
        net.output("pred_masks", masks, ["batch_size", *axes])
        return {"model.onnx": net.g}

    def tasks(self) -> dict[str, Task]:
        """The tasks that need no head of masks."""
        return {
            "object-detection": self.object_detection,
            "feature-extraction": self.feature_extraction,
        }


def _classes(net: Net, queries: Value) -> Value:
    return linear(net["class_labels_classifier"], queries, net.config.labels + 1)


def _query_output(net: Net, name: str, value: Value) -> None:
    net.output(name, value, ["batch_size", net.config.size("num_queries"), width(value)])


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    """The backbone is the ResNet of transformers, with one layer in each of four stages."""
    backbone = {
        "embedding_size": 8,
        "hidden_sizes": [8, 16, 24, 32],
        "depths": [1, 1, 1, 1],
        "out_features": ["stage1", "stage2", "stage3", "stage4"],
    }
    return {
        "hidden_size": sizes.hidden_size,
        **family.both_sides(sizes.layers, sizes.heads, 2 * sizes.hidden_size),
        "num_queries": 5,
        "image_size": 96,
        "use_timm_backbone": False,
        "use_pretrained_backbone": False,
        "backbone": None,
        "backbone_config": detr_backbone.RESNET_SCHEMA.document(backbone),
    }


def _processor(config: Config) -> FolderFiles:
    channels = detr_backbone.input_channels(config)
    return ImageProcessor("DetrImageProcessor")(config.with_values(num_channels=channels))


_NORM_LAST = _Detr(family.NORM_LAST)

DETR = Architecture(
    name="detr",
    summary="DETR: a transformer over a ResNet's map, with a learned query for each object.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks={**_NORM_LAST.tasks(), "image-segmentation": _NORM_LAST.image_segmentation},
    preprocessors=[_processor],
    # The head of masks needs the hidden size and the heads to sum to a multiple of 8.
    sizes=TinySizes(heads=8),
    without=("vocab_size",),
)

TABLE_TRANSFORMER = replace(
    DETR,
    name="table-transformer",
    summary="Table Transformer: DETR with norms before each sublayer.",
    schema=_SCHEMA.derive("table-transformer"),
    tasks=_Detr(family.NORM_FIRST).tasks(),
    sizes=TinySizes(),
)

ARCHITECTURES = [DETR, TABLE_TRANSFORMER]
