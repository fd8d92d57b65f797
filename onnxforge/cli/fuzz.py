"""The `fuzz` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options, runtime_options
from onnxforge.system.streams import stdout_to_stderr
from onnxforge.wording import count_of, first_few

if TYPE_CHECKING:
    from onnxforge.fuzz.results import FuzzFinding, FuzzResult

_MOST_MESSAGE_CHARACTERS = 200


def fuzz(
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            parser=options.output_folder,
            help="The folder for the cases, or for the findings.",
        ),
    ],
    runtime: runtime_options.RuntimeName = None,
    command: runtime_options.ExecCommand = None,
    runtime_settings: runtime_options.RuntimeOptions = None,
    count: Annotated[
        int | None,
        typer.Option("--count", metavar="N", help="Stop after N models. Without a runtime: 100."),
    ] = None,
    max_time: Annotated[
        float | None,
        typer.Option("--max-time", metavar="SECONDS", help="Stop after this. With a runtime: 60."),
    ] = None,
    seed: options.Seed = 42,
    nodes: Annotated[
        int | None,
        typer.Option("--nodes", metavar="N", help="The nodes of a model. Default: 6 to 50."),
    ] = None,
    operators: Annotated[
        list[str] | None,
        typer.Option("--op", metavar="GLOB", help="Draw only these operators. Repeatable."),
    ] = None,
    opset: options.Opset = None,
    dtypes: Annotated[
        list[str] | None,
        typer.Option("--dtype", metavar="NAME", help="Compute only in this dtype. Repeatable."),
    ] = None,
    rtol: runtime_options.Rtol = None,
    atol: runtime_options.Atol = None,
    time_limit: runtime_options.CaseTimeLimit = 10.0,
    memory_limit: runtime_options.MemoryLimit = None,
    jobs: runtime_options.Jobs = 0,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Find a runtime's bugs with random models, or write such models as cases.

    With --runtime or --exec, each cause of failures becomes one reduced case, and the exit status
    is 1 if there is any.

    Example: onnxforge fuzz --runtime onnxruntime --max-time 60 -o bugs

    Example: onnxforge fuzz --count 500 --op 'Reduce*' --opset 18 -o cases
    """
    from onnxforge.fuzz.fuzzing import fuzz_models

    def announce(finding: "FuzzFinding") -> None:
        console.info(f"found {output / finding.folder}")

    with stdout_to_stderr():
        result = fuzz_models(
            output,
            runtime,
            command=command,
            options=runtime_settings,
            count=count,
            max_time=max_time,
            seed=seed,
            nodes=nodes,
            operators=operators or (),
            opset=opset,
            dtypes=dtypes or (),
            rtol=rtol,
            atol=atol,
            time_limit=time_limit,
            memory_limit=memory_limit,
            jobs=jobs,
            on_finding=announce,
        )
    for warning in result.warnings:
        console.warn(warning)
    if as_json:
        console.print_json(result.to_json())
    else:
        for finding in result.findings:
            console.result(_described(finding, output), always=True)
    console.info(_summary(result, output))
    if result.interrupted or result.findings:
        raise typer.Exit(console.INTERRUPTED_STATUS if result.interrupted else 1)


def _described(finding: "FuzzFinding", output: Path) -> str:
    facts = [count_of(finding.nodes, "node"), f"from {count_of(finding.count, 'model')}"]
    if finding.passes:
        facts.append(f"in {first_few(finding.passes)}")
    message = finding.message
    if len(message) > _MOST_MESSAGE_CHARACTERS:
        message = message[:_MOST_MESSAGE_CHARACTERS] + "..."
    heading = console.printable(f"{output / finding.folder}: {', '.join(facts)}")
    return f"{heading}\n    {console.printable(message)}"


def _summary(result: "FuzzResult", output: Path) -> str:
    stopped = "Stopped. " if result.interrupted else ""
    if result.runtime is None:
        return f"{stopped}Wrote {count_of(result.models, 'case')} into {output}"
    runtime = f"{result.runtime} {result.version or ''}".strip()
    counts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items())
    tried = count_of(result.models, "model") + (f" ({counts})" if counts else "")
    return f"{stopped}{runtime}: {count_of(len(result.findings), 'finding')} in {tried}"
