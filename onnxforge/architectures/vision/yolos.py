"""YOLOS: ViT with a learned token for each object, and positions that fit any image."""

import math
from typing import Any

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.images import Features, grid_of, to_tokens
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import TO_THE_END, width
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.tasks.image import (
    TINY_IMAGE_SIZE,
    ImageModel,
    ImageProcessor,
    box_head,
    feature_extraction,
    perceptron,
)
from onnxforge.architectures.vision import vit
from onnxforge.graph import Value


def _layers(net: Net, x: Value, grid: Value, positions: int) -> Value:
    """ViT's layers, with further positions added between them if the settings ask for that."""
    g, config, size = net.g, net.config, width(x)
    gaps = config.size("num_hidden_layers") - 1
    between = None
    if gaps and config.flag("use_mid_position_embeddings"):
        table = net.weight("mid_position_embeddings", [gaps, 1, positions, size], fan_in=size)
        between = vit.fit_positions(net, g.Squeeze(table, axes=[1]), grid)
    for index in range(gaps + 1):
        x = vit.layer(net["layer"][index], x)
        if between is not None and index < gaps:
            x = g.Add(x, g.Gather(between, index, axis=0))
    return x


def _body(net: Net, image: Value) -> Features:
    g, config, embeddings = net.g, net.config, net["embeddings"]
    objects = config.size("num_detection_tokens")
    positions = 1 + math.prod(vit.trained_grid(config)) + objects
    patches = vit.patch_map(embeddings["patch_embeddings.projection"], image)
    grid = grid_of(net, patches)
    x = vit.after_tokens(embeddings, ("cls_token",), to_tokens(net, patches))
    detectors = embeddings.weight("detection_tokens", [1, objects, width(x)], fan_in=width(x))
    x = g.Concat(x, vit.for_each_image(net, detectors, x), axis=1)
    x = g.Add(x, vit.fit_positions(net, vit.position_table(embeddings, positions), grid))
    x = layer_norm(net["layernorm"], _layers(net["encoder"], x, grid, positions))
    return vit.any_size_features(config, x, others=1 + objects)


_MODEL = ImageModel("vit", _body)


def _object_detection(job: ModelBuild) -> FolderFiles:
    """For each detection token, the labels with one more for no object, and a box."""
    net = job.net()
    g, objects = net.g, job.config.size("num_detection_tokens")
    detectors = g.Slice(_MODEL.features(net).states, [-objects], [TO_THE_END], [1])
    logits = perceptron(net["class_labels_classifier"], detectors, job.config.labels + 1)
    boxes = box_head(net["bbox_predictor"], detectors)
    for name, value in (("logits", logits), ("pred_boxes", boxes)):
        net.output(name, value, ["batch_size", objects, width(value)])
    return {"model.onnx": g}


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    image_size = [TINY_IMAGE_SIZE, TINY_IMAGE_SIZE * 3 // 2]
    return {**vit.tiny(sizes), "image_size": image_size, "num_detection_tokens": 10}


YOLOS = Architecture(
    name="yolos",
    summary="YOLOS: ViT with detection tokens, and positions that are interpolated to the image.",
    schema=vit.SCHEMA.derive(
        "yolos", image_size=[512, 864], num_detection_tokens=100, use_mid_position_embeddings=True
    ),
    tiny=_tiny,
    tasks={"object-detection": _object_detection, "feature-extraction": feature_extraction(_MODEL)},
    preprocessors=[ImageProcessor("YolosImageProcessor")],
    without=("vocab_size",),
)

ARCHITECTURES = [YOLOS]
