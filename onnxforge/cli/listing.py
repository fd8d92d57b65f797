"""`onnxforge list`."""

from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.cli.build import recipes_kept_off_stdout

if TYPE_CHECKING:
    from onnxforge.recipes.jobs import Job


def list_recipes(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="GLOB",
            help="Catalog names or globs, or recipe files. By default the whole catalog.",
        ),
    ] = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """List recipes, a line each. A single recipe is shown with its parameters.

    Example: onnxforge list 'weights/*'

    Example: onnxforge list models.py --json
    """
    from onnxforge import catalog
    from onnxforge.targets import Targets

    folded = {} if patterns or as_json else catalog.SLOW_FAMILIES
    with recipes_kept_off_stdout():
        jobs = Targets().select_all(patterns or [f for f in catalog.FAMILIES if f not in folded])
        described = [_describe(job) for job in jobs] if as_json else []
    if as_json:
        console.print_json({"recipes": described})
        return
    rows = [(job.recipe.name, job.recipe.summary) for job in jobs]
    rows += [(f"{family}/*", summary) for family, summary in folded.items()]
    console.table(["Recipe", "Summary"], rows)
    if len(jobs) == 1:
        _print_details(jobs[0])


def _describe(job: "Job") -> dict[str, object]:
    from onnxforge.targets import expected_errors

    return {
        "name": job.recipe.name,
        "summary": job.recipe.summary,
        "parameters": {name: item.to_json() for name, item in job.recipe.parameters.items()},
        "expect": [expectation.to_json() for expectation in expected_errors(job)],
    }


def _print_details(job: "Job") -> None:
    from onnxforge.recipes.parameters import REQUIRED, as_text
    from onnxforge.targets import expected_errors

    rows = [
        (
            name,
            "required" if item.default is REQUIRED else as_text(item.default),
            ", ".join(map(as_text, item.kind.choices)) or item.kind.name,
        )
        for name, item in job.recipe.parameters.items()
    ]
    if rows:
        console.result("")
        console.table(["Parameter", "Default", "Takes"], rows)
    with recipes_kept_off_stdout():
        expect = expected_errors(job)
    if expect:
        console.result(f"\nExpected errors: {console.printable(', '.join(map(str, expect)))}")
