"""Powers and logarithms for stored tables, with the same bits on every processor.

The C library and numpy round these differently from one machine to the next, and that would
change a model's bytes. Decimal arithmetic is done in integers.
"""

from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

import numpy as np

_DIGITS = Context(prec=30)
# They are slow, and each file of a folder asks for the same tables.
_remembered = lru_cache(maxsize=4096)


@_remembered
def power(base: float, exponent: Fraction) -> float:
    """A positive `base` to the power of `exponent`."""
    quotient = _DIGITS.divide(Decimal(exponent.numerator), Decimal(exponent.denominator))
    return float(_DIGITS.power(Decimal(base), quotient))


@_remembered
def log(value: float) -> float:
    """The natural logarithm."""
    return float(_DIGITS.ln(Decimal(value)))


@_remembered
def exp(value: float) -> float:
    """e to the power of `value`."""
    return float(_DIGITS.exp(Decimal(value)))


def log_in_float32(value: float) -> np.float32:
    """Checkpoints were trained with float32, whose rounding decides a bucket on a border."""
    return np.float32(log(float(np.float32(value))))
