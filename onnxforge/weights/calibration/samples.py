"""Checks the samples, keeps some aside, and measures on those what pruning cost."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxforge.errors import ForgeError
from onnxforge.input_files import InputSource, read_samples
from onnxforge.model import Model
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.testdata.runtime_values import tensors_in
from onnxforge.weights.calibration.stages import Feeds
from onnxforge.wording import count_of, quoted

FEWEST_SAMPLES = 8
"""One in this many is kept aside."""


def split_samples(source: InputSource, model: Model) -> tuple[list[Feeds], list[Feeds]]:
    """Return the runs to fit to, and those to keep aside."""
    label = "the samples" if isinstance(source, Mapping) else str(source)
    runs: list[Feeds] = list(read_samples(source, model))
    first = [np.asarray(value) for run in runs[:1] for value in run.values()]
    batches = [len(array) for array in first if array.ndim > 1]
    count = len(runs) * min(batches, default=1)
    if count < FEWEST_SAMPLES or len(runs) < 2:
        raise ForgeError(
            f"{label}: too few samples: {count:,} in {count_of(len(runs), 'run')}. Calibration "
            f"needs at least {FEWEST_SAMPLES} samples in 2 runs, and does well with 128"
        )
    for index, run in enumerate(runs):
        for name, value in run.items():
            if _is_float(value) and not np.isfinite(np.asarray(value)).all():
                raise ForgeError(
                    f"{label}: {quoted(name)} is not finite in run {index}, counting from 0: "
                    "it holds NaN or infinity"
                )
    # They are spread over the file, which may be sorted.
    aside = range(len(runs) - 1, -1, -FEWEST_SAMPLES)
    fitted = [run for index, run in enumerate(runs) if index not in aside]
    return fitted, [runs[index] for index in aside]


class ErrorSum:
    """The error of one output, over several runs."""

    def __init__(self) -> None:
        self._error = self._whole = 0.0
        self._is_float = False

    def add(self, dense: Any, pruned: Any) -> None:
        """Count one run."""
        expected, actual = list(tensors_in(dense)), list(tensors_in(pruned))
        if [array.shape for array in expected] != [array.shape for array in actual]:
            self._error = math.nan
            return
        for old, new in zip(expected, actual, strict=True):
            if _is_float(old):
                self._is_float = True
                self._error += float(
                    np.square(new.astype(np.float64) - old.astype(np.float64)).sum()
                )
                self._whole += float(np.square(old.astype(np.float64)).sum())
            else:
                self._error += int(np.count_nonzero(old != new))
                self._whole += old.size

    @property
    def relative(self) -> float | None:
        """The error, as `OutputChange` defines it."""
        if not (math.isfinite(self._error) and 0 < self._whole < math.inf):
            return 0.0 if self._error == 0 else None
        share = self._error / self._whole
        return round(math.sqrt(share) if self._is_float else share, 4)


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and dtype_of(value.dtype).kind == "float"
