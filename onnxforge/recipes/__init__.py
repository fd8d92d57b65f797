"""Finds recipes, builds them, writes the output folder and checks it.

A recipe (`definition`) is run to a product (`making`), which is validated (`judging`) and laid out
as files (`layout`). Those are staged and committed (`staging`), or compared (`drift`).
"""

from onnxforge.errors import UnsupportedError
from onnxforge.recipes.context import Context
from onnxforge.recipes.definition import Family, Recipe, family, recipe
from onnxforge.recipes.errors import BuildError
from onnxforge.recipes.results import BuildResult, Built, RecipeResult

__all__ = [
    "BuildError",
    "BuildResult",
    "Built",
    "Context",
    "Family",
    "Recipe",
    "RecipeResult",
    "UnsupportedError",
    "family",
    "recipe",
]
