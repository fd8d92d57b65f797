"""The scoreboard: one HTML page, with its data, style and script inside."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib.resources import files
from string import Template

from onnxforge import __version__
from onnxforge.cli.repeat_command import RepeatCommand
from onnxforge.cli.score_groups import operator_of
from onnxforge.cli.score_reports import gaps_in
from onnxforge.suite.results import STATUSES, CaseScore, SuiteResult


def as_html(result: SuiteResult, repeat: RepeatCommand) -> str:
    """Return the page. Its policy lets no other script run, and nothing be fetched."""
    page, style, script = (
        files(__name__).joinpath(f"page.{ending}").read_text("utf-8")
        for ending in ("html", "css", "js")
    )
    data = json.dumps(_page_data(result, repeat), separators=(",", ":"), allow_nan=False)
    return Template(page).substitute(
        version=__version__,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # No "</script>" ends the element, and no "##[" commands a CI system that logs the page.
        data=data.replace("<", "\\u003c").replace("#", "\\u0023"),
    )


def _page_data(result: SuiteResult, repeat: RepeatCommand) -> dict[str, object]:
    by_name = [{case.name: case for case in runtime.cases} for runtime in result.runtimes]
    cases = {case.name: case for runtime in result.runtimes for case in runtime.cases}
    return {
        "statuses": STATUSES,
        "gaps": gaps_in(result),
        "runtimes": [
            {"name": runtime.name, "version": runtime.version, "flags": repeat.end(runtime.name)}
            for runtime in result.runtimes
        ],
        "cases": [
            {
                "name": name,
                "operator": operator_of(case),
                "operators": case.operators,
                "dtypes": case.dtypes,
                "opset": case.opset,
                "command": repeat.start(case),
                "results": [_result_data(scores.get(name)) for scores in by_name],
            }
            for name, case in cases.items()
        ],
    }


def _result_data(case: CaseScore | None) -> dict[str, str] | None:
    if case is None:
        return None  # The run was interrupted before it.
    was = case.baseline if case.baseline != case.status else None
    fields = {"status": case.status, "message": case.message, "was": was}
    return {key: value for key, value in fields.items() if value}
