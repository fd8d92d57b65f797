"""What a pattern is written on: named choices, seeded operands, and a method for each operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.seeded import uniform_array

FLOATS = ("float32", "float16", "float64")
NUMBERS = (*FLOATS, "int32", "int64")
COMMUTATIVE = ("Add", "Mul", "Max", "Min", "Sum")

_Option = TypeVar("_Option")


class Canvas(Protocol):
    """A graph under construction. Its values have a `shape` of whole numbers and a `dtype`."""

    opset: int

    def input(self, values: NDArray[Any]) -> Any:
        """Add an input that is fed these values."""

    def constant(self, values: NDArray[Any]) -> Any:
        """Add an initializer."""

    def node(
        self, op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> Sequence[Any]:
        """Add a node, and return its results. An omitted input is None."""

    def output(self, value: Any) -> None:
        """Make a value an output."""


class Stencil:
    """Draws one pattern on a canvas, with the first option of every choice but those `chosen`.

    `p.Add(x, 1)` adds a node. A number becomes a constant of the pattern's dtype. A keyword is an
    attribute, or a constant input where the operator has one of that name at the canvas's opset.
    """

    def __init__(self, canvas: Canvas, seed: int, chosen: Mapping[str, Any] | None = None) -> None:
        self.canvas = canvas
        self.dtype: np.dtype[Any] = np.dtype("float32")
        self.choices: dict[str, tuple[Any, ...]] = {}
        """The options of each choice that the pattern has made so far."""
        self._chosen = chosen or {}
        self._seed = seed
        self._draws = 0

    def choose(self, name: str, *options: _Option) -> _Option:
        """Return one of the options. The first gives the form that optimisers look for."""
        self.choices.setdefault(name, options)
        chosen: _Option = self._chosen.get(name, options[0])
        return chosen

    def flag(self, name: str) -> bool:
        """Tell whether to depart from the usual form in this way."""
        return self.choose(name, False, True)

    def start(
        self, shape: Sequence[int], dtypes: Sequence[str] = FLOATS, *, any_rank: bool = False
    ) -> Any:
        """Return the value that the pattern works on, and set the pattern's dtype.

        The fuzzer may give it other sizes and, with `any_rank`, another rank.
        """
        self.dtype = np.dtype(self.choose("dtype", *dtypes))
        return self.data(shape)

    def values(
        self, shape: Sequence[int], low: float, high: float, dtype: Any = None
    ) -> NDArray[Any]:
        """Return seeded values, by default of the pattern's dtype."""
        dtype = self.dtype if dtype is None else dtype_of(dtype).numpy
        self._draws += 1
        if dtype.kind == "u":
            low = max(low, 0)
        if dtype.kind in "iu":
            low, high = int(np.ceil(low)), int(np.ceil(high))
        return uniform_array(self._seed, f"pattern/{self._draws}", dtype, shape, low, high)

    def data(
        self, shape: Sequence[int], low: float = -4, high: float = 4, dtype: Any = None
    ) -> Any:
        """Add an input."""
        return self.canvas.input(self.values(shape, low, high, dtype))

    def weight(
        self, shape: Sequence[int], low: float = -1, high: float = 1, dtype: Any = None
    ) -> Any:
        """Add a constant with seeded values."""
        return self.constant(self.values(shape, low, high, dtype))

    def constant(self, values: NDArray[Any]) -> Any:
        """Add a constant."""
        return self.canvas.constant(values)

    def number(self, value: float) -> Any:
        """Add a scalar constant of the pattern's dtype."""
        return self.constant(np.array(value).astype(self.dtype))

    def integers(self, values: Any) -> Any:
        """Add a constant of int64."""
        return self.constant(np.array(values, np.int64))

    def along(self, name: str, x: Any, axis: int = -1) -> tuple[int, ...]:
        """Return the shape of an operand with an item for each place on an axis of `x`.

        The other options broadcast against `x` in another way.
        """
        shape = tuple(x.shape)
        if not shape:
            return ()
        axis %= len(shape)
        vector = (shape[axis],) + (1,) * (len(shape) - axis - 1)
        shapes = {
            "vector": vector,
            "scalar": (),
            "full": shape,
            "other_axis": (*shape[-2:-1], 1) if len(vector) == 1 else shape[-1:],
            "higher_rank": (1,) * (axis + 1) + vector,
        }
        return shapes[self.choose(name, *shapes)]

    def cast(self, x: Any, dtype: Any) -> Any:
        """Add a Cast."""
        return self.Cast(x, to=dtype_of(dtype).number)

    def share(self, value: Any) -> Any:
        """Return an inner value, which as a near miss is an output too."""
        if self.flag("shared"):
            self.canvas.output(value)
        return value

    def node(self, op: str, *operands: Any, outputs: int = 1, **keywords: Any) -> Any:
        """Add a node, and return its result, or a list of them if it has several."""
        inputs = [self.number(x) if isinstance(x, int | float) else x for x in operands]
        formals = _input_names(op, self.canvas.opset)
        attributes = {name: value for name, value in keywords.items() if value is not None}
        for name in [name for name in formals if name in attributes]:
            value, position = attributes.pop(name), formals.index(name)
            inputs += [None] * (position + 1 - len(inputs))
            inputs[position] = self.number(value) if type(value) is float else self.integers(value)
        while inputs and inputs[-1] is None:
            inputs.pop()
        results = self.add(op, inputs, attributes, outputs)
        return results[0] if outputs == 1 else list(results)

    def add(
        self, op: str, inputs: list[Any], attributes: dict[str, Any], outputs: int
    ) -> Sequence[Any]:
        """Hand a finished node to the canvas."""
        is_commutative = op in COMMUTATIVE and len(inputs) == 2 and inputs[0] is not inputs[1]
        if is_commutative and self.flag("swapped"):
            inputs = inputs[::-1]
        return self.canvas.node(op, inputs, attributes, outputs)

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[:1].isupper():
            raise AttributeError(op)
        return partial(self.node, op)


@cache
def _input_names(op: str, opset: int) -> tuple[str, ...]:
    try:
        return tuple(formal.name for formal in onnx.defs.get_schema(op, opset).inputs)
    except onnx.defs.SchemaError:
        raise ForgeError(f"opset {opset} has no {op}") from None


@dataclass(frozen=True)
class RewritePattern:
    """A function that draws a subgraph, and returns its result or a list of them."""

    name: str
    summary: str
    function: Callable[[Stencil], Any]

    def draw(self, stencil: Stencil) -> list[Any]:
        """Draw the pattern, and return its results."""
        results = self.function(stencil)
        return results if isinstance(results, list) else [results]


PATTERNS: dict[str, RewritePattern] = {}


def pattern(function: Callable[[Stencil], Any]) -> Callable[[Stencil], Any]:
    """Register a pattern under its function's name."""
    name = function.__name__
    PATTERNS[name] = RewritePattern(name, (function.__doc__ or "").partition("\n")[0], function)
    return function
