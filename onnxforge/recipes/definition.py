"""`@recipe` and `@family`, and the objects that they return."""

from __future__ import annotations

import inspect
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, overload

from onnxforge.errors import ForgeError
from onnxforge.model.index import Expectation
from onnxforge.recipes.parameters import REQUIRED, RecipeParameter
from onnxforge.recipes.signature import RecipeSignature, innermost, read_signature
from onnxforge.wording import suggest

Function: TypeAlias = Callable[..., object]
Expected: TypeAlias = str | Expectation | Iterable[str | Expectation]


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make one model, with its side files, or one folder. Made by `@recipe`.

    Of its attributes, `name`, `summary`, `expect` and `opset` are public.
    """

    name: str
    summary: str
    expect: tuple[Expectation, ...]
    opset: int | None
    function: Function = field(repr=False)
    signature: RecipeSignature = field(repr=False)
    graph_name: str = field(repr=False)
    ir_version: int | None = field(repr=False)
    external_data: str | bool = field(repr=False)
    folder: bool = field(repr=False)
    requires: tuple[str, ...] = field(repr=False)
    transforms: tuple[Function, ...] = field(default=(), repr=False)
    """What `derive` applies to the function's model, in order."""
    renamed_at: tuple[str, int] | None = field(default=None, repr=False)
    """The file and line of the call of `case` or `derive` that made it."""
    known_operators: frozenset[str] | None = field(default=None, repr=False)
    """The operators of its model, where they are known without running the function."""
    ignore: tuple[str, ...] = field(default=(), repr=False)

    @property
    def parameters(self) -> Mapping[str, RecipeParameter]:
        """The arguments that `--set` can change, with this recipe's defaults."""
        return self.signature.parameters

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the function, with this recipe's defaults, to make it part of another recipe."""
        if self.transforms:
            raise ForgeError(f"{self.name!r} is derived, so get its model with ctx.model.")
        given = inspect.signature(self.function).bind_partial(*arguments).arguments
        defaults = {
            name: parameter.default
            for name, parameter in self.parameters.items()
            if name not in given and name not in keywords and parameter.default is not REQUIRED
        }
        return self.function(*arguments, **keywords, **defaults)

    def case(
        self,
        name: str,
        /,
        *,
        summary: str | None = None,
        expect: Expected | None = None,
        opset: int | None = None,
        **parameters: object,
    ) -> Recipe:
        """The same recipe under another name, with other values for its parameters."""
        check_parameters(self, parameters)
        changed = {
            key: replace(self.parameters[key], default=self.parameters[key].convert(value))
            for key, value in parameters.items()
        }
        return replace(
            self._renamed(name, summary, expect),
            opset=self.opset if opset is None else opset,
            signature=replace(self.signature, parameters={**self.parameters, **changed}),
        )

    def derive(
        self,
        name: str,
        transform: Function,
        *,
        summary: str | None = None,
        expect: Expected | None = None,
    ) -> Recipe:
        """A recipe for this one's model after `transform`, such as `sparsify`.

        `transform` takes a `ModelProto`, and the `Context` if it has an argument `ctx`. It edits
        the model in place, or returns anything that a recipe may. Unless errors are declared, a
        twin from `inject_fault` brings its own.
        """
        if self.folder:
            raise ForgeError(f"{self.name!r} makes a whole folder; only one model can be derived.")
        derived = self._renamed(name, summary or f"Derived from {self.name}.", expect)
        return replace(derived, transforms=(*self.transforms, transform), known_operators=None)

    def _renamed(self, name: str, summary: str | None, expect: Expected | None) -> Recipe:
        caller = sys._getframe(2)
        return replace(
            self,
            name=name,
            renamed_at=(caller.f_code.co_filename, caller.f_lineno),
            summary=summary or self.summary,
            expect=self.expect if expect is None else parse_expected(expect),
            # Two models in one folder cannot share the name of a data file.
            external_data=bool(self.external_data),
        )


@overload
def recipe(function: Function, /) -> Recipe: ...


@overload
def recipe(
    *,
    opset: int | None = None,
    name: str | None = None,
    summary: str | None = None,
    expect: Expected = (),
    ignore: Expected = (),
    ir_version: int | None = None,
    external_data: str | bool = False,
    folder: bool = False,
    requires: str | Iterable[str] = (),
) -> Callable[[Function], Recipe]: ...


def recipe(
    function: Function | None = None,
    /,
    *,
    opset: int | None = None,
    name: str | None = None,
    summary: str | None = None,
    expect: Expected = (),
    ignore: Expected = (),
    ir_version: int | None = None,
    external_data: str | bool = False,
    folder: bool = False,
    requires: str | Iterable[str] = (),
) -> Recipe | Callable[[Function], Recipe]:
    """Turn a function into a recipe.

    The function is handed a `Graph` and a `Context` if it has arguments of those types; its other
    arguments are the recipe's parameters. The model is that graph, or what the function returns.

    Args:
        opset: The version of the default domain. A function that takes a `Graph` needs it.
        name: The model's name, by default the function's. Slashes make folders.
        summary: One line for `list`, by default the first paragraph of the docstring.
        expect: Exactly the errors that the model has, each as `RULE` or `RULE@NODE`.
        ignore: Findings to waive, in the same form. The model then counts as valid.
        ir_version: The IR version, by default the lowest that the model allows.
        external_data: Store the weights beside the model: True, or the name of the file.
        folder: The recipe makes the folder `name/`, and not the file `name.onnx`.
        requires: Optional modules that the function imports, such as "onnxruntime". Without one,
            the recipe is unsupported, and its earlier output is kept.
    """
    if function is not None and not callable(function):
        raise ForgeError("The arguments of @recipe go by keyword, as in @recipe(opset=13).")
    for what, version in (("opset", opset), ("ir_version", ir_version)):
        if not isinstance(version, numbers.Integral | None):
            raise ForgeError(f"{what} must be a whole number, not {version!r}.")
    modules = (requires,) if isinstance(requires, str) else tuple(requires)

    def decorate(function: Function) -> Recipe:
        written = innermost(function)
        own_name = getattr(written, "__name__", "") if name is None else name
        paragraph = (inspect.getdoc(written) or "").partition("\n\n")[0]
        return Recipe(
            name=own_name,
            summary=" ".join((summary or paragraph).split()),
            expect=parse_expected(expect),
            opset=opset,
            function=function,
            signature=read_signature(function),
            graph_name=str(own_name).rpartition("/")[2],
            ir_version=ir_version,
            external_data=external_data,
            folder=folder,
            requires=modules,
            ignore=tuple(map(str, parse_expected(ignore))),
        )

    return decorate if function is None else decorate(function)


def with_parameters(recipe: Recipe, parameters: Iterable[RecipeParameter]) -> Recipe:
    """The recipe with these parameters in place of its function's, which takes them by keyword."""
    by_name = {parameter.name: parameter for parameter in parameters}
    return replace(recipe, signature=replace(recipe.signature, parameters=by_name))


def check_parameters(recipe: Recipe, names: Iterable[str]) -> None:
    """Refuse a name that is not one of the recipe's parameters."""
    for name in names:
        if name not in recipe.parameters:
            raise ForgeError(
                f"Recipe {recipe.name!r} has no parameter {name!r}."
                f"{suggest(name, list(recipe.parameters))}"
            )


def parse_expected(expect: Expected) -> tuple[Expectation, ...]:
    """Read one expected error, or several. A set is sorted, since it has no order of its own."""
    if isinstance(expect, str | Expectation):
        expect = [expect]
    elif isinstance(expect, set | frozenset):
        expect = sorted(expect, key=str)
    return tuple(Expectation.parse(item) for item in expect)


@dataclass(frozen=True, eq=False)
class Family:
    """Recipes that are made only when they are looked up. Made by `@family`.

    It has no public attributes.
    """

    function: Callable[..., Iterable[Recipe]]

    def recipes(self, pattern: str = "*") -> list[Recipe]:
        """At least the recipes whose names match `pattern`."""
        takes_pattern = bool(inspect.signature(self.function).parameters)
        recipes = list(self.function(pattern) if takes_pattern else self.function())
        for item in recipes:
            if not isinstance(item, Recipe):
                raise ForgeError(f"A family must yield recipes, not {type(item).__name__}.")
        return recipes


def family(function: Callable[..., Iterable[Recipe]]) -> Family:
    """Turn a function that yields recipes into a lazy family.

    If the function takes an argument, it gets the name or glob that was asked for, and may use it
    to skip work.
    """
    return Family(function)
