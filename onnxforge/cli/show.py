"""The `show` command."""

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


def show(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model to describe.")],
    form: Annotated[
        ShowFormat, typer.Option("--format", help="Text, or a flowchart with faults marked.")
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
    from onnxforge.show import draw_mermaid, list_model, summarize

    loaded = load_model(model, external_data_dir)
    if form is ShowFormat.MERMAID:
        flowchart = draw_mermaid(loaded)
        console.document(console.json_text({"mermaid": flowchart}) if as_json else flowchart)
    elif as_json:
        console.print_json(asdict(summarize(loaded)))
    else:
        lines = summarize(loaded).lines() if summary_only else list_model(loaded)
        console.result("\n".join(map(console.printable, lines)))
