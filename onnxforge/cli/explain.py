"""The `explain` command."""

import shutil
import textwrap
from dataclasses import asdict
from typing import Annotated

import typer

from onnxforge.cli import console
from onnxforge.cli.options import Json, Quiet

_WIDEST_LINE = 100

RuleName = Annotated[
    str | None, typer.Argument(metavar="RULE", help="A rule, as a finding names it.")
]


def explain(name: RuleName = None, quiet: Quiet = False, as_json: Json = False) -> None:
    """List the rules of validate, or say why one matters and how to fix it.

    Example: onnxforge explain unsorted-nodes
    """
    from onnxforge import validation

    rules = validation.explain(name)
    if as_json:
        console.print_json({"rules": [asdict(rule) for rule in rules]})
    elif name is None:
        rows = [(rule.name, rule.severity, rule.summary) for rule in rules]
        console.table(["Rule", "Severity", "Summary"], rows)
    else:
        (rule,) = rules
        width = min(shutil.get_terminal_size().columns, _WIDEST_LINE)
        paragraphs = [rule.summary, f"Why it matters: {rule.why}", f"How to fix it: {rule.fix}"]
        wrapped = [textwrap.fill(text, width, break_on_hyphens=False) for text in paragraphs]
        title = f"{console.style(rule.name, 'bold')} ({rule.severity})"
        console.result("\n\n".join([title, *wrapped]))
