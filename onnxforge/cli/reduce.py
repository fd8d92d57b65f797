"""The `reduce` command."""

from pathlib import Path
from typing import Annotated

import typer

from onnxforge.cli import console, runtime_options
from onnxforge.cli.options import ExternalDataDir, Inputs, Json, Quiet, Seed, output_folder
from onnxforge.wording import count_of, describe_size


def reduce(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model, or a case's folder.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="DIR", parser=output_folder, help="The folder to write."
        ),
    ],
    runtime: runtime_options.RuntimeName = None,
    command: runtime_options.ExecCommand = None,
    fails: Annotated[
        str | None,
        typer.Option(
            "--fails",
            metavar="COMMAND",
            help="Shrink while 'CMD {model}' fails with the same status. It may use {inputs}.",
        ),
    ] = None,
    match: Annotated[
        str | None,
        typer.Option("--match", metavar="REGEX", help="And while the message matches this."),
    ] = None,
    inputs: Inputs = None,
    seed: Seed = 42,
    max_time: Annotated[
        float | None,
        typer.Option("--max-time", metavar="SECONDS", help="Stop, and keep the best so far."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Count 'unsupported' as a failure.")
    ] = False,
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
    """Shrink a failing model to the few nodes that matter. Exit 1 if it does not fail.

    DIR gets a case for `test`, the model as text, and a repro.py that needs no onnxforge.

    Example: onnxforge reduce model.onnx --runtime opencv -o bug

    Example: onnxforge reduce model.onnx --fails './compile {model}' --match 'Assertion' -o bug
    """
    from onnxforge.reduce import reduce_model

    found = reduce_model(
        model,
        output,
        runtime=runtime,
        command=command,
        fails=fails,
        options=options or None,
        match=match,
        inputs=inputs,
        seed=seed,
        strict=strict,
        rtol=rtol,
        atol=atol,
        max_time=max_time,
        time_limit=time_limit,
        memory_limit=memory_limit,
        external_data_dir=external_data_dir,
    )
    for warning in found.warnings:
        console.warn(warning)
    if as_json:
        console.print_json(found.to_json())
    if not found.failed:
        console.error(f"{model} does not fail, so nothing was written: {found.message}")
        raise typer.Exit(1)
    if not as_json:
        console.result(console.printable(f"It still fails ({found.status}): {found.message}"))
    if not found.finished:
        console.warn("--max-time ended the search, so a smaller model may fail too")
    console.info(
        f"Reduced {count_of(found.nodes_before, 'node')} to {found.nodes:,} "
        f"({describe_size(found.bytes)}) in {count_of(found.checks, 'check')}, into {output}"
    )
