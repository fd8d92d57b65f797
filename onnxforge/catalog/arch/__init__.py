"""The recipes `arch/<key>`: a recipe for each architecture of the model library."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from onnxforge.recipes import Recipe, family


@family
def architectures(pattern: str) -> Iterator[Recipe]:
    """A recipe for each architecture that matches. Only a glob loads the whole library."""
    from onnxforge.architectures.registry import all_architectures, find_architecture
    from onnxforge.catalog.arch.folder import folder_recipe

    if named := find_architecture(pattern):
        yield folder_recipe(named)
    else:
        for name, architecture in all_architectures().items():
            if fnmatchcase(name, pattern):
                yield folder_recipe(architecture)
