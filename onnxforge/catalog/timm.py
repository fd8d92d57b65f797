"""The recipes `timm/<name>`: a recipe for each of timm's nets in the model library."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from onnxforge.recipes import Recipe, family


@family
def nets(pattern: str) -> Iterator[Recipe]:
    """A recipe for each net that matches."""
    from onnxforge.architectures.timm.default_timm_config import NET_NAMES, net_architecture
    from onnxforge.catalog.arch.folder import folder_recipe

    for name in NET_NAMES:
        if fnmatchcase(name, pattern):
            yield folder_recipe(net_architecture(name))
