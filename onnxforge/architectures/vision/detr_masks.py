"""DETR's head of masks: each query's attention over the map, enlarged through the backbone's."""

from onnxforge.architectures.blocks.attention import project_query, scores
from onnxforge.architectures.blocks.images import Features, Window, grid_of, group_norm, resize
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.architectures.vision import stages
from onnxforge.graph import Value

_GROUPS = 8
_SQUARE = Window(kernel=3, stride=1, padding=1)
_FINER_MAPS = 3


def _widths(config: Config) -> list[int]:
    """Those of the five convolutions that have a norm."""
    size, heads = config.size("hidden_size"), config.size("num_attention_heads")
    widths = [size + heads, *(size >> halvings for halvings in range(1, 5))]
    if widths[0] % _GROUPS:
        config.refuse(
            "hidden_size", f"for masks, its sum with {heads} heads must be a multiple of 8"
        )
    if any(not count or count % min(_GROUPS, count) for count in widths):
        config.refuse(
            "hidden_size", "for masks, each of its 4 halvings must be 1 to 7 or a multiple of 8"
        )
    return widths


def _attention_maps(net: Net, queries: Value, memory: Value, grid: Value) -> Value:
    """A map for each image and query, with a channel for each head. One softmax spans them all."""
    g = net.g
    logits = scores(
        net, project_query(net["q_linear"], queries), project_query(net["k_linear"], memory)
    )
    weights = g.Softmax(g.Reshape(g.Transpose(logits, perm=[0, 2, 1, 3]), [0, 0, -1]), axis=2)
    return g.Reshape(weights, g.Concat([-1, width(logits, 1)], grid, axis=0))


def _for_each_query(net: Net, x: Value) -> Value:
    g = net.g
    copies = g.Expand(g.Unsqueeze(x, axes=[1]), [1, net.config.size("num_queries"), 1, 1, 1])
    return g.Reshape(copies, g.Concat([-1, width(x, 1)], grid_of(net, x), axis=0))


def predict_masks(
    net: Net, queries: Value, memory: Value, projected: Value, maps: list[Features]
) -> Features:
    """The logits of a mask for each query, at the size of the finest of the backbone's `maps`.

    `projected` is the map that went into the encoder, and `memory` is what came out.
    """
    g, head, widths = net.g, net["mask_head"], _widths(net.config)
    if len(maps) < _FINER_MAPS:
        name = "backbone_config" if net.config.get("backbone_config") else "backbone_kwargs"
        net.config.refuse(name, f"masks need {_FINER_MAPS} or more maps of the backbone")

    def layer(number: int, x: Value) -> Value:
        size = widths[number - 1]
        x = stages.slide(head[f"lay{number}"], x, size, _SQUARE)
        return g.Relu(group_norm(head[f"gn{number}"], x, min(_GROUPS, size)))

    attention = _attention_maps(net["bbox_attention"], queries, memory, grid_of(net, projected))
    x = layer(2, layer(1, g.Concat(_for_each_query(net, projected), attention, axis=1)))
    for number, (finer, _) in enumerate(reversed(maps[:_FINER_MAPS]), start=1):
        adapted = stages.slide(head[f"adapter{number}"], finer, width(x, 1), stages.POINT)
        enlarged = resize(net, x, grid_of(net, adapted), "nearest")
        x = layer(number + 2, g.Add(_for_each_query(net, adapted), enlarged))
    x, count = stages.slide(head["out_lay"], x, 1, _SQUARE), net.config.size("num_queries")
    masks = g.Reshape(x, g.Concat([-1, count], grid_of(net, x), axis=0))
    return Features(masks, [count, *maps[0].axes[1:]])
