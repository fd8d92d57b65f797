"""Masks, as a bias to add to attention scores of [batch, heads, queries, keys]."""

from dataclasses import dataclass

import numpy as np

from onnxforge.architectures.blocks.shapes import TO_THE_END
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# In float16 the lowest number would overflow when a score is added, and make a row of NaN.
_HIDDEN = {"float32": float(np.finfo(np.float32).min), "float16": -30000.0, "bfloat16": -3e38}
# onnxruntime's Attention takes the lowest float for minus infinity, which changes a hidden row.
_HIDDEN_FROM_OPERATOR = -1e30


@dataclass(frozen=True)
class MaskMeaning:
    """What a bias hides, for the operators that can hide it themselves.

    Attributes:
        padding: The mask of [batch, keys], if the bias hides its padding and does nothing else.
        is_causal: Whether it is the mask of a decoder that has no encoder.
        window: How many tokens a query of that decoder sees, itself included.
    """

    padding: Value | None = None
    is_causal: bool = False
    window: int | None = None


def meaning_of(net: Net, bias: Value | None) -> MaskMeaning:
    """What is known of a bias, if this module made it."""
    meaning: MaskMeaning = net.notes.get(("mask", id(bias)), MaskMeaning())
    return meaning


def _meaning(net: Net, bias: Value, meaning: MaskMeaning) -> Value:
    net.notes["mask", id(bias)] = meaning
    return bias


def hide(net: Net, visible: Value, bias: Value | None = None) -> Value:
    """`bias` or zero where `visible` holds, and elsewhere a number that softmax gives no weight."""
    shown = np.zeros((), net.dtype) if bias is None else bias
    hidden = _HIDDEN[net.dtype.name]
    if net.style == "fused":
        hidden = max(hidden, _HIDDEN_FROM_OPERATOR)
    return net.g.Where(visible, shown, np.array(hidden, net.dtype))


def real_tokens(net: Net, mask: Value) -> Value:
    """Whether each key is no padding, [batch, 1, 1, keys]."""
    return net.g.Unsqueeze(net.g.Cast(mask, to=np.bool_), axes=[1, 2])


def padding_bias(net: Net, mask: Value | None, bias: Value | None = None) -> Value | None:
    """Hide the keys that are padding. `bias`, if any, is what the others get."""
    if mask is None:
        return bias
    if net.style == "export":
        g = net.g
        real = g.Cast(g.Unsqueeze(g.Unsqueeze(mask, axes=[1]), axes=[2]), to=net.dtype)
        hidden = g.Mul(g.Sub(1.0, real), _HIDDEN[net.dtype.name])
        # Optimisers look for the Slice with which transformers fits a mask to the keys.
        return hidden if bias is None else g.Add(bias, g.Slice(hidden, [0], [TO_THE_END], [3]))
    if bias is not None:
        return hide(net, real_tokens(net, mask), bias)
    return _meaning(net, hide(net, real_tokens(net, mask)), MaskMeaning(padding=mask))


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
    meaning = MaskMeaning(is_causal=text.memory is None, window=window)
    return _meaning(net, hide(net, visible, bias), meaning)
