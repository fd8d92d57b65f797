"""What an operator uses the values of an input for."""

import enum
import functools
from typing import TYPE_CHECKING


class Role(enum.Flag):
    """What a value is used for. The members are in order of precedence."""

    ZERO_POINT = enum.auto()
    SCALE = enum.auto()  # of a quantized tensor
    VARIANCE = enum.auto()  # or anything else that is divided by, or whose root is taken
    MATRIX = enum.auto()
    KERNEL = enum.auto()
    RECURRENT = enum.auto()
    NORMALISATION = enum.auto()  # the gain of a normalisation layer
    BIAS = enum.auto()
    SLOPE = enum.auto()
    QUANTIZED = enum.auto()  # packed or quantized values whose layout we do not follow
    EMBEDDING = enum.auto()
    FACTOR = enum.auto()
    OFFSET = enum.auto()
    EXPONENT = enum.auto()  # of Exp
    POWER = enum.auto()  # what Pow raises to
    CUSTOM = enum.auto()  # read by an operator that the registry does not know
    OTHER = enum.auto()
    STRUCTURE = enum.auto()  # shapes, axes, indices, conditions, limits

    # enum works these out in Python at each call, and a graph asks a million times.
    __hash__ = object.__hash__
    if not TYPE_CHECKING:
        __or__ = functools.cache(enum.Flag.__or__)
        __and__ = functools.cache(enum.Flag.__and__)
        __contains__ = functools.cache(enum.Flag.__contains__)
        __bool__ = functools.cache(enum.Flag.__bool__)

    @functools.cached_property
    def label(self) -> str:
        """The name of a single role in reports."""
        return str(self.name).lower().replace("_", " ")


NO_ROLE = Role(0)

#: The roles that only a parameter of a layer has.
LAYER_ROLES = (
    Role.MATRIX
    | Role.KERNEL
    | Role.RECURRENT
    | Role.NORMALISATION
    | Role.BIAS
    | Role.SLOPE
    | Role.QUANTIZED
)
QUANTIZATION_ROLES = Role.ZERO_POINT | Role.SCALE
#: The roles in which whole numbers were chosen and not learned, and no others may do.
SETTING_ROLES = Role.STRUCTURE | Role.POWER


@functools.cache
def leading_role(roles: Role) -> Role:
    """The one of several roles that takes precedence."""
    return next(iter(roles), Role.OTHER)
