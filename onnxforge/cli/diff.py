"""The `diff` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnxforge.cli import console, runtime_options
from onnxforge.cli.options import ExternalDataDir, Inputs, Json, Quiet, Seed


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
    run: Annotated[
        bool,
        typer.Option("--run", help="Compare outputs, and name the first tensor that differs."),
    ] = False,
    inputs: Inputs = None,
    seed: Seed = 42,
    runtime: runtime_options.RuntimeName = None,
    command: runtime_options.ExecCommand = None,
    options: runtime_options.RuntimeOptions = None,
    rtol: runtime_options.Rtol = None,
    atol: runtime_options.Atol = None,
    time_limit: runtime_options.CaseTimeLimit = runtime_options.DEFAULT_TIME_LIMIT,
    memory_limit: runtime_options.MemoryLimit = None,
    jobs: runtime_options.SerialJobs = 1,
    external_data_dir: ExternalDataDir = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Say in words how two models differ. Exit 1 if they do.

    The file format and the place of external data are no difference.

    Example: onnxforge diff before.onnx after.onnx --summary --ignore metadata

    Example: onnxforge diff model.onnx model.fp16.onnx --run --inputs inputs.npz
    """
    from onnxforge.show import diff_models

    ignored = [word.strip() for words in ignore or () for word in words.split(",")]
    found = diff_models(
        old,
        new,
        ignore=ignored,
        external_data_dir=external_data_dir,
        run=run,
        inputs=inputs,
        seed=seed,
        runtime=runtime,
        command=command,
        options=options or None,
        rtol=rtol,
        atol=atol,
        time_limit=time_limit,
        memory_limit=memory_limit,
    )
    for warning in found.warnings:
        console.warn(warning)
    if as_json:
        console.print_json(found.to_json())
    elif not found.same:
        lines = found.summary() if summary else found.differences
        console.result("\n".join(map(console.printable, lines)))
    elif run:
        error = f" The largest error is {found.max_error:.3g}." if found.max_error else ""
        console.info(f"The outputs match.{error}")
    else:
        console.info("The models are the same.")
    if not found.same:
        raise typer.Exit(1)
