"""Activation functions, by the names that configurations give them."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from onnxforge.architectures.blocks.fusion import microsoft, without_bias
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

_FIRST_OPSET_WITH_HARD_SWISH = 14


def gelu(net: Net, x: Value) -> Value:
    """x times the normal distribution's probability of a value below x."""
    g = net.g
    if net.style == "fused":
        net.use_style()
        return g.Gelu(x)
    if net.style == "onnxruntime":
        product, bias = without_bias(x)
        return microsoft(net, "Gelu" if bias is None else "BiasGelu", product, bias, like=x)
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


def gelu_tanh(net: Net, x: Value) -> Value:
    """The approximation of `gelu` by a hyperbolic tangent."""
    g = net.g
    if net.style == "fused":
        net.use_style()
        return g.Gelu(x, approximate="tanh")
    if net.style == "onnxruntime":
        return microsoft(net, "FastGelu", *without_bias(x), like=x)
    if net.style == "export":
        net.use_style()
        cube = g.Pow(x, np.array(3, net.dtype))
    else:
        cube = g.Mul(g.Mul(x, x), x)
    cubic = g.Add(x, g.Mul(cube, 0.044715))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(g.Mul(cubic, math.sqrt(2 / math.pi))), 1.0))


def quick_gelu(net: Net, x: Value) -> Value:
    """The approximation of `gelu` by a sigmoid."""
    if net.style == "onnxruntime":
        return microsoft(net, "QuickGelu", x, like=x, alpha=1.702)
    return net.g.Mul(x, net.g.Sigmoid(net.g.Mul(x, 1.702)))


def silu(net: Net, x: Value) -> Value:
    """x times its sigmoid."""
    return net.g.Mul(x, net.g.Sigmoid(x))


def hard_sigmoid(net: Net, x: Value) -> Value:
    """A straight line from zero at -3 to one at 3, and level beyond those."""
    return net.g.HardSigmoid(x, alpha=1 / 6, beta=0.5)


def hard_swish(net: Net, x: Value) -> Value:
    """x times its `hard_sigmoid`."""
    if net.g.opset >= _FIRST_OPSET_WITH_HARD_SWISH:
        return net.g.HardSwish(x)
    return net.g.Mul(x, hard_sigmoid(net, x))


def soft_capped(net: Net, x: Value, cap: float | None) -> Value:
    """`x` bent by a tanh to stay within `cap` of zero, if there is a cap."""
    return x if cap is None else net.g.Mul(net.g.Tanh(net.g.Div(x, cap)), cap)


ACTIVATIONS: Mapping[str, Callable[[Net, Value], Value]] = {
    "gelu": gelu,
    "gelu_10": lambda net, x: net.g.Clip(gelu(net, x), -10.0, 10.0),
    "gelu_accurate": gelu_tanh,
    "gelu_fast": gelu_tanh,
    "gelu_new": gelu_tanh,
    "gelu_python": gelu,
    "gelu_pytorch_tanh": gelu_tanh,
    "leaky_relu": lambda net, x: net.g.LeakyRelu(x, alpha=0.01),
    "linear": lambda net, x: x,
    "mish": lambda net, x: net.g.Mul(x, net.g.Tanh(net.g.Softplus(x))),
    "quick_gelu": quick_gelu,
    "relu": lambda net, x: net.g.Relu(x),
    "relu2": lambda net, x: net.g.Mul(net.g.Relu(x), x),
    "relu6": lambda net, x: net.g.Clip(x, 0.0, 6.0),
    "sigmoid": lambda net, x: net.g.Sigmoid(x),
    "silu": silu,
    "swish": silu,
    "tanh": lambda net, x: net.g.Tanh(x),
}


def activation(net: Net, x: Value, setting: str = "hidden_act") -> Value:
    """Apply the function that a setting names."""
    function = net.config.choice(setting, ACTIVATIONS)
    with net.scope():
        return function(net, x)
