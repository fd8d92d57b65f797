"""Prunes a model's weights to an N:M pattern, or checks them against one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from onnxforge import progress
from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, Model, ModelSource, load_model, markers
from onnxforge.operators.roles import Role
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.weights.analysis import Analysis, Weight, analyse
from onnxforge.weights.batches import small_batches
from onnxforge.weights.kernel import SparsityPattern
from onnxforge.weights.prune_axis import (
    NotPrunableError,
    agreed_axis,
    counts_from_zero,
    pruning_layout,
    summing_uses,
)
from onnxforge.weights.pruning import Energy, has_pattern, prune, prune_batch
from onnxforge.weights.results import StrPath, TensorReport, WeightsResult, describe, write_result
from onnxforge.weights.selection import Files, Patterns, TensorSelection, select_names

if TYPE_CHECKING:
    from onnxforge.input_files import InputSource


@paused_gc()
def sparsify(
    model: ModelSource,
    output: StrPath | None = None,
    *,
    pattern: str = "2:4",
    check: bool = False,
    calibrate: InputSource | None = None,
    include: Patterns = (),
    exclude: Patterns = (),
    exclude_list: Files = None,
    external_data_dir: StrPath | None = None,
    external_data: ExternalData | None = None,
) -> WeightsResult:
    """Keep the N largest of every M values along the axis that each weight is summed over.

    With `check` nothing changes, and the result's `ok` says whether there are eligible weights
    and all have the pattern. `include` and `exclude` are names or globs. With `calibrate`, a file
    or a dict of sample inputs, the values that stay are chosen and fitted to the dense outputs.
    """
    parsed = SparsityPattern.parse(pattern)
    if check and output is not None:
        raise ForgeError("a check writes nothing, so it takes no output")
    if check and calibrate is not None:
        raise ForgeError("a check changes nothing, so it takes no samples to calibrate with")
    loaded = load_model(model, external_data_dir=external_data_dir)
    analysis = analyse(loaded)
    if stripped := next((w.stored for w in analysis.weights if w.stored.is_stripped), None):
        raise ForgeError(
            f"{loaded.label}: the model is stripped, so tensor '{stripped.name}' has no values to "
            f"{'check' if check else 'prune'}; run restore-weights first"
        )
    selection = select_names(
        (w.stored.name for w in analysis.weights), include, exclude, exclude_list
    )
    if check:
        return _check(loaded, analysis, parsed, selection)

    warnings = list(selection.warnings)
    calibrator = None
    if calibrate is not None:
        from onnxforge.weights.calibration import Calibrator  # It loads the runtimes.

        calibrator = Calibrator(loaded, analysis, calibrate, output)
    outcomes = dict(_prune_all(analysis, parsed, selection.left_out))
    pruned = [weight for weight, (_, energy) in outcomes.items() if energy is not None]
    if pruned:
        loaded.forget_origin()
    else:
        done = any(reason == _already(parsed) for reason, _ in outcomes.values())
        cause = f"it is {parsed} sparse already" if done else _none_eligible(parsed, selection)
        warnings.append(f"{loaded.label}: nothing was pruned: {cause}")
    calibration = None
    if calibrator is not None and pruned:
        calibration = calibrator.fit(pruned, parsed)
        warnings += calibrator.warnings
        for weight, (method, fitted_energy) in calibrator.outcomes.items():
            reason, energy = outcomes[weight]
            outcomes[weight] = f"{reason}, {method}", fitted_energy or energy
    if output is None:  # Nothing else reads the new values, and reading them measures them.
        for weight in pruned:
            for _ in weight.stored.payload.chunks():
                pass

    def reports() -> Iterator[TensorReport]:
        for weight, (reason, energy) in outcomes.items():
            if energy is None:
                yield describe(weight, "kept", reason)
            else:
                yield describe(weight, "pruned", reason, energy.share)

    result = write_result(loaded, output, external_data, reports, warnings)
    return replace(result, calibration=calibration)


def sparse_weights(model: Model, pattern: str = "2:4") -> tuple[TensorReport, ...]:
    """Say of each eligible weight whether it is "sparse" or "dense".

    A stripped weight goes by its marker, and one whose values cannot be read is left out.
    """
    parsed = SparsityPattern.parse(pattern)
    analysis = analyse(model)
    reports = []
    for weight in analysis.weights:
        with suppress(NotPrunableError, ForgeError):
            reports.append(_verdict(weight, analysis, parsed))
    return tuple(reports)


def _prune_all(
    analysis: Analysis, pattern: SparsityPattern, left_out: Mapping[str, str]
) -> Iterator[tuple[Weight, tuple[str, Energy | None]]]:
    chosen = (weight for weight in analysis.weights if weight.stored.name not in left_out)
    small = dict(_prune_small(chosen, analysis, pattern))
    for weight in analysis.weights:
        if weight in small:
            yield weight, small[weight]
            continue
        if not _may_be_a_weight(weight):
            continue
        try:
            if reason := left_out.get(weight.stored.name):
                raise NotPrunableError(reason)
            plan = partial(pruning_layout, weight, analysis, pattern)
            layout = plan()
            if has_pattern(weight.stored, layout):
                raise NotPrunableError(_already(pattern))
            yield weight, (_along(weight, layout.axis, pattern), prune(weight.stored, plan))
        except NotPrunableError as error:
            yield weight, (str(error), None)


def _prune_small(
    weights: Iterable[Weight], analysis: Analysis, pattern: SparsityPattern
) -> Iterator[tuple[Weight, tuple[str, Energy]]]:
    """Prune the small weights that need no more than their axis, many at a time."""
    with_uses = (
        (weight, frozenset([(use.summed_axis, use.is_grouped) for use in weight.uses]))
        for weight in weights
        if counts_from_zero(weight)
    )
    for batch in small_batches(with_uses):
        with suppress(NotPrunableError):  # Each is told why later.
            layout = pruning_layout(batch.weights[0], analysis, pattern)
            reason = _along(batch.weights[0], layout.axis, pattern)
            for weight, energy in prune_batch(batch, layout):
                yield weight, (reason, energy)


def _check(
    model: Model, analysis: Analysis, pattern: SparsityPattern, selection: TensorSelection
) -> WeightsResult:
    candidates = list(filter(summing_uses, analysis.weights))
    reports = []
    with progress.task("Checking", sum(weight.stored.size for weight in candidates)) as advance:
        for weight in candidates:
            try:
                if reason := selection.left_out.get(weight.stored.name):
                    raise NotPrunableError(reason)
                reports.append(_verdict(weight, analysis, pattern))
            except NotPrunableError as error:
                reports.append(describe(weight, "kept", str(error)))
            advance(weight.stored.size)
    verdicts = {report.action for report in reports} - {"kept"}
    warnings = selection.warnings
    if not verdicts:
        warnings += (f"{model.label}: {_none_eligible(pattern, selection)}",)
    return WeightsResult(tuple(reports), warnings, verdicts == {"sparse"}, lambda: model)


def _verdict(weight: Weight, analysis: Analysis, pattern: SparsityPattern) -> TensorReport:
    axis = agreed_axis(weight, pattern)
    if weight.stored.is_stripped:
        sparse = markers.recorded_sparsity(weight.stored.holder) == (pattern.kept, pattern.group)
    else:
        sparse = has_pattern(weight.stored, pruning_layout(weight, analysis, pattern))
    if sparse:
        return describe(weight, "sparse", _along(weight, axis, pattern))
    return describe(weight, "dense", f"not {pattern} along axis {axis}")


def _may_be_a_weight(weight: Weight) -> bool:
    """Whether a user could expect it to be pruned, as nobody would of a shape or a scalar."""
    is_data = weight.stored.count > 1 and Role.STRUCTURE not in weight.roles
    return is_data or bool(summing_uses(weight))


def _along(weight: Weight, axis: int, pattern: SparsityPattern) -> str:
    grouped = any(use.is_grouped for use in weight.uses)
    return f"{pattern} along axis {axis}{', in a grouped Conv' if grouped else ''}"


def _none_eligible(pattern: SparsityPattern, selection: TensorSelection) -> str:
    return f"no weight is eligible for {pattern}{selection.proviso}"


def _already(pattern: SparsityPattern) -> str:
    return f"already {pattern} sparse"
