"""A value with a bound on its rounding error."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxforge.backends.reference.steps import Compute
from onnxforge.backends.rounding import NOISE
from onnxforge.fuzz.settings import Refused
from onnxforge.tensors.dtypes import dtype_of

# Kernels for float64 often hold constants that were rounded to float32.
NOISE_OF = {dtype_of(name).numpy: max(noise, 2.0**-24) for name, noise in NOISE.items()}


class Estimate(NamedTuple):
    """A value as the reference computes it, and how far a correct runtime may be from that."""

    data: Any
    error: Any = None
    """For each item, or one number for all. None if every runtime gives the same bits."""
    noise: float = 0.0
    """The coarsest rounding that the value has been through."""


def run(compute: Compute, values: Sequence[Any]) -> Sequence[Any]:
    """Return a node's outputs, or raise `Refused` if the reference has none."""
    try:
        return compute(values)
    except Refused:
        raise
    # Kernels raise what numpy raises. As in the evaluator, any of it means unfit inputs.
    except Exception as error:
        raise Refused(f"the reference fails: {error}") from error


def largest_error(estimates: Sequence[Estimate]) -> float | None:
    """Return one bound for all the items of these values, or None if all are exact."""
    errors = [float(np.max(one.error, initial=0)) for one in estimates if one.error is not None]
    return max(errors, default=0.0) or None


def with_error(data: Any, error: float | None, noise: float) -> Estimate:
    """Give an error to a value if it holds floats that operators compute with."""
    first = next(iter(data), None) if isinstance(data, list) else data
    return (
        Estimate(data, error, noise)
        if getattr(first, "dtype", None) in NOISE_OF
        else Estimate(data)
    )
