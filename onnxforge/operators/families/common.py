"""The kinds of operand that the families are written in."""

from onnxforge.operators.registry import OperandTraits, Passes
from onnxforge.operators.roles import Role

IN_PLACE = OperandTraits(passes=Passes.IN_PLACE)
IN_ORDER = OperandTraits(passes=Passes.IN_ORDER)
MOVED = OperandTraits(passes=Passes.MOVED)
ALTERED = OperandTraits(passes=Passes.ALTERED)
UNREAD = OperandTraits(passes=Passes.UNREAD)
#: Read as a value that sets what the node does: a shape, an axis, an index or a condition.
SETTING = OperandTraits(Role.STRUCTURE)

MATRIX = OperandTraits(Role.MATRIX)
BIAS = OperandTraits(Role.BIAS)
GAIN = OperandTraits(Role.NORMALISATION)
POSITIVE = OperandTraits(Role.VARIANCE)
SCALE = OperandTraits(Role.SCALE)
ZERO = OperandTraits(Role.ZERO_POINT)
TABLE = OperandTraits(Role.EMBEDDING, Passes.MOVED)
#: A kernel whose axis 1 is not its input channels.
REORDERED_KERNEL = OperandTraits(Role.KERNEL)


def left(
    flag: str | None = None, zero: int | None = None, scale: int | None = None
) -> OperandTraits:
    """The left factor of a product of matrices, which the attribute `flag` transposes."""
    return OperandTraits(Role.MATRIX, Passes.NO, -1, flag, zero, scale, channel_axis=-2)


def right(
    flag: str | None = None, zero: int | None = None, scale: int | None = None
) -> OperandTraits:
    """The right factor of a product of matrices, which the attribute `flag` transposes."""
    return OperandTraits(Role.MATRIX, Passes.NO, -2, flag, zero, scale, channel_axis=-1)


def kernel(zero: int | None = None, scale: int | None = None) -> OperandTraits:
    """The kernel of a convolution."""
    return OperandTraits(Role.KERNEL, summed_axis=1, zero_point=zero, scale=scale)
