"""Ways to tell attention where tokens are: rotation of the heads, and a bias by distance."""

from fractions import Fraction

from onnxforge.architectures.blocks import exact_math
from onnxforge.architectures.net import check_table


def frequencies(size: int, base: float = 10000.0) -> list[float]:
    """The angle per position of each pair among `size` values, falling from 1 towards 1 / base."""
    check_table(size // 2, "frequencies of position")
    return [exact_math.power(base, Fraction(-index, size)) for index in range(0, size, 2)]


def alibi_slopes(heads: int) -> list[float]:
    """How much each head prefers a key that is one token nearer.

    A power of two of heads gets a geometric series down to 1/256. Further heads take the slopes
    in between.
    """
    check_table(heads, "slopes for its heads")
    regular = 1 << (heads.bit_length() - 1)
    steps = [*range(2, 2 * regular + 1, 2), *range(1, 2 * (heads - regular), 2)]
    return [exact_math.power(2, Fraction(-4 * step, regular)) for step in steps]
