"""`onnxforge build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.system.limits import MAX_LAYERS, BuildLimits
from onnxforge.system.streams import stdout_to_stderr

if TYPE_CHECKING:
    from onnxforge.recipes import BuildResult

_MOST_SKIPS_NAMED = 10


def build(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET",
            help="A catalog name or glob, a recipe file, FILE::NAME, or a model's file.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            parser=options.output_folder,
            help="The folder to build into.",
        ),
    ],
    seed: options.Seed = 42,
    assignments: options.Assignments = None,
    operators: options.OperatorGlobs = None,
    exclude: options.ExcludedNames = None,
    opset: options.Opset = None,
    ir_version: Annotated[
        int | None, typer.Option("--ir-version", metavar="N", help="Build for this IR version.")
    ] = None,
    test_data: Annotated[
        bool,
        typer.Option("--test-data", help="Add inputs and expected outputs, as ONNX's tests have."),
    ] = False,
    layout: Annotated[
        str,
        typer.Option(
            "--layout",
            metavar="nested|onnx",
            help="With --test-data, onnx gives the flat test_NAME folders of onnx's own runner.",
        ),
    ] = "nested",
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit 1 and say how if a file differs.")
    ] = False,
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Remove indexed files that these targets no longer make."),
    ] = False,
    jobs: Annotated[
        int,
        typer.Option(
            "--jobs", "-j", metavar="N", min=0, help="Use N processes; 0 is one per core."
        ),
    ] = 1,
    max_size: Annotated[
        str | None,
        typer.Option(
            "--max-size", metavar="SIZE", help="Of an architecture's seeded weights. Default: 64G."
        ),
    ] = None,
    max_layers: Annotated[
        int, typer.Option("--max-layers", metavar="N", min=1, help="Of an architecture.")
    ] = MAX_LAYERS,
    external_data_dir: options.ExternalDataDir = None,
    save_external_data: options.SaveExternalData = None,
    size_threshold: options.SizeThreshold = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Build recipes into a folder of models, the same on every run.

    Example: onnxforge build 'basic/*' 'invalid/*' -o models --test-data

    Example: onnxforge build models.py -o fixtures --check --prune
    """
    from onnxforge.recipes.jobs import Settings
    from onnxforge.targets import RecipeFilter, build_targets

    external_data = options.external_data(save_external_data, size_threshold)
    limits = BuildLimits(options.max_size(max_size), max_layers)
    settings = Settings(
        seed, opset, ir_version, test_data, external_data, external_data_dir, layout, limits
    )
    parameters = options.parse_assignments(assignments or [])
    only = RecipeFilter(operators or (), exclude or ())
    folder = output.absolute()
    with stdout_to_stderr():
        result = build_targets(
            targets, folder, parameters, settings, check=check, prune=prune, jobs=jobs, only=only
        )
    _print_messages(result)
    if as_json:
        console.print_json(result.to_json())
    else:
        _print_changes(result, folder, output)
    console.info(_summary(result, output))
    if not result.ok:
        raise typer.Exit(2 if result.with_status("refused") else 1)


def _print_messages(result: "BuildResult") -> None:
    from onnxforge.recipes.results import why_not_built

    for item in result.recipes:
        for warning in item.warnings:
            if warning not in item.caveats:
                console.warn(f"{item.name}: {warning}")
    skipped = result.with_status("skipped")
    for item in skipped[:_MOST_SKIPS_NAMED]:
        console.warn(f"skipped {why_not_built(item)}")
    if len(skipped) > _MOST_SKIPS_NAMED:
        console.warn(f"skipped {len(skipped) - _MOST_SKIPS_NAMED:,} more; --json names them")
    for warning in result.warnings:
        console.warn(warning)
    for item in result.with_status("failed", "refused"):
        console.error(why_not_built(item))


def _print_changes(result: "BuildResult", folder: Path, output: Path) -> None:
    for item in result.with_status("built"):
        assert item.path is not None
        shown = console.printable(str(output / item.path.relative_to(folder)))
        console.result(f"{console.style('built', 'green')} {shown}")
    for item in result.recipes:
        for caveat in item.caveats:
            console.result(console.printable(f"{item.name}: {caveat}"), always=True)
    for item in result.with_status("drifted"):
        for message in item.messages:
            console.result(console.printable(message), always=True)
    for path in result.pruned:
        if result.checked:
            console.result(console.printable(f"{path}: no target makes it any more"), always=True)
        else:
            console.result(f"removed {console.printable(str(output / path))}")


def _summary(result: "BuildResult", output: Path) -> str:
    counts = {
        "built": len(result.with_status("built")),
        "up to date": len(result.with_status("unchanged")),
        "drifted": len(result.with_status("drifted")),
        "skipped": len(result.with_status("skipped")),
        "left out (they need a newer opset or IR version)": len(result.with_status("left-out")),
        "failed": len(result.with_status("failed", "refused")),
        "to prune" if result.checked else "pruned": len(result.pruned),
    }
    return f"{output}: " + ", ".join(f"{count} {what}" for what, count in counts.items() if count)
