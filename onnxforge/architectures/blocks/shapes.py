"""The axes of values: their sizes at build time and at run time, and their order."""

from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# The end of a Slice that keeps the rest of an axis.
TO_THE_END = 2**63 - 1


class UnknownSizeError(ValueError):
    """Inference has not worked out a size that a block needs."""


def width(x: Value, axis: int = -1) -> int:
    """The size of an axis that is known while building."""
    size = None if x.shape is None else x.shape[axis]
    if not isinstance(size, int):
        raise UnknownSizeError(f"axis {axis} of '{x.name}' has no fixed size in {x.shape}")
    return size


def length(net: Net, x: Value, axis: int) -> Value:
    """The size of an axis at run time, as an int64 scalar."""
    return net.g.Gather(net.g.Shape(x), axis, axis=0)


def sizes(net: Net, x: Value, start: int, stop: int) -> Value:
    """The sizes of a run of axes at run time, as an int64 vector."""
    return net.g.Slice(net.g.Shape(x), [start], [stop])


def swap_axes(net: Net, x: Value) -> Value:
    """From [batch, tokens, channels] to the layout of a convolution, or back."""
    return net.g.Transpose(x, perm=[0, 2, 1])
