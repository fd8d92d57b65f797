"""Activations written out in simpler operators, and activations that follow each other."""

import math
from typing import Any

from onnxforge.patterns.stencil import NUMBERS, Stencil, pattern

_SHAPE = (2, 3, 8)


def activation(p: Stencil, x: Any) -> Any:
    """Add one of the activations that are fused into the node before them."""
    kind = p.choose(
        "activation", "relu", "clip", "clip_max", "leaky", "hard_sigmoid", "tanh", "elu"
    )
    return {
        "relu": lambda: p.Relu(x),
        "clip": lambda: p.Clip(x, min=-0.5, max=1.0),
        "clip_max": lambda: p.Clip(x, max=0.5),
        "leaky": lambda: p.LeakyRelu(x, alpha=p.choose("alpha", 0.25, None)),
        "hard_sigmoid": lambda: p.HardSigmoid(x, alpha=p.choose("alpha", 0.25, None)),
        "tanh": lambda: p.Tanh(x),
        "elu": lambda: p.Elu(x, alpha=p.choose("alpha", 0.25, None)),
    }[kind]()


def _times_half(p: Stencil, x: Any, gate: Any) -> Any:
    half = p.choose("half", 0.5, 0.75)
    order = p.choose("halved", "last", "input", "gate")
    if order == "input":
        return p.Mul(p.Mul(x, half), gate)
    return p.Mul(x, p.Mul(gate, half)) if order == "gate" else p.Mul(p.Mul(x, gate), half)


def _erf_gelu(p: Stencil, x: Any) -> Any:
    scaled = p.Mul(x, math.sqrt(0.5)) if p.flag("multiplied") else p.Div(x, math.sqrt(2))
    return _times_half(p, x, p.Add(p.share(p.Erf(scaled)), p.choose("one", 1, 2)))


@pattern
def gelu(p: Stencil) -> Any:
    """Gelu by Erf."""
    return _erf_gelu(p, p.start(_SHAPE, any_rank=True))


@pattern
def gelu_tanh(p: Stencil) -> Any:
    """Gelu by its approximation with Tanh."""
    x = p.start(_SHAPE, any_rank=True)
    root, factor = 0.7978845608028654, p.choose("factor", 0.044715, 0.4)
    if p.flag("factored"):
        inner = p.Mul(p.Mul(x, root), p.Add(p.Mul(p.Mul(x, factor), x), 1))
    else:
        inner = p.Mul(p.Add(x, p.Mul(p.Pow(x, p.choose("power", 3, 2)), factor)), root)
    return _times_half(p, x, p.Add(p.share(p.Tanh(inner)), 1))


@pattern
def bias_gelu(p: Stencil) -> Any:
    """A bias, then Gelu."""
    x = p.start(_SHAPE, any_rank=True)
    biased = p.Add(x, p.weight(p.along("bias", x)))
    form = p.choose("gelu", "erf", "operator", "tanh")
    if form == "erf":
        return _erf_gelu(p, biased)
    return p.Gelu(biased, approximate="tanh" if form == "tanh" else None)


@pattern
def swish(p: Stencil) -> Any:
    """x times the Sigmoid of a multiple of x."""
    x = p.start(_SHAPE, any_rank=True)
    alpha = p.choose("alpha", 1.702, None, -1)
    gate = p.share(p.Sigmoid(x if alpha is None else p.Mul(x, alpha)))
    y = p.Mul(p.data(x.shape) if p.flag("other_input") else x, gate)
    return p.Mul(y, p.data(p.along("gate", x))) if p.flag("gated") else y


@pattern
def hard_swish(p: Stencil) -> Any:
    """HardSwish by Clip, or by HardSigmoid."""
    x = p.start(_SHAPE, any_rank=True)
    if p.flag("hard_sigmoid"):
        return p.Mul(x, p.HardSigmoid(x, alpha=p.choose("alpha", 1 / 6, 0.2), beta=0.5))
    gate = p.Clip(p.Add(x, p.choose("shift", 3, 2)), min=0.0, max=p.choose("max", 6.0, 5.0))
    return p.Div(p.Mul(x, p.share(gate)), 6)


@pattern
def mish(p: Stencil) -> Any:
    """Mish by Tanh and Softplus."""
    x = p.start(_SHAPE, any_rank=True)
    soft = p.Log(p.Add(p.Exp(x), p.choose("one", 1, 2))) if p.flag("by_exp") else p.Softplus(x)
    return p.Mul(x, p.Tanh(p.share(soft)))


@pattern
def leaky_relu(p: Stencil) -> Any:
    """LeakyRelu by Max, or by Where."""
    x = p.start(_SHAPE, any_rank=True)
    scaled = p.Mul(x, p.choose("slope", 0.25, 2, -0.5))
    if p.flag("where"):
        return p.Where(p.Greater(x, p.choose("threshold", 0, 1)), x, scaled)
    return p.Max(x, p.share(scaled))


@pattern
def relu_clip(p: Stencil) -> Any:
    """Relu, then Clip."""
    x = p.start(_SHAPE, (*NUMBERS, "int8"), any_rank=True)
    low, high = p.choose("min", -1.0, 1.0, None), p.choose("max", 3.0, -1.0, None)
    if p.flag("clip_first"):
        return p.Relu(p.Clip(x, min=low, max=high))
    first = p.Clip(x, min=-2.0, max=-1.0) if p.flag("two_clips") else p.Relu(x)
    return p.Clip(p.share(first), min=low, max=high)


@pattern
def min_max(p: Stencil) -> Any:
    """Clip by Max and Min."""
    x = p.start(_SHAPE, NUMBERS, any_rank=True)
    low = p.choose("low", 0, 3)
    return p.Min(p.share(p.Max(x, low)), p.weight(p.along("high", x), 1, 2))


@pattern
def softmax(p: Stencil) -> Any:
    """Softmax by Exp and ReduceSum."""
    x = p.start(_SHAPE, any_rank=True)
    axis = p.choose("axis", -1, 0)
    if not p.flag("unshifted"):
        x = p.Sub(x, p.ReduceMax(x, axes=[p.choose("max_axis", axis, -2)]))
    powers = p.share(p.Exp(x))
    y = p.Div(powers, p.ReduceSum(powers, axes=[axis]))
    return p.Log(y) if p.flag("log") else y


@pattern
def bias_softmax(p: Stencil) -> Any:
    """A mask is added, then Softmax."""
    x = p.start((2, 3, 4, 4), any_rank=True)
    masked = p.share(p.Add(x, p.data(p.along("mask", x))))
    y = p.Softmax(masked, axis=p.choose("axis", -1, 1, None))
    return p.Log(y) if p.flag("log") else y
