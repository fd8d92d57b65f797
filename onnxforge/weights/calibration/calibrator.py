"""Fits a model's layers in turn, each from the pruned model's inputs to the dense one's outputs.

So a layer also makes up for what pruning did to the layers before it.
"""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxforge import progress
from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.randomness import is_random
from onnxforge.backends.reference import ReferenceBackend
from onnxforge.backends.runner import Runner, is_installed
from onnxforge.errors import ForgeError, file_errors
from onnxforge.input_files import InputSource
from onnxforge.model import Model
from onnxforge.model.inlining import inline_calls
from onnxforge.model.outline import Outline
from onnxforge.model.walk import MAIN
from onnxforge.model.writer import refuse_to_change_input
from onnxforge.system.allocator import keep_freed_memory
from onnxforge.system.atomic_files import folder_entry
from onnxforge.system.guard import temporary_folder
from onnxforge.system.payloads import Buffer, Payload, StreamedPayload
from onnxforge.weights.analysis import Analysis, Weight, analyse
from onnxforge.weights.calibration.layers import (
    LayerInput,
    NotFittableError,
    WeightMatrices,
    layer_input,
)
from onnxforge.weights.calibration.samples import ErrorSum, split_samples
from onnxforge.weights.calibration.solver import LeastSquares, Matrix
from onnxforge.weights.calibration.stages import StagedRun, run_all
from onnxforge.weights.kernel import SparsityPattern
from onnxforge.weights.prune_axis import pruning_layout
from onnxforge.weights.pruning import Energy
from onnxforge.weights.results import CalibrationReport, OutputChange, StrPath
from onnxforge.wording import as_text, count_of, first_few, quoted

_TIME_LIMIT = 600.0
# A layer is fitted to at most this many rows for each input, but need not go below the floor.
_ROWS_PER_INPUT = 16
_ROWS_FLOOR = 16_384
# Rows are gathered until a product of them runs at full speed.
_ROWS_AT_ONCE = 1024


class Calibrator:
    """Make it while the model is dense, and call `fit` once that is pruned by magnitude."""

    def __init__(
        self, model: Model, analysis: Analysis, samples: InputSource, output: StrPath | None
    ) -> None:
        if output is not None:
            refuse_to_change_input(model, Path(output))
            is_file = not isinstance(samples, Mapping)
            if is_file and folder_entry(Path(output)) == Path(os.path.realpath(str(samples))):
                raise ForgeError(f"{output}: it holds the samples; choose another name")
        self._fitting_runs, self._held_out = split_samples(samples, model)
        self._model = _inlined(model)
        self._analysis = analyse(self._model)
        self._dense = self._model.copy()
        self._original = model
        self._twins = _twins(analysis, self._analysis)
        self._is_random = is_random(model, self._held_out[0])
        self._short_of_rows: list[str] = []
        self.outcomes: dict[Weight, tuple[str, Energy | None]] = {}
        """How each weight was pruned, with its energy if it was fitted."""
        self.warnings: list[str] = []

    def fit(self, pruned: Sequence[Weight], pattern: SparsityPattern) -> CalibrationReport:
        """Give fitted values to those of the pruned weights that can have them."""
        keep_freed_memory()
        layers = dict(self._layers(pruned, pattern))
        places = {node: place for place, node in enumerate(self._analysis.outline.main.order)}
        for inputs in layers.values():
            inputs.sort(key=lambda each: places[each.source])
        backend = OnnxRuntimeBackend()
        chosen = backend if is_installed(backend) else ReferenceBackend()
        with (
            Runner(chosen, time_limit=_TIME_LIMIT) as runner,
            Runner(chosen, time_limit=_TIME_LIMIT) as second_runner,
            temporary_folder() as folder,
            progress.task("Calibrating", len(layers) + 1) as advance,
            np.errstate(all="ignore"),
        ):
            # This also refuses a model that does not run, before any time is spent.
            runners = runner, second_runner
            magnitude = self._errors(*runners)
            streams = [
                StagedRun(model, self._fitting_runs, runner, folder)
                for model in (self._model, self._dense)[: 1 if self._is_random else 2]
            ]
            spool = _Spool()
            for weight in sorted(layers, key=lambda each: places[layers[each][0].source]):
                self._fit(weight, layers[weight], streams, pattern, spool)
                advance(1)
            calibrated = self._errors(*runners)
            advance(1)
        names = [as_text(info.name) for info in self._model.proto.graph.output]
        errors = tuple(map(OutputChange, names, magnitude, calibrated))
        self._warn(len(pruned) - len(layers), errors)
        return CalibrationReport(len(self._fitting_runs), len(self._held_out), errors)

    def _layers(
        self, pruned: Sequence[Weight], pattern: SparsityPattern
    ) -> Iterator[tuple[Weight, list[LayerInput]]]:
        for weight in pruned:
            try:
                if (twin := self._twins.get(weight)) is None:
                    raise NotFittableError("it is stored in a subgraph or a function")
                inputs = [layer_input(use, twin, self._analysis.outline.main) for use in twin.uses]
                if len({(each.window, each.node.integer("group", 1)) for each in inputs}) > 1:
                    raise NotFittableError("its users arrange it in different ways")
                WeightMatrices(twin, pruning_layout(twin, self._analysis, pattern))
                yield weight, inputs
            except NotFittableError as error:
                self.outcomes[weight] = f"by magnitude: {error}", None
                if twin is not None:
                    twin.stored.replace(weight.stored.payload)

    def _fit(
        self,
        weight: Weight,
        inputs: list[LayerInput],
        streams: list[StagedRun],
        pattern: SparsityPattern,
        spool: _Spool,
    ) -> None:
        twin = self._twins[weight]
        matrices = WeightMatrices(twin, pruning_layout(twin, self._analysis, pattern))
        problems = [LeastSquares(dense) for dense in matrices.read(twin.stored.payload)]
        most_rows = max(_ROWS_PER_INPUT * matrices.inputs, _ROWS_FLOOR)
        gatherer = _RowGatherer(problems, -(-most_rows // (len(self._fitting_runs) * len(inputs))))
        ahead = [name for later in inputs[1:] for name in later.names]
        for values in zip(*(s.values(inputs[0].names, ahead) for s in streams), strict=True):
            for each in inputs:
                gatherer.add(each, values[0], values[-1])
        gatherer.flush()
        name = quoted(weight.stored.name)
        usable = all(problem.is_finite for problem in problems)
        fitted = [problem.solve(pattern) for problem in problems] if usable else []
        if not usable or not all(np.isfinite(matrix).all() for matrix in fitted):
            raise ForgeError(
                f"{self._model.label}: {name} or its input is not finite on these samples, or "
                "overflows, so it cannot be fitted; --exclude leaves it dense"
            )
        if problems[0].rows < matrices.inputs:
            self._short_of_rows.append(name)
        weight.stored.replace(spool.keep(matrices.encoded(fitted)))
        twin.stored.replace(weight.stored.payload)
        before = sum(float(np.vdot(problem.dense, problem.dense)) for problem in problems)
        after = sum(float(np.vdot(matrix, matrix)) for matrix in fitted)
        self.outcomes[weight] = "calibrated", Energy(before, after)

    def _errors(self, runner: Runner, second_runner: Runner) -> list[float | None]:
        sums = [ErrorSum() for _ in self._dense.proto.graph.output]
        dense_runs = run_all(runner, self._dense, self._held_out)
        pruned_runs = run_all(second_runner, self._original, self._held_out)
        for expected, actual in zip(dense_runs, pruned_runs, strict=True):
            for total, old, new in zip(sums, expected, actual, strict=True):
                total.add(old, new)
        return [total.relative for total in sums]

    def _warn(self, unfitted: int, errors: Sequence[OutputChange]) -> None:
        worse = [
            quoted(error.output)
            for error in errors
            if error.magnitude is not None and (error.calibrated or 0) > error.magnitude
        ]
        problems = {
            f"{count_of(unfitted, 'weight')} could be pruned only by magnitude": unfitted,
            f"the samples give {first_few(self._short_of_rows)} fewer rows than inputs; "
            "more samples would fit better": self._short_of_rows,
            f"calibration did worse than magnitude on {first_few(worse)}": worse,
            "it draws random numbers, which count towards its errors": self._is_random,
        }
        self.warnings += [f"{self._model.label}: {text}" for text, met in problems.items() if met]


def _inlined(model: Model) -> Model:
    """A copy in which the main graph calls no function, so that the inputs of layers are seen."""
    copy = model.copy()
    outline = Outline.of(copy.proto)
    while not outline.call_graph.recursive:
        calls = [node for node in outline.main.nodes if outline.callee(node)]
        if not calls:
            break
        inline_calls(outline, calls)
        outline = Outline.of(copy.proto)
    return copy


def _twins(original: Analysis, inlined: Analysis) -> dict[Weight, Weight]:
    """Pair the weights that the main graph stores, whose names inlining keeps."""

    def by_name(analysis: Analysis) -> dict[str, Weight]:
        return {w.stored.name: w for w in analysis.weights if w.stored.graph == MAIN and w.edges}

    twins = by_name(inlined)
    return {weight: twins[name] for name, weight in by_name(original).items() if name in twins}


class _RowGatherer:
    """Feeds a layer's problems, one for each group, with a seeded choice of each run's rows."""

    def __init__(self, problems: list[LeastSquares], rows_per_run: int) -> None:
        self._problems = problems
        self._rows_per_run = rows_per_run
        self._random = np.random.default_rng(0)
        self._waiting: list[tuple[Matrix, Matrix, Matrix]] = []

    def add(self, layer: LayerInput, pruned: dict[str, Any], dense: dict[str, Any]) -> None:
        # Where a size follows from the values, the rows of the two models do not correspond.
        if any(np.shape(pruned[name]) != np.shape(dense[name]) for name in layer.names):
            dense = pruned
        rows = layer.rows(pruned)
        positions = layer.positions(rows)
        count = math.prod(positions)
        if not count:
            return
        chosen = np.sort(self._random.permutation(count)[: self._rows_per_run])
        index = np.unravel_index(chosen, positions)
        outputs = sum(problem.dense.shape[1] for problem in self._problems)
        lost = np.zeros((len(chosen), outputs), np.float32)
        if layer.residual and layer.residual_rows(pruned).shape == (*positions, outputs):
            lost = layer.residual_rows(dense)[index] - layer.residual_rows(pruned)[index]
        inputs = rows[index]
        self._waiting.append((inputs, layer.rows(dense)[index] - inputs, lost))
        if sum(len(waiting[0]) for waiting in self._waiting) >= _ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        groups = len(self._problems)
        inputs, drift, lost = (
            [group.reshape(len(group), -1) for group in np.split(np.concatenate(parts), groups, -1)]
            for parts in zip(*self._waiting, strict=True)
        )
        self._waiting.clear()
        for group, problem in enumerate(self._problems):
            problem.add(inputs[group], drift[group] @ problem.dense + lost[group])


class _Spool:
    """Keeps fitted weights in a nameless file, for as long as a model refers to one of them."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, data: Buffer) -> Payload:
        with file_errors("write", Path(tempfile.gettempdir())):
            start, size = self._file.seek(0, os.SEEK_END), self._file.write(data)
            self._file.flush()

        def produce() -> Iterator[Buffer]:
            self._file.seek(start)
            yield self._file.read(size)

        return StreamedPayload(size, produce)
