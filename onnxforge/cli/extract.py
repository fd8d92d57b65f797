"""The `extract` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.wording import count_of


def extract(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model to cut.")],
    output: options.Output,
    from_tensors: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="TENSOR", help="Make this an input. Repeatable."),
    ] = None,
    to_tensors: Annotated[
        list[str] | None,
        typer.Option("--to", metavar="TENSOR", help="Make this an output. Repeatable."),
    ] = None,
    external_data_dir: options.ExternalDataDir = None,
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Cut out the part of a model between named tensors, from inside a subgraph too.

    The part keeps the inputs that it still needs. Without --to, it has the outputs of the graph
    that the tensors lie in.

    Example: onnxforge extract model.onnx --from hidden --to attention -o part.onnx
    """
    from onnxforge import reduce

    options.refuse_json_after_model(output, as_json)
    part = reduce.extract(
        model,
        output,
        from_tensors=from_tensors or (),
        to_tensors=to_tensors or (),
        external_data=options.external_data(save_external_data, size_threshold),
        external_data_dir=external_data_dir,
    )
    for warning in part.warnings:
        console.warn(warning)
    if as_json:
        console.print_json(part.to_json())
    elif output not in options.STANDARD_OUTPUT:
        sides = ("input", part.inputs), ("output", part.outputs)
        rows = [(side, *port) for side, ports in sides for port in ports.items()]
        console.table(["Side", "Tensor", "Type"], rows)
    console.info(f"Extracted {count_of(part.nodes, 'node')} into {output}")
