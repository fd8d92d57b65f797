"""The options that name a runtime, for every command that runs one.

`backends.choice.choose_runtimes` takes their values as they are.
"""

from typing import Annotated

import typer

from onnxforge.cli.options import parse_size

DEFAULT_TIME_LIMIT = 60.0

_RUNTIME = typer.Option(
    "--runtime",
    metavar="NAME",
    help="onnxruntime, reference, tract, openvino, opencv, tinygrad, "
    "or your own as FILE.py::NAME or MODULE::NAME.",
)
RuntimeName = Annotated[str | None, _RUNTIME]
RuntimeNames = Annotated[list[str] | None, _RUNTIME]
_EXEC = typer.Option(
    "--exec", metavar="COMMAND", help="A program as the runtime: 'CMD {model} {inputs} {outputs}'."
)
ExecCommand = Annotated[str | None, _EXEC]
ExecCommands = Annotated[list[str] | None, _EXEC]
RuntimeOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="For the runtime, such as optimize=none."),
]
CaseTimeLimit = Annotated[
    float,
    typer.Option("--time-limit", metavar="SECONDS", help="How long a model may load, or run."),
]
MemoryLimit = Annotated[
    int | None,
    typer.Option(
        "--memory-limit",
        metavar="SIZE",
        parser=parse_size,
        help="How much memory the runtime may hold, such as 2G. Default: most of what is free.",
    ),
]
Jobs = Annotated[
    int, typer.Option("--jobs", "-j", metavar="N", min=0, help="Use N workers; 0 is one per core.")
]
SerialJobs = Annotated[
    int,
    typer.Option(
        "--jobs", "-j", metavar="N", min=0, help="Accepted as in test, but one worker is used."
    ),
]
"""So that the same flags name a runtime in every command."""
Rtol = Annotated[
    float | None,
    typer.Option("--rtol", metavar="X", help="Relative tolerance, in place of the case's own."),
]
Atol = Annotated[
    float | None,
    typer.Option("--atol", metavar="X", help="Absolute tolerance, in place of the case's own."),
]
