"""Moving between [batch, tokens, width] and heads of [batch, heads, tokens, head size]."""

from onnxforge.architectures.blocks.fusion import made_by
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


def split_heads(net: Net, x: Value, heads: int, size: int | None = None) -> Value:
    """From [batch, tokens, ...] to heads of `size`, which by default share the last axis."""
    shape = [0, 0, heads, size or width(x) // heads]
    return net.g.Transpose(net.g.Reshape(x, shape), perm=SWAP_HEADS_AND_TOKENS)


def merge_heads(net: Net, x: Value, size: int) -> Value:
    """From heads back to [batch, tokens, size]."""
    return net.g.Reshape(net.g.Transpose(x, perm=SWAP_HEADS_AND_TOKENS), [0, 0, size])


def as_tokens(net: Net, x: Value) -> Value:
    """Heads as [batch, tokens, heads * head size], with no node if they were split from that."""
    size = width(x, 1) * width(x)
    if swapped := made_by(x, "Transpose", perm=SWAP_HEADS_AND_TOKENS):
        whole = made_by(swapped[0], "Reshape")
        if whole and whole[0].shape == (x.shape[0], x.shape[2], size):
            return whole[0]
        return net.g.Reshape(swapped[0], [0, 0, size])
    return merge_heads(net, x, size)


def repeat_heads(net: Net, x: Value, heads: int, broadcasts: bool = True) -> Value:
    """Repeat each key or value head for its group. A lone head stays, if it `broadcasts`."""
    g, own = net.g, width(x, 1)
    if own == heads or (own == 1 and broadcasts):
        return x
    if net.style != "export":
        return g.Gather(x, [head * own // heads for head in range(heads)], axis=1)
    groups = g.Expand(g.Unsqueeze(x, axes=[2]), [1, 1, heads // own, 1, 1])
    return g.Reshape(groups, [0, heads, -1, width(x)])
