"""The recipes `arch/<key>`: a recipe for each architecture of the model library."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from onnxforge.recipes import Recipe, family


@family
def architectures(pattern: str) -> Iterator[Recipe]:
    """A recipe for each key. A key that is only planned answers when it is asked for by name."""
    from onnxforge.architectures.registry import PLANNED, all_architectures
    from onnxforge.catalog.arch.folder import folder_recipe, planned_recipe

    if pattern in PLANNED:
        yield planned_recipe(pattern)
    else:
        for key, architecture in all_architectures().items():
            if fnmatchcase(key, pattern):
                yield folder_recipe(architecture)
