"""What a recipe can do besides filling its graph."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto

from onnxforge.errors import ForgeError, TooNewError
from onnxforge.graph import Graph
from onnxforge.recipes.definition import Recipe
from onnxforge.recipes.folder.portable_paths import check_name
from onnxforge.recipes.jobs import Settings
from onnxforge.recipes.product import GivenValues, Product, Sample
from onnxforge.system.limits import BuildLimits
from onnxforge.system.payloads import FileSpan, MemoryPayload, Payload


class Context:
    """Handed to a recipe that has an argument of this type.

    Attributes:
        name: The recipe's name.
        seed: The seed of the build.
        opset: The opset to build for: that of `--opset`, or else the recipe's.
    """

    def __init__(
        self,
        recipe: Recipe,
        settings: Settings,
        product: Product,
        make_other: Callable[[Recipe, Mapping[str, object]], ModelProto],
    ) -> None:
        self.name = recipe.name
        self.seed = settings.seed
        self.opset = settings.opset or recipe.opset
        self._asked_opset = settings.opset
        self._ir_version = settings.ir_version or recipe.ir_version
        self._limits = settings.limits
        self._graph_name = recipe.graph_name
        self._product = product
        self._make_other = make_other

    def graph(self, name: str | None = None) -> Graph:
        """A new graph with this build's seed, opset and IR version."""
        if self.opset is None:
            raise ForgeError("A recipe that builds a graph must state its opset: @recipe(opset=N).")
        return Graph(
            opset=self.opset,
            name=self._graph_name if name is None else name,
            seed=self.seed,
            ir_version=self._ir_version,
        )

    def write(self, name: str, content: object) -> None:
        """Add a file beside the model, or in the folder of a folder recipe.

        `content` is bytes, text, a dict or list to store as JSON, the `Path` of a file to copy, or
        a graph or `ModelProto`. A model is validated, and gets test data, like the recipe's own.
        """
        check_name(name, "file name")
        if name in self._product.models or name in self._product.files:
            raise ForgeError(f"The file {name!r} is written twice.")
        if (payload := _as_payload(content)) is not None:
            self._product.files[name] = payload
        else:
            self._product.add_model(name, content)

    def model(self, recipe: Recipe, /, **parameters: object) -> ModelProto:
        """The model of another recipe, built with this build's seed, opset and IR version."""
        if not isinstance(recipe, Recipe):
            raise ForgeError(
                f"ctx.model takes a Recipe, not {recipe!r}. For a name, use build(name).model."
            )
        return self._make_other(recipe, parameters)

    def test_data(
        self,
        inputs: GivenValues | None = None,
        outputs: GivenValues | None = None,
        *,
        dims: Mapping[str, int] | None = None,
        model: str | None = None,
        further: bool = False,
    ) -> None:
        """Describe one set of data for `--test-data`. Each call adds a set.

        Args:
            inputs: Values by name or by position. Those left out are seeded.
            outputs: Expected values by name or by position. Those left out are computed.
            dims: The size of each symbolic dimension.
            model: The file name of the model that this is for. By default it is for each of the
                recipe's models, which takes the names that it knows.
            further: Leave the set out if the model cannot take it, or is ill-conditioned on it.
                A recipe with such a set also gets the further values that onnxforge derives.
        """
        for values in (inputs, outputs):
            if not isinstance(values, Mapping | list | tuple | None):
                raise ForgeError(
                    f"Test values are a dict by name or a list, not a {type(values).__name__}."
                )
        if further and outputs:
            raise ForgeError("A further set of test data cannot give outputs.")
        sample = Sample(inputs or (), outputs or (), dims or {}, model, further)
        self._product.samples.append(copy.deepcopy(sample))  # The next set may reuse the arrays.

    def warn(self, message: str, *, caveat: bool = False) -> None:
        """Tell the user something about this recipe's output. The build goes on.

        A `caveat` says that the output is not what it seems, and is shown even with `-q`.
        """
        if message not in self._product.warnings:
            self._product.warnings.append(message)
        if caveat and message not in self._product.caveats:
            self._product.caveats.append(message)


def raise_opset(ctx: Context, opset: int, what: str) -> None:
    """Build for at least `opset`, which `what` needs, or refuse if `--opset` asks for less."""
    if ctx._asked_opset is not None and ctx._asked_opset < opset:
        raise TooNewError(f"{what} needs opset {opset} or later, not {ctx._asked_opset}")
    ctx.opset = max(ctx.opset or 0, opset)


def _as_payload(content: object) -> Payload | None:
    """The bytes of a file that is not a model."""
    if isinstance(content, dict | list):
        text = json.dumps(content, indent=2, ensure_ascii=False, default=_as_json) + "\n"
        # UTF-8 cannot hold half a surrogate pair, and Python's escape for it is JSON's too.
        content = text.encode(errors="backslashreplace")
    if isinstance(content, str):
        content = content.encode()
    if isinstance(content, bytes | bytearray | memoryview):
        return MemoryPayload(bytes(content))
    if isinstance(content, Path):
        return FileSpan.of(content)
    return content if isinstance(content, Payload) else None


def _as_json(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise ForgeError(f"JSON cannot hold a value of type {type(value).__name__}.")
    return value.tolist()


def limits_of(ctx: Context) -> BuildLimits:
    """The limits of a build, for the catalog's recipes."""
    return ctx._limits
