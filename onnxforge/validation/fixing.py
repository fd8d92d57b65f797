"""Repairs a model: checks it, makes the repairs of one rule, and goes on until none is left."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from onnxforge import progress
from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, ExternalDataError, Model, ModelSource, load_model
from onnxforge.model.edits import GraphEdits
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.outline import Outline
from onnxforge.model.walk import tensors
from onnxforge.model.writer import write_model
from onnxforge.system.atomic_files import folder_entry
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.validation.checks import CheckContext
from onnxforge.validation.findings import Finding
from onnxforge.validation.phases import diagnose
from onnxforge.validation.rule_registry import rule_named
from onnxforge.validation.validator import validate

if TYPE_CHECKING:
    from onnx import ModelProto

# Each step settles one rule, and a repair seldom uncovers more for an earlier one.
_MAX_STEPS = 200


@dataclass(frozen=True)
class AppliedRepair:
    """One change that `fix` made, with the finding that called for it."""

    message: str
    safe: bool
    finding: Finding

    @property
    def rule(self) -> str:
        """The name of the rule that the repair belongs to."""
        return self.finding.rule

    @property
    def node(self) -> str | None:
        """The node of the finding, as it was called before this repair."""
        return self.finding.node

    def to_json(self) -> dict[str, object]:
        """Return the repair as `fix --json` gives it."""
        return {"rule": self.rule, "node": self.node, "message": self.message}


@dataclass(frozen=True)
class FixResult:
    """What `fix` changed, and what `validate` finds afterwards."""

    repairs: tuple[AppliedRepair, ...]
    findings: tuple[Finding, ...]
    valid: bool
    warnings: tuple[str, ...]
    """What the format of the written file could not hold."""
    _model: Model = field(repr=False, compare=False)

    @property
    def model(self) -> ModelProto:
        """The repaired model, with all its weights in memory."""
        return self._model.to_proto()

    def to_json(self) -> dict[str, object]:
        """Return the result as `fix --json` gives it."""
        return {
            "valid": self.valid,
            "repairs": [repair.to_json() for repair in self.repairs],
            "findings": [finding.to_json() for finding in self.findings],
        }


def fix(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    only: Iterable[str] = (),
    unsafe: bool = False,
    external_data: ExternalData | None = None,
    external_data_dir: str | os.PathLike[str] | None = None,
) -> FixResult:
    """Repair a model, given as a path, bytes or a ModelProto, and write it to `output` if given.

    A safe repair changes no result, and no name of an input or output. `unsafe` allows the others
    too. `only` names the rules to repair. The model is written even if errors remain.
    """
    rules = {rule_named(name).name for name in ([only] if isinstance(only, str) else only)}
    repaired = load_model(model, external_data_dir)
    with progress.task("Repairing", 2) as advance:
        repairs = _repair(repaired, rules, unsafe)
        advance(1)
        report = validate(repaired)
        advance(1)
    warnings: tuple[str, ...] = ()
    if output is not None:
        in_place = repaired.path and folder_entry(repaired.path) == folder_entry(Path(output))
        written = _to_write(repaired, Path(output), external_data, in_place=bool(in_place))
        warnings = write_model(written, output, external_data, keep_checksums=True).warnings
        if in_place:
            repaired = load_model(output, external_data_dir)  # Its weights lay in the old file.
    return FixResult(tuple(repairs), report.findings, report.valid, warnings, repaired)


def _repair(model: Model, only: Collection[str], unsafe: bool) -> list[AppliedRepair]:
    repairs: list[AppliedRepair] = []
    for _ in range(_MAX_STEPS):
        with paused_gc():
            step = _repair_one_rule(model, only, unsafe)
        if not step:
            return repairs
        repairs += step
    cause = f"the repairs of {repairs[-1].rule} do not come to an end"
    raise ForgeError(f"{model.label}: {cause}; choose the other rules with --only")


def _repair_one_rule(model: Model, only: Collection[str], unsafe: bool) -> list[AppliedRepair]:
    """Make the repairs of one rule. Those of two rules could undo or mislead each other."""
    with closing(Outline.of(model.proto)) as outline:
        offered = {
            repair: finding
            for finding, repair in diagnose(CheckContext(model, outline, {}, ()), to_repair=True)
            if repair and (repair.safe or unsafe) and (not only or finding.rule in only)
        }
        if not offered:
            return []
        # Errors go first: a name that is wrongly wired can make a needed node look dead.
        rule = min(offered.values(), key=lambda finding: finding.severity != "error").rule
        chosen = {repair: finding for repair, finding in offered.items() if finding.rule == rule}
        edits = GraphEdits(outline)
        for repair in chosen:
            repair.apply(edits)
        edits.apply()
    return [AppliedRepair(repair.message, repair.safe, found) for repair, found in chosen.items()]


def _to_write(model: Model, output: Path, layout: ExternalData | None, *, in_place: bool) -> Model:
    """Return the model to write. A data file that cannot or need not be copied is only named."""
    locations, unreadable = set(), set()
    for site in tensors(model.proto):
        if is_external(site.tensor):
            locations.add(location := external_entries(site.tensor).get("location", ""))
            try:
                model.payload(site.tensor)
            except ExternalDataError:
                unreadable.add(location)
    written = model.copy()
    written.attached |= dict.fromkeys(locations if in_place and not layout else unreadable)
    own_name = (layout and layout.name) or f"{output.name}.data"
    if own_name in unreadable and (layout or locations - written.attached.keys()):
        raise ForgeError(f"{output}: its data would replace the damaged file '{own_name}'")
    return written
