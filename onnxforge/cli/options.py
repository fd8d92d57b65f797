"""The options that several commands share."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console
from onnxforge.errors import ForgeError
from onnxforge.system.limits import MAX_WRITTEN_BYTES

if TYPE_CHECKING:
    from onnxforge.model import ExternalData

SAVE_EXTERNAL_DATA = "--save-external-data"

STANDARD_OUTPUT = (Path("/dev/stdout"), Path("/dev/fd/1"), Path("/proc/self/fd/1"))
"""A command that writes its model to one of these prints no report, which would corrupt it."""

_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmg])i?)?b?", re.IGNORECASE | re.ASCII)


def output_file(text: str) -> Path:
    """Read the value of `-o`. A Path would drop a final slash, and name a file like the folder."""
    if text.endswith(("/", os.sep)):
        raise ForgeError(f"{text}: it names a folder, but -o must name the file to write")
    return STANDARD_OUTPUT[0] if text == "-" else Path(text)


def output_folder(text: str) -> Path:
    """Read the value of an `-o` that names a folder."""
    if text == "-":
        raise ForgeError("-o names a folder here, which cannot be standard output; write ./- for -")
    return Path(text)


Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", help="Print only errors.", callback=console.set_quiet)
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Seed = Annotated[int, typer.Option("--seed", metavar="N", help="Seed of every random choice.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a recipe parameter. Repeatable."),
]
Opset = Annotated[int | None, typer.Option("--opset", metavar="N", help="Build for this opset.")]
OperatorGlobs = Annotated[
    list[str] | None,
    typer.Option("--op", metavar="GLOB", help="Only what uses this operator. Repeatable."),
]
ExcludedNames = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="GLOB", help="Leave these names out. Repeatable."),
]
Inputs = Annotated[
    Path | None,
    typer.Option(
        "--inputs",
        metavar="FILE",
        help="Run on these inputs: a .npz, .safetensors, bundle or data set. By default, seeded.",
    ),
]
_OUTPUT = typer.Option(
    "--output",
    "-o",
    metavar="OUT",
    parser=output_file,
    help="The file to write, or - for standard output. It may be the input.",
)
Output = Annotated[Path, _OUTPUT]
OptionalOutput = Annotated[Path | None, _OUTPUT]
ReportFile = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", parser=output_file, help="Write the report to a file."
    ),
]
ExternalDataDir = Annotated[
    Path | None,
    typer.Option(
        "--external-data-dir",
        metavar="DIR",
        help="Where the input's data files lie, if not beside it.",
    ),
]
SaveExternalData = Annotated[
    str | None,
    typer.Option(
        SAVE_EXTERNAL_DATA,
        metavar="[NAME]",
        help="Write tensors to a data file, by default the model's name and '.data'.",
    ),
]
SizeThreshold = Annotated[
    str | None,
    typer.Option(
        "--external-data-size-threshold",
        metavar="SIZE",
        help="Write tensors of this size or more to the data file, such as 4K or 1M. Default: 1K.",
    ),
]
MaxSize = Annotated[
    str | None,
    typer.Option("--max-size", metavar="SIZE", help="Refuse to write more. Default: 64G."),
]


def max_size(text: str | None) -> int:
    """Return the bytes that `--max-size` allows."""
    return MAX_WRITTEN_BYTES if text is None else parse_size(text)


def external_data(save: str | None, threshold: str | None) -> "ExternalData | None":
    """Return what the two external-data options ask for. Either of them turns it on."""
    from onnxforge.model import ExternalData

    if threshold is not None:
        return ExternalData(save or None, parse_size(threshold))
    return None if save is None else ExternalData(save or None)


def refuse_json_after_model(output: Path | None, as_json: bool) -> None:
    """Standard output can hold the model or the JSON document, but not both."""
    if as_json and output in STANDARD_OUTPUT:
        raise ForgeError(f"--json and -o {output} both ask for standard output: give one")


def refuse_json_with_format(form: str | None, as_json: bool) -> None:
    """`--json` is short for `--format json`, and goes with no other."""
    if as_json and form not in (None, "json"):
        raise ForgeError(f"--json and --format {form} ask for different reports: give one")


def parse_assignments(assignments: list[str]) -> dict[str, str]:
    """Return the parameters that `--set` gives."""
    parameters = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals):
            raise ForgeError(f"--set takes KEY=VALUE, not {assignment!r}.")
        parameters[key.strip()] = value
    return parameters


def parse_size(text: str) -> int:
    """Return the bytes in a size such as "512", "4K" or "1.5MiB". Units are powers of 1024."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise ForgeError(f"'{text}' is not a size; write it as 1024, 4K, 16M or 1G")
    return int(float(match[1]) * 1024 ** " kmg".index((match[2] or " ").lower()))


def with_optional_values(arguments: list[str]) -> list[str]:
    """Give a bare `--save-external-data` an empty value, since Typer has no optional ones."""
    return [
        f"{argument}=" if argument == SAVE_EXTERNAL_DATA and following.startswith("-") else argument
        for argument, following in zip(arguments, [*arguments[1:], "-"], strict=False)
    ]
