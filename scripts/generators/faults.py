"""Generates docs/faults.md: the manual of `break`, and the table of faults."""

from pathlib import Path

from onnxforge import Fault, list_faults

_MANUAL = Path(__file__).with_suffix(".md")


def files() -> dict[str, str]:
    """Return the fault page."""
    rows = "".join(map(_row, list_faults()))
    return {"docs/faults.md": _MANUAL.read_text("utf-8") + rows}


def _row(fault: Fault) -> str:
    verdicts = ["yes" if name in fault.noticed_by else "no" for name in ("checker", "onnxruntime")]
    cells = [f"[`{fault.name}`](rules.md#{fault.rule})", fault.summary, fault.needs, *verdicts]
    return f"| {' | '.join(cells)} |\n"
