"""DPT: a ViT whose layers become maps of several sizes, fused from the coarsest to the finest."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from onnxforge.architectures.architecture import Architecture, FolderFiles, TinySizes
from onnxforge.architectures.blocks.activations import activation
from onnxforge.architectures.blocks.images import (
    SIDES,
    Features,
    Window,
    batch_norm,
    doubled,
    grid_of,
    resize,
    side_after,
    to_map,
    to_tokens,
)
from onnxforge.architectures.blocks.layers import conv_transpose, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import TO_THE_END, width
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import ModelBuild, Net
from onnxforge.architectures.tasks.image import (
    ImageModel,
    ImageProcessor,
    feature_extraction,
    image_input,
    segmentation_tasks,
)
from onnxforge.architectures.vision import dpt_hybrid, stages, vit
from onnxforge.graph import Value

_BASE = "dpt"
_SQUARE = Window(kernel=3, stride=1, padding=1)
_HYBRID_LEVELS = [0, 1]
# transformers fixes these widths in the head of depth.
_PROJECTED_WIDTH, _LAST_WIDTH = 256, 32
# Seeded weights of the last convolution lean upwards, or the ReLU after it may leave only zeros.
_DEPTH_WEIGHTS = (-0.15, 0.3)

_SCHEMA = Schema(
    "dpt",
    defaults={
        **vit.SCHEMA.defaults,
        "image_size": 384,
        "backbone_out_indices": [2, 5, 8, 11],
        "readout_type": "project",
        "reassemble_factors": [4, 2, 1, 0.5],
        "neck_hidden_sizes": [96, 192, 384, 768],
        "fusion_hidden_size": 256,
        "head_in_index": -1,
        "use_batch_norm_in_fusion_residual": False,
        "use_bias_in_fusion_residual": None,
        "add_projection": False,
        "is_hybrid": False,
        "backbone_config": None,
    },
    only={"backbone": (None,)},
)


class _DptStates(NamedTuple):
    """What each layer gives, the grid of the patches, and a hybrid model's finer maps."""

    layers: list[Value]
    grid: Value
    maps: list[Value]


def _patches(net: Net, image: Value) -> tuple[Value, list[Value]]:
    """The map of the patches, and the finer maps from which a hybrid model makes it."""
    config = net.config
    if not config.flag("is_hybrid"):
        if config.get("backbone_config") is not None:
            config.refuse("backbone_config", "only the backbone of is_hybrid is implemented")
        return vit.patch_map(net["patch_embeddings.projection"], image), []
    if config.size("patch_size") != dpt_hybrid.STRIDE:
        config.refuse("patch_size", f"the backbone makes patches of {dpt_hybrid.STRIDE}")
    if config.get("readout_type") != "project":
        config.refuse("readout_type", 'a hybrid model needs "project"')
    *finer, x = dpt_hybrid.stage_maps(net["backbone.bit"], image)
    return stages.slide(net["projection"], x, config.size("hidden_size"), stages.POINT), finer


def _patch_window(config: Config) -> Window:
    """A hybrid model pads what is left of a side to a patch. Any other drops it."""
    patch = config.size("patch_size")
    return Window(1 if config.flag("is_hybrid") else patch, patch)


def _encode(net: Net, image: Value, depth: int) -> _DptStates:
    """Run the first `depth` layers."""
    config, embeddings = net.config, net["embeddings"]
    rows, columns = vit.trained_grid(config)
    if rows != columns:
        config.refuse("image_size", "the positions need a square of patches")
    patches, maps = _patches(embeddings, image)
    grid = grid_of(net, patches)
    positions = vit.position_table(embeddings, 1 + rows * columns)
    x = vit.after_tokens(embeddings, ("cls_token",), to_tokens(net, patches))
    states = [net.g.Add(x, vit.fit_positions(net, positions, grid, "linear"))]
    for layer in net["encoder.layer"].layers()[:depth]:
        states.append(vit.layer(layer, states[-1]))
    return _DptStates(states[1:], grid, maps)


def _body(net: Net, image: Value) -> Features:
    x = _encode(net, image, net.config.size("num_hidden_layers")).layers[-1]
    rows, columns = (side_after(side, [_patch_window(net.config)]) for side in SIDES)
    return Features(layer_norm(net["layernorm"], x), [f"( {rows} ) * ( {columns} ) + 1", width(x)])


def _projected(net: Net, patches: Value, x: Value) -> Value:
    g = net.g
    token = g.Expand(g.Slice(x, [0], [1], [1]), g.Shape(patches))
    return activation(net, linear(net[0], g.Concat(patches, token, axis=2), width(x)))


# How the patches take in the class token, which is the first of `x`.
_READOUTS: Mapping[str, Callable[[Net, Value, Value], Value]] = {
    "project": _projected,
    "add": lambda net, patches, x: net.g.Add(patches, net.g.Slice(x, [0], [1], [1])),
    "ignore": lambda net, patches, x: patches,
}


def _rescaling(config: Config) -> tuple[int, int]:
    """By how much a level's map is enlarged, and by how much it is shrunk."""
    name = "reassemble_factors"
    factor = config.number(name)
    if factor >= 1:
        return config.size(name) if factor > 1 else 1, 1
    if factor < 1e-6:
        config.refuse(name, "it must be above zero")
    return 1, int(1 / factor)


def _reassembled(net: Net, index: int, x: Value, grid: Value) -> Value:
    """One layer's tokens as the map of the level `index`, whose settings `net` reads."""
    config, layer = net.config, net["layers"][index]
    read_out = config.choice("readout_type", _READOUTS)
    x = read_out(net["readout_projects"][index], net.g.Slice(x, [1], [TO_THE_END], [1]), x)
    size, (up, down) = config.size("neck_hidden_sizes"), _rescaling(config)
    x = stages.slide(layer["projection"], to_map(net, x, grid), size, stages.POINT)
    if config.number("reassemble_factors") < 1:
        return stages.slide(layer["resize"], x, size, _SQUARE._replace(stride=down))
    return conv_transpose(layer["resize"], x, size, up) if up > 1 else x


def _residual(net: Net, x: Value) -> Value:
    config, update = net.config, x
    has_norm, name = config.flag("use_batch_norm_in_fusion_residual"), "use_bias_in_fusion_residual"
    has_bias = not has_norm if config.get(name) is None else config.flag(name)
    for number in (1, 2):
        module = net[f"convolution{number}"]
        update = stages.slide(module, net.g.Relu(update), width(x, 1), _SQUARE, has_bias)
        update = batch_norm(net[f"batch_norm{number}"], update) if has_norm else update
    return net.g.Add(update, x)


def _fuse(net: Net, coarser: Value | None, x: Value) -> Value:
    """Add a level's map to what the coarser ones gave, and double the size."""
    if coarser is not None:
        fitted = resize(net, x, grid_of(net, coarser), "linear")
        x = net.g.Add(coarser, _residual(net["residual_layer1"], fitted))
    x = doubled(net, _residual(net["residual_layer2"], x))
    return stages.slide(net["projection"], x, width(x, 1), stages.POINT)


def _tapped_layers(config: Config, count: int) -> list[int]:
    """The layers that become maps. transformers takes them in the model's order."""
    listed = config.get("backbone_out_indices")
    # The first levels of a hybrid model come from its backbone, and their entries are not read.
    skipped = len(_HYBRID_LEVELS) if config.flag("is_hybrid") else 0
    if (
        skipped
        and config.with_defaults(neck_ignore_stages=_HYBRID_LEVELS).get("neck_ignore_stages")
        != _HYBRID_LEVELS
    ):
        config.refuse("neck_ignore_stages", f"a hybrid model needs {_HYBRID_LEVELS}")
    named = listed[skipped:] if isinstance(listed, list) else []
    tapped = [index for index in range(config.size("num_hidden_layers")) if index in named]
    if not tapped or skipped + len(tapped) != count:
        config.refuse("backbone_out_indices", f"it must name {count} layers, one for each level")
    return tapped


def _fused(net: Net) -> Features:
    """The map that a head reads. Its axes are the sides of the answer, which has twice its size."""
    config, count = net.config, len(net.config.sizes("neck_hidden_sizes"))
    levels = stages.per_stage(config, count, ("neck_hidden_sizes", "reassemble_factors"))
    if not -count <= config.integer("head_in_index") < count:
        config.refuse("head_in_index", f"there are {count} levels")
    steps, tapped = config.integer("head_in_index") % count + 1, _tapped_layers(config, count)
    layers, grid, maps = _encode(net.base(_BASE), image_input(net), tapped[-1] + 1)

    def fuse(step: int, coarser: Value | None) -> Value:
        index, size = count - 1 - step, config.size("fusion_hidden_size")
        module = net["neck.reassemble_stage"].with_config(levels[index])
        if index >= len(maps):
            x = _reassembled(module, index, layers[tapped[index - len(maps)]], grid)
        elif width(x := maps[index], 1) != levels[index].size("neck_hidden_sizes"):
            config.refuse("neck_hidden_sizes", "the first two must be the backbone's widths")
        x = stages.slide(net["neck.convs"][index], x, size, _SQUARE, bias=False)
        return _fuse(net["neck.fusion_stage.layers"][step], coarser, x)

    x = fuse(0, None)
    for step in range(1, steps):
        x = fuse(step, x)
    up, down = _rescaling(levels[-1])
    windows = [_patch_window(config), _SQUARE._replace(stride=down)]
    return Features(x, [f"( {side_after(side, windows)} ) * {up * 2 << steps}" for side in SIDES])


def _depth_estimation(job: ModelBuild) -> FolderFiles:
    net = job.net()
    g, config, head = net.g, net.config, net["head.head"]
    x, lengths = _fused(net)
    if config.flag("add_projection"):
        if width(x, 1) != _PROJECTED_WIDTH:
            config.refuse("add_projection", f"it needs a fusion_hidden_size of {_PROJECTED_WIDTH}")
        x = g.Relu(stages.slide(net["head.projection"], x, _PROJECTED_WIDTH, _SQUARE))
    if width(x, 1) < 2:
        config.refuse("fusion_hidden_size", "the head of depth halves it")
    x = doubled(net, stages.slide(head[0], x, width(x, 1) // 2, _SQUARE))
    x = g.Relu(stages.slide(head[2], x, _LAST_WIDTH, _SQUARE))
    head[4].parameter("weight", [1, _LAST_WIDTH, 1, 1], _DEPTH_WEIGHTS)
    depth = g.Squeeze(g.Relu(stages.slide(head[4], x, 1, stages.POINT)), axes=[1])
    net.output("predicted_depth", depth, ["batch_size", *lengths])
    return {"model.onnx": g}


def _segment(net: Net) -> Features:
    head, labels = net["head.head"], net.config.labels
    x, lengths = _fused(net)
    x = net.g.Relu(batch_norm(head[1], stages.slide(head[0], x, width(x, 1), _SQUARE, bias=False)))
    return Features(
        doubled(net, stages.slide(head[4], x, labels, stages.POINT)), [labels, *lengths]
    )


def _tiny(sizes: TinySizes) -> dict[str, Any]:
    """A level for each of the last four layers. Fewer layers leave out the finest levels."""
    levels = min(sizes.layers, 4)
    return {
        **vit.tiny(sizes),
        "backbone_out_indices": list(range(sizes.layers))[-levels:],
        "reassemble_factors": [4, 2, 1, 0.5][-levels:],
        "neck_hidden_sizes": [8, 16, 24, 32][-levels:],
        "fusion_hidden_size": 16,
    }


DPT = Architecture(
    name="dpt",
    summary="DPT: a ViT whose layers become maps of four sizes, which convolutions fuse.",
    schema=_SCHEMA,
    tiny=_tiny,
    tasks={
        "depth-estimation": _depth_estimation,
        "feature-extraction": feature_extraction(ImageModel(_BASE, _body)),
        **segmentation_tasks(_segment),
    },
    preprocessors=[ImageProcessor("DPTImageProcessor")],
    sizes=TinySizes(layers=4),
    without=("vocab_size",),
)

ARCHITECTURES = [DPT]
