"""The commands `strip-weights`, `restore-weights` and `sparsify`."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.errors import ForgeError

if TYPE_CHECKING:
    from onnxforge.weights import TensorReport, WeightsResult
    from onnxforge.weights.results import CalibrationReport, PrivateText

# A table shows this many of the largest tensors for each action, unless --verbose is given.
_ROWS = 10


class Select(enum.StrEnum):
    """The sets of tensors that can be stripped."""

    ALL = "all"
    POLYGRAPHY = "polygraphy"


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="The model to read.")]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="List every tensor, not just the largest.")
]
Include = Annotated[
    list[str] | None,
    typer.Option(
        "--include",
        metavar="GLOB",
        help="Touch only tensors with this name or glob. Repeatable.",
    ),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude",
        metavar="GLOB",
        help="Leave tensors with this name or glob as they are. Repeatable.",
    ),
]
ExcludeList = Annotated[
    list[Path] | None,
    typer.Option(
        "--exclude-list",
        metavar="FILE",
        help="Leave the tensors that this file names, one a line. Repeatable.",
    ),
]


def strip_weights(
    model: ModelPath,
    output: options.Output,
    select: Annotated[
        Select, typer.Option(help="Strip every learned value, or only what Polygraphy would.")
    ] = Select.ALL,
    no_stats: Annotated[
        bool, typer.Option("--no-stats", help="Leave out each tensor's coarse mean and deviation.")
    ] = False,
    scrub: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Remove private text too: docs, metadata, names and text, with commas, or all.",
        ),
    ] = None,
    name_map: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            parser=options.output_file,
            help="Write the names and text that --scrub replaced, as JSON. Keep it to yourself.",
        ),
    ] = None,
    force: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB",
            help="Strip these tensors although they look like structure. Repeatable.",
        ),
    ] = None,
    include: Include = None,
    exclude: Exclude = None,
    exclude_list: ExcludeList = None,
    external_data_dir: options.ExternalDataDir = None,
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    verbose: Verbose = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Remove a model's learned values, so that it can be shared.

    Shapes, indices, masks and small scalars stay, and so does text unless it is scrubbed. The
    report says what is left. restore-weights makes the result run again.

    Example: onnxforge strip-weights model.onnx -o stripped.onnx --scrub all --name-map names.json
    """
    from onnxforge import weights

    options.refuse_json_after_model(output, as_json)
    if name_map in options.STANDARD_OUTPUT:
        raise ForgeError("--name-map needs a file, so that the old names do not reach a log")
    result = weights.strip_weights(
        model,
        output,
        select=select.value,
        stats=not no_stats,
        scrub=scrub or (),
        name_map=name_map,
        force=force or (),
        include=include or (),
        exclude=exclude or (),
        exclude_list=exclude_list,
        external_data_dir=external_data_dir,
        external_data=options.external_data(save_external_data, size_threshold),
    )
    _report(result, output, verbose=verbose, as_json=as_json)


def restore_weights(
    model: ModelPath,
    output: options.Output,
    seed: options.Seed = 42,
    max_size: options.MaxSize = None,
    external_data_dir: options.ExternalDataDir = None,
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    verbose: Verbose = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Fill a stripped model with seeded weights, so that it runs.

    The values follow the statistics that strip-weights recorded, or else each weight's role.
    Models that Polygraphy stripped are read too.

    Example: onnxforge restore-weights stripped.onnx -o runnable.onnx --seed 7
    """
    from onnxforge import weights

    options.refuse_json_after_model(output, as_json)
    result = weights.restore_weights(
        model,
        output,
        seed=seed,
        max_size=options.max_size(max_size),
        external_data_dir=external_data_dir,
        external_data=options.external_data(save_external_data, size_threshold),
    )
    _report(result, output, verbose=verbose, as_json=as_json)


def sparsify(
    model: ModelPath,
    output: options.OptionalOutput = None,
    pattern: Annotated[
        str, typer.Option(metavar="N:M", help="Keep the N largest of every M values.")
    ] = "2:4",
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Write nothing; exit 1 if a weight is dense or none is eligible."
        ),
    ] = False,
    calibrate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Choose and fit the values that stay on these sample inputs: a .npz, .npy, "
            ".safetensors or bundle, by input name, with the samples along the first axis.",
        ),
    ] = None,
    include: Include = None,
    exclude: Exclude = None,
    exclude_list: ExcludeList = None,
    external_data_dir: options.ExternalDataDir = None,
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    verbose: Verbose = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Prune a model's matrices and kernels to an N:M pattern, or check them.

    Pruning by magnitude costs much accuracy. --calibrate keeps far more, and reports the cost.

    Example: onnxforge sparsify model.onnx -o sparse.onnx --calibrate samples.npz

    Example: onnxforge sparsify sparse.onnx --check --pattern 2:4
    """
    if check == (output is not None):
        raise ForgeError("give either -o OUT to write a pruned model, or --check to write nothing")
    from onnxforge import weights

    options.refuse_json_after_model(output, as_json)
    result = weights.sparsify(
        model,
        output,
        pattern=pattern,
        check=check,
        calibrate=calibrate,
        include=include or (),
        exclude=exclude or (),
        exclude_list=exclude_list,
        external_data_dir=external_data_dir,
        external_data=options.external_data(save_external_data, size_threshold),
    )
    _report(result, output, verbose=verbose, as_json=as_json)
    if not result.ok:
        raise typer.Exit(1)


def _report(result: "WeightsResult", output: Path | None, *, verbose: bool, as_json: bool) -> None:
    from onnxforge.wording import describe_size

    if as_json:
        report: dict[str, object] = {"tensors": [vars(tensor) for tensor in result.tensors]}
        if result.calibration is not None:
            report["calibration"] = asdict(result.calibration)
        if result.private_text is not None:
            report["private_text"] = [vars(kind) for kind in result.private_text]
        console.print_json(report)
    elif not console.is_quiet() and output not in options.STANDARD_OUTPUT:
        by_action: dict[str, list[TensorReport]] = {}
        for tensor in sorted(result.tensors, key=lambda t: (t.action == "kept", t.action)):
            by_action.setdefault(tensor.action, []).append(tensor)
        for index, (action, tensors) in enumerate(by_action.items()):
            if index:
                console.result("")
            _print_action(action, tensors, verbose)
        if result.calibration is not None:
            _print_calibration(result.calibration, verbose)
        if result.private_text:
            _print_private_text(result.private_text)
    for warning in result.warnings:
        console.warn(warning)
    if output is not None and output not in options.STANDARD_OUTPUT and output.is_file():
        console.info(f"wrote {output} ({describe_size(output.stat().st_size)})")


def _print_action(action: str, tensors: Sequence["TensorReport"], verbose: bool) -> None:
    from onnxforge.tensors.type_text import format_shape
    from onnxforge.wording import count_of, describe_size

    total = describe_size(sum(tensor.bytes for tensor in tensors))
    heading = f"{action.capitalize()}: {count_of(len(tensors), 'tensor')}, {total}"
    shown = tensors
    if not verbose and len(tensors) > _ROWS:
        shown = sorted(tensors, key=lambda tensor: -tensor.bytes)[:_ROWS]
        heading += f". The largest {_ROWS} (-v lists all):"
    columns: dict[str, Callable[[TensorReport], str]] = {
        "tensor": lambda t: t.name if t.graph == "main" else f"{t.name} in {t.graph}",
        "type": lambda t: t.dtype + format_shape(t.shape),
        "size": lambda t: describe_size(t.bytes),
        "energy left": lambda t: "" if t.energy is None else f"{t.energy:.1%}",
        "reason": lambda t: t.reason,
    }
    if action != "pruned":
        del columns["energy left"]
    console.result(console.style(heading, "bold"))
    console.table(list(columns), [[cell(t) for cell in columns.values()] for t in shown])


def _print_calibration(calibration: "CalibrationReport", verbose: bool) -> None:
    from onnxforge.wording import count_of

    heading = (
        f"Error of the outputs: fitted to {count_of(calibration.fitted_runs, 'run')}, "
        f"measured on {calibration.held_out_runs:,} more"
    )
    shown = calibration.errors if verbose else calibration.errors[:_ROWS]
    if len(shown) < len(calibration.errors):
        heading += f". The first {_ROWS} (-v lists all):"

    def share(error: float | None) -> str:
        return "not comparable" if error is None else f"{error:.1%}"

    console.result("")
    console.result(console.style(heading, "bold"))
    rows = [[error.output, share(error.magnitude), share(error.calibrated)] for error in shown]
    console.table(["output", "by magnitude", "calibrated"], rows)


def _print_private_text(kinds: Sequence["PrivateText"]) -> None:
    console.result("")
    console.result(console.style("Text that remains, and may be private:", "bold"))
    rows = [[each.kind, f"{each.count:,}", each.flag or "nothing", each.example] for each in kinds]
    console.table(["kind", "count", "removed by", "example"], rows)
