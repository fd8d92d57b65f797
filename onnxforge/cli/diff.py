"""The `diff` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnxforge.cli import console
from onnxforge.cli.options import ExternalDataDir, Json, Quiet


def diff(
    old: Annotated[Path, typer.Argument(metavar="A", help="The earlier model.")],
    new: Annotated[Path, typer.Argument(metavar="B", help="The later model.")],
    summary: Annotated[
        bool, typer.Option("--summary", help="Count the differences by kind.")
    ] = False,
    ignore: Annotated[
        list[str] | None,
        typer.Option("--ignore", metavar="WHAT", help="Leave out metadata, or value_info."),
    ] = None,
    external_data_dir: ExternalDataDir = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Say in words how two models differ. Exit 1 if they do.

    The file format and the place of external data are no difference.

    Example: onnxforge diff before.onnx after.onnx
    """
    from onnxforge.show import diff_models

    ignored = [word.strip() for words in ignore or () for word in words.split(",")]
    found = diff_models(old, new, ignore=ignored, external_data_dir=external_data_dir)
    if as_json:
        console.print_json(found.to_json())
    elif not found.same:
        lines = found.summary() if summary else found.differences
        console.result("\n".join(map(console.printable, lines)))
    else:
        console.info("The models are the same.")
    if not found.same:
        raise typer.Exit(1)
