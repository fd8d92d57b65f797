"""Finds recipes, builds them, writes the output folder and checks it.

A recipe (`definition`) is run to a product (`invoke`), which is validated (`check_expected`) and
laid out as files. `folder` stages and commits those, or compares them with what is there.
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
