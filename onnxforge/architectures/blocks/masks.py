"""Masks, as a bias to add to attention scores of [batch, heads, queries, keys]."""

import numpy as np

from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# In float16 the lowest number would overflow when a score is added, and make a row of NaN.
_HIDDEN = {"float32": float(np.finfo(np.float32).min), "float16": -30000.0}


def hide(net: Net, visible: Value, bias: Value | None = None) -> Value:
    """`bias` or zero where `visible` holds, and elsewhere a number that softmax gives no weight."""
    shown = np.zeros((), net.dtype) if bias is None else bias
    return net.g.Where(visible, shown, np.array(_HIDDEN[net.dtype.name], net.dtype))


def real_tokens(net: Net, mask: Value) -> Value:
    """Whether each key is no padding, [batch, 1, 1, keys]."""
    return net.g.Unsqueeze(net.g.Cast(mask, to=np.bool_), axes=[1, 2])


def padding_bias(net: Net, mask: Value | None, bias: Value | None = None) -> Value | None:
    """Hide the keys that are padding. `bias`, if any, is what the others get."""
    return bias if mask is None else hide(net, real_tokens(net, mask), bias)


def causal_bias(
    net: Net, text: Text, window: int | None = None, bias: Value | None = None
) -> Value:
    """Hide padding, later tokens, and those that lie `window` or more tokens back."""
    if net.config.values.get("is_causal") is False:
        net.config.refuse("is_causal", "a decoder whose tokens see later ones is not implemented")
    g = net.g
    queries = g.Unsqueeze(text.query_indices(net), axes=[0, 1, 3])
    keys = text.key_indices(net)
    visible = g.LessOrEqual(keys, queries) if g.opset >= 12 else g.Not(g.Greater(keys, queries))
    if window is not None:
        visible = g.And(visible, g.Greater(keys, g.Sub(queries, window)))
    if text.mask is not None:
        visible = g.And(visible, real_tokens(net, text.mask))
    return hide(net, visible, bias)
