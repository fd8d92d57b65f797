"""The `validate` command."""

import os
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options, reports
from onnxforge.cli.options import ExternalDataDir, Inputs, Json, Quiet, ReportFile, Seed
from onnxforge.errors import ForgeError

if TYPE_CHECKING:
    from onnxforge.validation import Report


class Format(StrEnum):
    """The formats of the report."""

    TEXT = "text"
    JSON = "json"
    GITHUB = "github"
    JUNIT = "junit"


_DOCUMENTS = {
    Format.JSON: reports.as_json,
    Format.GITHUB: reports.as_github,
    Format.JUNIT: reports.as_junit,
}

Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH", help="Models, and folders to search for .onnx and .onnxtxt files."
    ),
]
Run = Annotated[bool, typer.Option("--run", help="Also load and run each model in onnxruntime.")]
InputShapesOption = Annotated[
    list[str] | None,
    typer.Option("--input-shapes", metavar="NAME:[1,3]", help="Fix an input's shape. Repeatable."),
]
Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dims", metavar="NAME=1,3", help="Check a named axis at each of these sizes. Repeatable."
    ),
]
TargetRuntime = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="onnxruntime",
        help="Only warn of what this runtime accepts against the spec.",
    ),
]
Expect = Annotated[
    list[str] | None,
    typer.Option(
        "--expect", metavar="RULE[@NODE]", help="Pass only with exactly these errors. Repeatable."
    ),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore",
        metavar="RULE[@NODE]",
        help="Leave a rule out, or waive it at a node. Repeatable.",
    ),
]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")]
ReportFormat = Annotated[
    Format | None,
    typer.Option("--format", metavar="FORMAT", help="text (the default), json, github or junit."),
]
TimeLimit = Annotated[
    float, typer.Option("--time-limit", metavar="SECONDS", help="How long --run waits for a model.")
]


def validate(
    paths: Paths,
    run: Run = False,
    inputs: Inputs = None,
    input_shapes: InputShapesOption = None,
    dims: Dims = None,
    target: TargetRuntime = None,
    expect: Expect = None,
    ignore: Ignore = None,
    strict: Strict = False,
    form: ReportFormat = None,
    output: ReportFile = None,
    seed: Seed = 42,
    time_limit: TimeLimit = 60,
    external_data_dir: ExternalDataDir = None,
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Find every fault of a model in one pass.

    A model that a folder's onnxforge.json lists passes when its errors are exactly those expected.

    Example: onnxforge validate model.onnx --run

    Example: onnxforge validate models --format junit -o report.xml
    """
    from onnxforge.validation.batch import validate_files
    from onnxforge.validation.dims import parse_dims
    from onnxforge.validation.input_shapes import parse_input_shapes
    from onnxforge.validation.validator import ValidationSettings
    from onnxforge.validation.waivers import check_waivers

    options.refuse_json_with_format(form, as_json)
    for path in paths if input_shapes else ():
        if str(path).endswith("]") and not os.path.lexists(path):
            raise ForgeError(f"{path} is no file: give --input-shapes again for each input")
    if output and inputs and output.is_file():
        stored = inputs.rglob("*.pb") if inputs.is_dir() else [inputs]
        if os.path.realpath(output) in map(os.path.realpath, stored):
            raise ForgeError(f"{output}: the report would replace the inputs")
    shapes = parse_input_shapes(input_shapes or ())
    settings = ValidationSettings(
        check_waivers(ignore or ()),
        strict,
        shapes,
        run,
        seed,
        time_limit,
        external_data_dir,
        target,
        parse_dims(dims or ()),
        inputs,
    )
    results = validate_files(paths, settings, expect or (), report_file=output, warn=console.warn)
    _deliver(results, Format.JSON if as_json else form or Format.TEXT, output, quiet=quiet)
    if not all(report.passed for report in results):
        raise typer.Exit(1 if all(report.checked for report in results) else 2)


def _deliver(
    results: Sequence["Report"], form: Format, output: Path | None, *, quiet: bool
) -> None:
    if output is not None:
        text = (
            _DOCUMENTS[form](results)
            if form in _DOCUMENTS
            else console.unstyled(reports.as_text(results))
        )
        console.save_document(text, output)
        console.info(f"{reports.summary(results)}; the report is in {output}")
    elif form in _DOCUMENTS:
        console.document(_DOCUMENTS[form](results))
    elif text := reports.as_text(results, only_failures=quiet):
        console.result(text, always=True)
