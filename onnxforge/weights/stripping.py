"""Takes the learned values out of a model."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal

from onnx import AttributeProto, TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, Model, ModelSource, load_model, markers
from onnxforge.model.data_layout import render
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.system.payloads import MemoryPayload
from onnxforge.weights import learned
from onnxforge.weights.analysis import Analysis, Weight, analyse
from onnxforge.weights.kernel import TWO_OF_FOUR
from onnxforge.weights.polygraphy import PolygraphySelection
from onnxforge.weights.prune_axis import NotPrunableError, layout_for, summing_uses
from onnxforge.weights.pruning import has_pattern
from onnxforge.weights.record import Record, mark, read_record
from onnxforge.weights.results import StrPath, WeightsResult, describe, write_result
from onnxforge.weights.scrubbing import parse_kinds, remaining_text, scrub_model
from onnxforge.weights.selection import Files, Patterns, listed_files, select_names
from onnxforge.weights.statistics import measure
from onnxforge.weights.stored_values import StoredValues, is_constant
from onnxforge.wording import as_text, quoted, suggest

_SELECTIONS = ("all", "polygraphy")

_Marks = tuple[tuple[int, int] | None, Record]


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
            marks[stored] = _new_marks(weight, analysis, stats)
            reports.append(describe(weight, "stripped", _reason(weight, marks[stored])))
            stripped_now += 1
    for stored, (sparsity, record) in marks.items():
        _empty(stored)
        mark(stored.holder, sparsity, record)

    private_text = tuple(remaining_text(analysis, kinds))
    placeholders = scrub_model(analysis, kinds)
    if stripped_now:
        markers.mark_model(loaded.proto)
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


def _new_marks(weight: Weight, analysis: Analysis, stats: bool) -> _Marks:
    stored = weight.stored
    tensor = stored.tensor  # Missing data is an error with or without statistics.
    statistics = measure(tensor) if stats else None
    doc_string = as_text(stored.holder.doc_string)
    if markers.has_marker(stored.holder):  # Polygraphy leaves it on what it reconstructs.
        doc_string = (read_record(stored.holder) or Record()).doc_string
    sparsity = (TWO_OF_FOUR.kept, TWO_OF_FOUR.group) if _is_sparse(weight, analysis) else None
    return sparsity, Record(statistics, doc_string)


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
    stored.model.clear_payload(holder)
    holder.raw_data = b""
