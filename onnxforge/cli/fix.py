"""The `fix` command."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options, reports
from onnxforge.cli.console import printable, style
from onnxforge.errors import ForgeError
from onnxforge.wording import count_of

if TYPE_CHECKING:
    from onnxforge.validation.fixing import FixResult

_SHOWN_PER_RULE = 10


def fix(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model to repair.")],
    output: options.OptionalOutput = None,
    only: Annotated[
        list[str] | None,
        typer.Option("--only", metavar="RULE", help="Repair only this rule. Repeatable."),
    ] = None,
    unsafe: Annotated[
        bool, typer.Option("--unsafe", help="Also make repairs that could change a result.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if there is a repair to make.")
    ] = False,
    external_data_dir: options.ExternalDataDir = None,
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Repair what validate finds, without changing the model's results.

    The model is written even if errors remain, and the exit status is then 1.

    Example: onnxforge fix model.onnx -o fixed.onnx
    """
    from onnxforge.validation import fixing

    if output is None and not check:
        raise ForgeError("give -o OUT for the repaired model, or --check to write nothing")
    output = None if check else output
    options.refuse_json_after_model(output, as_json)
    result = fixing.fix(
        model,
        output,
        only=only or (),
        unsafe=unsafe,
        external_data=options.external_data(save_external_data, size_threshold),
        external_data_dir=external_data_dir,
    )
    for warning in result.warnings:
        console.warn(warning)
    passed = result.valid and not (check and result.repairs)
    if as_json:
        console.print_json(result.to_json())
    elif output not in options.STANDARD_OUTPUT:
        console.result("\n".join(_lines(result, output or model, check)), always=not passed)
    elif not passed:
        console.warn(f"{model}: {_verdict(result)}")
    if not passed:
        raise typer.Exit(1)


def _lines(result: "FixResult", path: Path, check: bool) -> Iterator[str]:
    made = count_of(len(result.repairs), "repair") + (" to make, then" if check else ",")
    yield f"{style(printable(str(path)), 'bold')}: {made} {_verdict(result)}"
    seen: Counter[str] = Counter()
    for repair in result.repairs:
        seen[repair.rule] += 1
        if seen[repair.rule] <= _SHOWN_PER_RULE:
            label = style(f"{'' if repair.safe else 'unsafe '}repair[{repair.rule}]", "bold green")
            yield ": ".join(filter(None, [label, printable(repair.finding.place)]))
            yield f"  {printable(repair.message)}"
    for rule, count in seen.items():
        if count > _SHOWN_PER_RULE:
            yield f"... and {count - _SHOWN_PER_RULE:,} more of {rule}; --json lists them all"
    yield from reports.finding_lines(result.findings)
    if more := sum(finding.has_unsafe_repair for finding in result.findings):
        yield f"--unsafe has a repair for {count_of(more, 'finding')}"


def _verdict(result: "FixResult") -> str:
    errors = sum(finding.severity == "error" for finding in result.findings)
    return "valid" if result.valid else f"invalid, {count_of(errors, 'error')} left"
