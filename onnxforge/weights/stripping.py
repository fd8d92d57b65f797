"""Takes the learned values out of a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, Model, ModelSource, load_model, markers
from onnxforge.model.data_layout import render
from onnxforge.model.outline import Outline
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.system.payloads import MemoryPayload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.weights import learned
from onnxforge.weights.analysis import Analysis, Weight, analyse
from onnxforge.weights.batches import small_batches
from onnxforge.weights.kernel import TWO_OF_FOUR, too_many_nonzero
from onnxforge.weights.polygraphy import PolygraphySelection
from onnxforge.weights.prune_axis import (
    NotPrunableError,
    counts_from_zero,
    layout_for,
    summing_uses,
)
from onnxforge.weights.pruning import has_pattern
from onnxforge.weights.record import Record, mark, read_record
from onnxforge.weights.results import StrPath, WeightsResult, describe, write_result
from onnxforge.weights.scrubbing import parse_kinds, remaining_text, scrub_model
from onnxforge.weights.selection import Files, Patterns, listed_files, select_names
from onnxforge.weights.statistics import SAMPLE_SIZE, Statistics, measure, measure_rows
from onnxforge.weights.stored_values import StoredValues, is_constant
from onnxforge.wording import as_text, quoted, suggest

_SELECTIONS = ("all", "polygraphy")

_Marks = tuple[tuple[int, int] | None, Record]


class _Survey(NamedTuple):
    """What one look at a batch tells of a small weight."""

    statistics: Statistics | None
    is_mostly_nonzero: bool


@paused_gc()
def strip_weights(
    model: ModelSource,
    output: StrPath | None = None,
    *,
    select: Literal["all", "polygraphy"] = "all",
    stats: bool = True,
    scrub: str | Iterable[str] = (),
    name_map: StrPath | None = None,
    force: Patterns = (),
    include: Patterns = (),
    exclude: Patterns = (),
    exclude_list: Files = None,
    external_data_dir: StrPath | None = None,
    external_data: ExternalData | None = None,
) -> WeightsResult:
    """Remove every learned value from a model, and keep what its graph needs in order to run.

    `select="polygraphy"` removes only what Polygraphy would. With `stats`, each tensor keeps a
    coarse mean and deviation for `restore_weights`. `include`, `exclude` and `force` are names or
    globs. `scrub` is "all", or some of "docs", "metadata", "names" and "text"; the old names and
    text go to the file `name_map`.
    """
    if select not in _SELECTIONS:
        raise ForgeError(
            f"select is all or polygraphy, not {select!r}.{suggest(select, _SELECTIONS)}"
        )
    kinds, lists = parse_kinds(scrub), listed_files(exclude_list)
    if name_map is not None and kinds.isdisjoint(("names", "text")):
        raise ForgeError("--name-map records what --scrub names or --scrub text replaces; give one")
    loaded = load_model(model, external_data_dir=external_data_dir)
    analysis = analyse(loaded)
    names = (weight.stored.name for weight in analysis.weights)
    selection = select_names(names, include, exclude, lists, force)
    warnings = list(selection.warnings)
    why_kept = learned.why_kept
    if select == "polygraphy":
        why_kept = PolygraphySelection(analysis.outline.main).why_kept

    # All is measured before anything goes, since a weight's sparsity depends on its zero point.
    reports = []
    marks: dict[StoredValues, _Marks] = {}
    stripped_now = 0
    surveys = dict(_survey_small(analysis.weights))
    for weight in analysis.weights:
        stored = weight.stored
        is_forced = stored.name in selection.forced
        choose = learned.why_unstrippable if is_forced else why_kept
        # Polygraphy marks the strings that a plugin reads, and leaves them where they are.
        if stored.is_stripped and stored.data_type != TensorProto.STRING:
            marks[stored] = _earlier_marks(stored, stats)
            reports.append(describe(weight, "stripped", "it was stripped before"))
        elif reason := selection.left_out.get(stored.name) or choose(weight):
            if is_forced:
                warnings.append(f"--force cannot strip {quoted(stored.name)}: {reason}")
            if stored.data_type == TensorProto.STRING and "text" in kinds:
                reason = "text, which is scrubbed unless it is a setting"
            reports.append(describe(weight, "kept", reason))
            if isinstance(stored.holder, TensorProto):
                loaded.make_inline(stored.holder)
        else:
            marks[stored] = new = _new_marks(weight, analysis, surveys.get(weight), stats)
            reports.append(describe(weight, "stripped", _reason(weight, new)))
            stripped_now += 1
    gains_tensors = any(is_constant(s.node) and isinstance(s.holder, AttributeProto) for s in marks)
    for stored, (sparsity, record) in marks.items():
        _empty(stored)
        mark(stored.holder, sparsity, record)
    if gains_tensors:
        analysis = replace(analysis, outline=Outline.of(loaded.proto))

    private_text = tuple(remaining_text(analysis, kinds))
    placeholders = scrub_model(analysis, kinds)
    if stripped_now:
        markers.mark_model(loaded.proto)
        loaded.forget_origin()
    elif not kinds:
        cause = "it is stripped already" if marks else f"it has no weight{selection.proviso}"
        warnings.append(f"{loaded.label}: nothing was stripped: {cause}")
    with ExitStack() as stack:
        if name_map is not None:
            others = [*lists, *_files_in_use(loaded, output, external_data)]
            stack.enter_context(placeholders.written_with(Path(name_map), others))
        result = write_result(loaded, output, external_data, lambda: reports, warnings)
    return replace(result, private_text=private_text)


def _files_in_use(
    model: Model, output: StrPath | None, external_data: ExternalData | None
) -> list[Path]:
    read = [*filter(None, [model.path]), *model.data_files.opened, *model.data_files.named]
    return read if output is None else [*read, *render(model, Path(output), external_data).files]


def _earlier_marks(stored: StoredValues, stats: bool) -> _Marks:
    record = read_record(stored.holder) or Record()
    if not stats:
        record = Record(None, record.doc_string)
    return markers.recorded_sparsity(stored.holder), record


def _survey_small(weights: list[Weight]) -> Iterator[tuple[Weight, _Survey]]:
    """Measure small weights many at a time, leaving out those with a value that is not finite."""
    for batch in small_batches((w, None) for w in weights if w.stored.count <= SAMPLE_SIZE):
        with np.errstate(invalid="ignore"):
            rows = batch.rows.astype(np.float64)
        finite = np.asarray(np.isfinite(rows).all(axis=1))
        rows = rows[finite]
        statistics = measure_rows(rows, dtype_of(batch.rows.dtype))
        dense = too_many_nonzero(rows, TWO_OF_FOUR).tolist()
        yield from zip(
            compress(batch.weights, finite), map(_Survey, statistics, dense), strict=True
        )


def _new_marks(weight: Weight, analysis: Analysis, survey: _Survey | None, stats: bool) -> _Marks:
    stored = weight.stored
    if survey is None:
        tensor = stored.tensor  # Missing data is an error with or without statistics.
        survey = _Survey(measure(tensor) if stats else None, is_mostly_nonzero=False)
    doc_string = as_text(stored.holder.doc_string)
    if markers.has_marker(stored.holder):  # Polygraphy leaves it on what it fills.
        doc_string = (read_record(stored.holder) or Record()).doc_string
    record = Record(survey.statistics if stats else None, doc_string)
    if (survey.is_mostly_nonzero and counts_from_zero(weight)) or not _is_sparse(weight, analysis):
        return None, record
    return (TWO_OF_FOUR.kept, TWO_OF_FOUR.group), record


def _is_sparse(weight: Weight, analysis: Analysis) -> bool:
    """Whether a weight is 2:4 sparse for the use that `restore_weights` will go by."""
    uses = summing_uses(weight)
    try:
        layout = uses and layout_for(uses[-1], weight, analysis, TWO_OF_FOUR)
        return has_pattern(weight.stored, layout) if layout else False
    except NotPrunableError:
        return False


def _reason(weight: Weight, marks: _Marks) -> str:
    return weight.label if marks[0] is None else f"{weight.label}, {TWO_OF_FOUR} sparse"


def _empty(stored: StoredValues) -> None:
    holder = stored.holder
    if isinstance(holder, AttributeProto):
        if not is_constant(stored.node):
            # An operator's attribute has no other form, and must keep its length.
            stored.replace(MemoryPayload(bytes(stored.size)))
            return
        holder.Clear()
        holder.name, holder.type = "value", AttributeProto.TENSOR
        holder.t.data_type = stored.data_type
        holder.t.dims[:] = stored.dims
        holder = stored.holder = holder.t
    stored.model.set_raw_data(holder, b"")
