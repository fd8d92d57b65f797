"""Resolves names, globs and files to recipes, and offers `build` and `list` on top of that."""

from onnxforge.targets.building import build, build_targets
from onnxforge.targets.filtering import RecipeFilter
from onnxforge.targets.listing import ListedRecipe, list_recipes, list_targets
from onnxforge.targets.resolving import Target, Targets, raise_failures

__all__ = [
    "ListedRecipe",
    "RecipeFilter",
    "Target",
    "Targets",
    "build",
    "build_targets",
    "list_recipes",
    "list_targets",
    "raise_failures",
]
