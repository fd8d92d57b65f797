"""The `show` command."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from onnxforge.cli import console
from onnxforge.cli.options import ExternalDataDir, Json, Quiet


class ShowFormat(StrEnum):
    """The ways to show a model."""

    TEXT = "text"
    MERMAID = "mermaid"
    ONNXTXT = "onnxtxt"


def show(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model to describe.")],
    form: Annotated[
        ShowFormat,
        typer.Option("--format", help="Text, a flowchart, or ONNX's text syntax."),
    ] = ShowFormat.TEXT,
    summary_only: Annotated[
        bool, typer.Option("--summary", help="Leave the graph out of the text.")
    ] = False,
    external_data_dir: ExternalDataDir = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Describe a model: versions, inputs, outputs, operators, weights and graph.

    The text holds no payload and no path, so it also serves as a git textconv.

    Example: onnxforge show model.onnx --summary

    Example: onnxforge show broken.onnx --format mermaid
    """
    from dataclasses import asdict

    from onnxforge.model import load_model
    from onnxforge.show import describe_lines, show_model, summarize

    loaded = load_model(model, external_data_dir)
    if form is not ShowFormat.TEXT:
        text = show_model(loaded, form.value)
        if as_json:
            console.print_json({form.value: text})
        elif form is ShowFormat.ONNXTXT and sys.stdout.isatty():
            # This syntax cannot escape the characters that a terminal would obey.
            console.result(text, always=True)
        else:
            console.document(text)
    elif as_json:
        console.print_json(asdict(summarize(loaded)))
    else:
        lines = describe_lines(loaded, summary_only=summary_only)
        console.result("\n".join(map(console.printable, lines)))
