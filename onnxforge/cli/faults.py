"""The `break` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.errors import ForgeError

if TYPE_CHECKING:
    from onnxforge.faults import Twin


def break_model(
    model: Annotated[Path | None, typer.Argument(metavar="MODEL", help="A valid model.")] = None,
    output_name: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="OUT", help="The copy, or with --all a folder."),
    ] = None,
    fault: Annotated[
        str | None, typer.Option("--fault", metavar="NAME", help="The fault to put in.")
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Write a copy for every fault that applies, and an index.")
    ] = False,
    at: Annotated[
        str | None,
        typer.Option("--at", metavar="NODE", help="The node or tensor to break, not the seed's."),
    ] = None,
    list_only: Annotated[
        bool, typer.Option("--list", help="List the faults, and where each applies.")
    ] = False,
    seed: options.Seed = 42,
    external_data_dir: options.ExternalDataDir = None,
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Write a copy of a valid model that is invalid in exactly one known way.

    Exit 1 if the fault does not apply, or if the model is invalid already.

    Example: onnxforge break model.onnx --fault unsorted-nodes -o broken.onnx

    Example: onnxforge break model.onnx --all -o broken
    """
    if [fault is not None, every, list_only].count(True) != 1:
        raise ForgeError("give one of --fault NAME, --all and --list")
    if list_only:
        _list_faults(as_json)
        return
    if model is None or output_name is None:
        raise ForgeError(f"give a MODEL, and -o with the {'folder' if every else 'file'} to write")
    output = (options.output_folder if every else options.output_file)(output_name)

    from onnxforge.faults import inject_all, inject_fault

    options.refuse_json_after_model(output, as_json)
    external_data = options.external_data(save_external_data, size_threshold)
    if fault is None:
        twins, skipped = inject_all(
            model,
            output,
            at=at,
            seed=seed,
            external_data_dir=external_data_dir,
            external_data=external_data,
        )
    else:
        twin = inject_fault(
            model,
            fault,
            output,
            at=at,
            seed=seed,
            external_data_dir=external_data_dir,
            external_data=external_data,
        )
        twins, skipped = [twin], {}
    for warning in dict.fromkeys(warning for twin in twins for warning in twin.warnings):
        console.warn(warning)
    if output not in options.STANDARD_OUTPUT:
        _report(twins, skipped, as_json)


def _list_faults(as_json: bool) -> None:
    from onnxforge.faults import list_faults

    if as_json:
        console.print_json({"faults": [fault.to_json() for fault in list_faults()]})
    else:
        rows = [(fault.name, f"{fault.summary} Needs {fault.needs}.") for fault in list_faults()]
        console.table(["Fault", "What it does"], rows)


def _report(twins: "list[Twin]", skipped: dict[str, str], as_json: bool) -> None:
    if as_json:
        console.print_json(
            {
                "twins": [twin.to_json() for twin in twins],
                "skipped": [{"fault": name, "reason": why} for name, why in skipped.items()],
            }
        )
        return
    console.table(["Twin", "Error"], [(twin.path, twin.expect[0]) for twin in twins])
    if skipped:
        console.info(f"These faults do not apply: {', '.join(skipped)}")
