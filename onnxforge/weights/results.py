"""What the three commands give back."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from onnx import ModelProto

from onnxforge.model import ExternalData, Model, Written, load_model, write_model
from onnxforge.tensors.dtypes import describe_dtype
from onnxforge.weights.analysis import Weight

Action = Literal["stripped", "restored", "pruned", "kept", "sparse", "dense"]
StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class TensorReport:
    """What was done to one tensor, or why not."""

    name: str
    action: Action
    reason: str
    bytes: int
    """The size of its values."""
    graph: str
    """Where it lies: "main", a subgraph's path or a function's name."""
    dtype: str
    shape: tuple[int, ...]
    role: str
    energy: float | None = None
    """For a pruned tensor, the share of its squared magnitude that is left."""


@dataclass(frozen=True)
class OutputChange:
    """How far pruning moved an output from the dense model's, on the samples that were kept aside.

    For floats that is the norm of the difference over the norm of the dense output, and otherwise
    the share of values that changed. It is None if the shape changed, or a value is not finite.
    """

    output: str
    magnitude: float | None
    calibrated: float | None


@dataclass(frozen=True)
class CalibrationReport:
    """The numbers of runs that were fitted to and kept aside, and what pruning cost."""

    fitted_runs: int
    held_out_runs: int
    errors: tuple[OutputChange, ...]


@dataclass(frozen=True)
class PrivateText:
    """One kind of text that a stripped model still holds."""

    kind: str
    count: int
    """The number of different texts."""
    example: str
    flag: str | None
    """What removes it, unless the model cannot do without."""


@dataclass(frozen=True)
class WeightsResult:
    """The outcome of `strip_weights`, `restore_weights` or `sparsify`."""

    tensors: tuple[TensorReport, ...]
    warnings: tuple[str, ...]
    ok: bool
    """False only when a check found a dense weight, or no weight to check."""
    _new_model: Callable[[], Model] = field(repr=False, compare=False)
    calibration: CalibrationReport | None = None
    """Set by `sparsify` with `calibrate`."""
    private_text: tuple[PrivateText, ...] | None = None
    """Set by `strip_weights`."""

    @cached_property
    def lazy_model(self) -> Model:
        """The new model with its large tensors unread, to hand on to other onnxforge functions."""
        return self._new_model()

    @cached_property
    def model(self) -> ModelProto:
        """The new model, with all its values in memory."""
        return self.lazy_model.to_proto()


def describe(
    weight: Weight, action: Action, reason: str, energy: float | None = None
) -> TensorReport:
    """Return the line of a report for a weight."""
    stored, role = weight.stored, weight.label
    dtype = describe_dtype(stored.data_type)
    return TensorReport(
        stored.name, action, reason, stored.size, stored.graph, dtype, stored.shape, role, energy
    )


def write_result(
    model: Model,
    output: StrPath | None,
    external_data: ExternalData | None,
    reports: Callable[[], Iterable[TensorReport]],
    warnings: Iterable[str],
) -> WeightsResult:
    """Write a model if there is an output. `reports` is called after that, when all is measured."""
    if output is None:
        return WeightsResult(tuple(reports()), tuple(warnings), True, lambda: model)
    path = Path(output).absolute()
    in_place = model.path is not None and os.path.realpath(model.path) == os.path.realpath(path)
    written = write_model(model, output, external_data)

    def new_model() -> Model:
        # The payloads of `model` point into its old file, which writing in place has replaced.
        return load_model(path) if in_place else model

    warnings = (*warnings, *written.warnings, *(_left_behind(model, written) if in_place else ()))
    return WeightsResult(tuple(reports()), warnings, True, new_model)


def _left_behind(model: Model, written: Written) -> list[str]:
    """Warn of the data files of a replaced model. They are not ours to delete."""
    in_use = {os.path.realpath(file.path) for file in written.files}
    old = {os.path.realpath(file): file for file in reversed(model.data_files.named)}
    return [
        f"{file} still holds the old weights, and {model.label} no longer needs it"
        for real, file in sorted(old.items())
        if file.is_file() and real not in in_use
    ]
