"""SegFormer: stages of transformer layers whose keys come from a smaller map."""

from typing import Any

from onnxforge.architectures.architecture import Architecture, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.attention import (
    BERT_NAMES,
    attend,
    project_key_value,
    project_query,
)
from onnxforge.architectures.blocks.images import (
    SIDES,
    Features,
    Window,
    batch_norm,
    channels_first,
    channels_last,
    grid_of,
    map_features,
    resize,
    side_after,
    to_map,
    to_tokens,
)
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.image import (
    ImageModel,
    ImageProcessor,
    classifier_tasks,
    image_input,
    segmentation_tasks,
)
from onnxforge.architectures.vision import stages
from onnxforge.graph import Value

_BASE = "segformer"
_PER_STAGE = ("patch_sizes", "strides", "sr_ratios", "num_attention_heads", "mlp_ratios")


def _norm(net: Net, x: Value) -> Value:
    """transformers leaves the epsilon at torch's default, whatever `layer_norm_eps` says."""
    return layer_norm(net, x, epsilon=TORCH_EPSILON)


def _attention(net: Net, x: Value, grid: Value) -> Value:
    own, ratio, source = net["self"], net.config.size("sr_ratios"), x
    if ratio > 1:
        reduced = stages.slide(own["sr"], to_map(net, x, grid), width(x), Window(ratio, ratio))
        source = _norm(own["layer_norm"], to_tokens(net, reduced))
    keys_and_values = project_key_value(own, source, BERT_NAMES)
    mixed = attend(own, project_query(own["query"], x), *keys_and_values)
    return linear(net["output.dense"], mixed, width(x))


def _feed_forward(net: Net, x: Value, grid: Value) -> Value:
    """The convolution in its middle is all that tells the model where a token is."""
    wide = linear(net["dense1"], x, stages.widened(net.config, "mlp_ratios"))
    spread = stages.depthwise(net["dwconv.dwconv"], to_map(net, wide, grid), kernel=3)
    return linear(net["dense2"], activation(net, to_tokens(net, spread)), width(x))


def _stage_configs(config: Config) -> list[Config]:
    return stages.stage_configs(config, config.size("num_encoder_blocks"), *_PER_STAGE)


def _window(stage: Config) -> Window:
    kernel = stage.size("patch_sizes")
    return Window(kernel, stage.size("strides"), padding=kernel // 2)


def _stage(net: Net, index: int, x: Value) -> Value:
    g, patches = net.g, net["patch_embeddings"][index]
    x = stages.slide(patches["proj"], x, net.config.size("hidden_size"), _window(net.config))
    grid = grid_of(net, x)
    x = _norm(patches["layer_norm"], to_tokens(net, x))
    for layer in net["block"][index].layers():
        x = g.Add(x, _attention(layer["attention"], _norm(layer["layer_norm_1"], x), grid))
        x = g.Add(x, _feed_forward(layer["mlp"], _norm(layer["layer_norm_2"], x), grid))
    return to_map(net, _norm(net["layer_norm"][index], x), grid)


def _maps(net: Net, x: Value) -> list[Value]:
    """What each stage gives."""
    maps = []
    for index, config in enumerate(_stage_configs(net.config)):
        x = _stage(net["encoder"].with_config(config), index, x)
        maps.append(x)
    return maps


def _body(net: Net, image: Value) -> Features:
    x, windows = _maps(net, image)[-1], [_window(stage) for stage in _stage_configs(net.config)]
    if net.config.flag("reshape_last_stage"):
        return map_features(x, windows)
    places = " * ".join(f"( {side_after(side, windows)} )" for side in SIDES)
    return Features(to_tokens(net, x), [places, width(x, 1)])


def _head(net: Net, x: Value) -> Value:
    places = [2, 3] if net.config.flag("reshape_last_stage") else [1]
    pooled = net.g.ReduceMean(x, axes=places, keepdims=0)
    return linear(net["classifier"], pooled, net.config.labels)


def _segment(net: Net) -> Features:
    """The labels of each place in the first stage's map, from the maps of all stages."""
    g, config, head = net.g, net.config, net["decode_head"]
    if not config.flag("reshape_last_stage"):
        config.refuse("reshape_last_stage", "segmentation needs the last stage as a map")
    size = config.size("decoder_hidden_size")
    maps = [
        channels_first(net, linear(head["linear_c"][index]["proj"], channels_last(net, x), size))
        for index, x in enumerate(_maps(net.base(_BASE), image_input(net)))
    ]
    enlarged = [resize(net, x, grid_of(net, maps[0]), "linear") for x in reversed(maps[1:])]
    x = g.Concat(*enlarged, maps[0], axis=1)
    x = stages.slide(head["linear_fuse"], x, size, stages.POINT, bias=False)
    x = g.Relu(batch_norm(head["batch_norm"], x))
    x = stages.slide(head["classifier"], x, config.labels, stages.POINT)
    return map_features(x, [_window(_stage_configs(config)[0])])


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    """The first stage has half of the heads, and they have the same size as in the second."""
    heads = [(sizes.heads + 1) // 2, sizes.heads]
    head_size = max(sizes.hidden_size // sizes.heads, 1)
    return {
        **stages.tiny(sizes),
        "num_encoder_blocks": stages.TINY_STAGES,
        "hidden_sizes": [heads[0] * head_size, sizes.hidden_size],
        "num_attention_heads": heads,
        "patch_sizes": [7, 3],
        "strides": [4, 2],
        "sr_ratios": [2, 1],
        "mlp_ratios": [4, 4],
        "decoder_hidden_size": sizes.hidden_size,
    }


SEGFORMER = Architecture(
    name="segformer",
    summary="SegFormer: stages of attention to a reduced map, over patches that overlap.",
    schema=Schema(
        "segformer",
        defaults={
            **stages.IMAGE,
            "num_encoder_blocks": 4,
            "hidden_sizes": [32, 64, 160, 256],
            "depths": [2, 2, 2, 2],
            "num_attention_heads": [1, 2, 5, 8],
            "patch_sizes": [7, 3, 3, 3],
            "strides": [4, 2, 2, 2],
            "sr_ratios": [8, 4, 2, 1],
            "mlp_ratios": [4, 4, 4, 4],
            "hidden_act": "gelu",
            "decoder_hidden_size": 256,
            "reshape_last_stage": True,
        },
    ),
    tiny=_tiny,
    tasks={
        **segmentation_tasks(_segment),
        **classifier_tasks(ImageModel(_BASE, _body), _head),
    },
    preprocessors=[ImageProcessor("SegformerImageProcessor")],
    without=("vocab_size",),
)

ARCHITECTURES = [SEGFORMER]
