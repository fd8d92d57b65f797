"""The recipes `arch/<key>`: real architectures at a tiny size, or from a checkpoint.

The modules, from the bottom up:

- `config`, `checkpoint`: read a `config.json` and safetensors files.
- `net`: a place in the tree of weight names, which hands out seeded or stored weights.
- `blocks`: the mathematics that architectures share.
- `tasks`, `preprocessors`: the inputs, outputs and side files that optimum's loaders expect.
- one package per family, whose modules define an `Architecture` for each key.
- `table`, `folder`: find the architectures, and make a recipe of each.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from onnxforge.recipes import Recipe, family


@family
def architectures(pattern: str) -> Iterator[Recipe]:
    """A recipe for each key. A key that is only planned answers when it is asked for by name."""
    from onnxforge.catalog.arch.folder import folder_recipe, planned_recipe
    from onnxforge.catalog.arch.table import PLANNED, all_architectures

    if pattern in PLANNED:
        yield planned_recipe(pattern)
    else:
        for key, architecture in all_architectures().items():
            if fnmatchcase(key, pattern):
                yield folder_recipe(architecture)
