"""The `diff` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnxforge.cli import console
from onnxforge.cli.options import ExternalDataDir, Json, Quiet


def diff(
    old: Annotated[Path, typer.Argument(metavar="A", help="The earlier model.")],
    new: Annotated[Path, typer.Argument(metavar="B", help="The later model.")],
    external_data_dir: ExternalDataDir = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Say in words how two models differ. Exit 1 if they do.

    The file format and the place of external data are no difference.

    Example: onnxforge diff before.onnx after.onnx
    """
    from onnxforge.model.compare import file_differences

    found = file_differences(old, new, external_data_dir)
    if as_json:
        console.print_json({"same": not found, "differences": found})
    elif found:
        console.result("\n".join(map(console.printable, found)))
    else:
        console.info("The models are the same.")
    if found:
        raise typer.Exit(1)
