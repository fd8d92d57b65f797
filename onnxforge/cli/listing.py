"""`onnxforge list`."""

from typing import TYPE_CHECKING, Annotated

import typer

from onnxforge.cli import console, options
from onnxforge.system.streams import stdout_to_stderr

if TYPE_CHECKING:
    from onnxforge.targets import ListedRecipe


def list_recipes(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="GLOB",
            help="Catalog names or globs, or recipe files. By default the whole catalog.",
        ),
    ] = None,
    operators: options.OperatorGlobs = None,
    exclude: options.ExcludedNames = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """List recipes, a line each. A single recipe is shown with its parameters.

    Example: onnxforge list 'weights/*'

    Example: onnxforge list --op 'Conv*' --exclude 'arch/*' --json
    """
    from onnxforge.targets import RecipeFilter, list_targets

    only = RecipeFilter(operators or (), exclude or ())
    with stdout_to_stderr():
        listed = list_targets(patterns or [], only, in_full=as_json)
    if as_json:
        console.print_json({"recipes": [recipe.to_json() for recipe in listed]})
        return
    console.table(["Recipe", "Summary"], [(recipe.name, recipe.summary) for recipe in listed])
    if len(listed) == 1:
        _print_details(listed[0])


def _print_details(recipe: "ListedRecipe") -> None:
    from onnxforge.recipes.parameters import REQUIRED, as_text

    rows = [
        (
            name,
            "required" if item.default is REQUIRED else as_text(item.default),
            ", ".join(map(as_text, item.kind.choices)) or item.kind.name,
        )
        for name, item in recipe.parameters.items()
    ]
    if rows:
        console.result("")
        console.table(["Parameter", "Default", "Takes"], rows)
    if recipe.expect:
        errors = console.printable(", ".join(map(str, recipe.expect)))
        console.result(f"\nExpected errors: {errors}")
