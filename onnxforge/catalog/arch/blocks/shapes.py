"""Sizes of values, at build time and at run time."""

from onnxforge.catalog.arch.net import Net
from onnxforge.graph import Value


def width(x: Value, axis: int = -1) -> int:
    """The size of an axis that is known while building."""
    size = None if x.shape is None else x.shape[axis]
    if not isinstance(size, int):
        raise ValueError(f"axis {axis} of '{x.name}' has no fixed size: its shape is {x.shape}")
    return size


def length(net: Net, x: Value, axis: int) -> Value:
    """The size of an axis at run time, as an int64 scalar."""
    return net.g.Gather(net.g.Shape(x), axis, axis=0)
