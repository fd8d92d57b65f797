"""The sizes that a model leaves open in its inputs, and how they relate to each other."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, cast

from onnxforge.errors import ForgeError
from onnxforge.inference import ValueFacts
from onnxforge.inference.formulas import Formula, parse_formula
from onnxforge.tensors.type_text import format_shape
from onnxforge.wording import suggest

SizeByName = Mapping[str, int]
AxisRole = Literal["rank", "batch", "channels", "spatial", "other"]

DEFAULT_SIZES: dict[AxisRole, int] = {
    "rank": 2,
    "batch": 2,
    "channels": 3,
    "spatial": 16,
    "other": 4,
}
SECOND_SIZES: dict[AxisRole, int] = {**DEFAULT_SIZES, "batch": 3, "spatial": 21, "other": 7}
"""For a second shape. Odd sizes leave a remainder after strides and vector lanes."""
MAX_GUESSED_RANK = 5

_MAX_SOLVED_SIZE = 2**16
# Names that stand for a formula by the custom of exporters.
_CUSTOMARY = {
    "total_sequence_length": "past_sequence_length + sequence_length",
    "total_seq_len": "past_seq_len + seq_len",
}
_ROLES_BY_NAME: tuple[tuple[str, AxisRole], ...] = (
    ("batch", "batch"),
    ("channel", "channels"),
    ("height|width", "spatial"),
    ("seq|len|past|head", "other"),
)


class Dimensions:
    """Names every open size of the inputs, and gives their shapes once those are chosen."""

    def __init__(
        self, declared: Mapping[str, ValueFacts], usual: Mapping[AxisRole, int] = DEFAULT_SIZES
    ) -> None:
        self._usual = usual
        self.roles: dict[str, AxisRole] = {}
        """The sizes that are ours to choose."""
        self.pinned: dict[str, int] = {}
        self._declared = dict(declared)
        self._axes: dict[str, Sequence[int | str]] = {}
        self._ranks: dict[str, str] = {}
        self._formulas: dict[str, Formula] = {}
        for name, value in declared.items():
            self._name_axes(name, _innermost(value))
        plain = set(self.roles)
        for symbol in list(self.roles):
            formula = parse_formula(_CUSTOMARY.get(symbol, symbol))
            # A name such as "batch-size" only looks like a formula.
            related = all if symbol in _CUSTOMARY else any
            if formula is not None and related(name in plain for name in formula.names):
                self._formulas[symbol] = formula
                del self.roles[symbol]
                for name in formula.names:
                    self.roles.setdefault(name, "other")

    def _name_axes(self, name: str, value: ValueFacts) -> None:
        shape = value.shape
        if shape is None:
            self._ranks[name] = f"the rank of {name}"
            self.roles[self._ranks[name]] = "rank"
        axes: list[int | str] = []
        for axis, size in enumerate((None,) * MAX_GUESSED_RANK if shape is None else shape):
            if not isinstance(size, int):
                role = "other" if shape is None else _role(size or "", axis, len(shape))
                size = f"{name}[{axis}]" if size is None else size
                self.roles.setdefault(size, role)
            axes.append(size)
        self._axes[name] = axes

    def pin_size(self, symbol: str, size: int) -> None:
        """Fix a symbolic size, as the caller asks."""
        if not any(symbol in names for names in (self.roles, self._formulas, self.pinned)):
            known = [*self.roles, *self._formulas, *self.pinned]
            raise ForgeError(f"no input has a dimension '{symbol}'.{suggest(symbol, known)}")
        if size < 0:
            raise ForgeError(f"the dimension '{symbol}' cannot have the size {size}")
        if self.pinned.setdefault(symbol, size) != size:
            raise ForgeError(f"the dimension '{symbol}' is both {self.pinned[symbol]} and {size}")
        self.roles.pop(symbol, None)

    def pin_shape(self, name: str, shape: Sequence[int]) -> None:
        """Fix an input's shape, and with it the sizes that other inputs share."""
        axes = self._axes[name]
        if name in self._ranks:
            for symbol in self.symbols(name):
                self.roles.pop(symbol, None)
            del self._ranks[name]
            axes = list(shape)
        pairs = list(zip(axes, shape, strict=False))
        differs = any(isinstance(known, int) and known != size for known, size in pairs)
        if len(axes) != len(shape) or differs or min(shape, default=0) < 0:
            raise ForgeError(
                f"the input '{name}' is {self._declared[name]}, "
                f"so it cannot have the shape {format_shape(shape)}"
            )
        for known, size in pairs:
            # Models do use one name for two sizes, and the caller's shapes stand as they are.
            if isinstance(known, str) and known not in self.pinned:
                self.pin_size(known, size)
        self._axes[name] = list(shape)

    def solve_formulas(self) -> None:
        """Where a formula's result is pinned, pin its open names to match."""
        for symbol, formula in self._formulas.items():
            names = [name for name in formula.names if name in self.roles]
            if symbol not in self.pinned or not names:
                continue
            target = self.pinned[symbol]
            sizes = {name: self.pinned.get(name, 1) for name in formula.names}
            for size in range(min(4 * target + 4, _MAX_SOLVED_SIZE)):
                sizes[names[0]] = size
                if formula.evaluate(sizes) == target:
                    for name in names:
                        self.pin_size(name, sizes[name])
                    break

    def defaults(self) -> dict[str, int]:
        """Return a small size for everything that is open."""
        return {symbol: self._usual[role] for symbol, role in self.roles.items()}

    def symbols(self, name: str) -> list[str]:
        """Return the open sizes that an input's shape depends on."""
        found = [self._ranks[name]] if name in self._ranks else []
        for size in self._axes[name]:
            if isinstance(size, str):
                found += self._formulas[size].names if size in self._formulas else [size]
        return [symbol for symbol in found if symbol in self.roles]

    def size_of(self, size: int | str | None, sizes: SizeByName) -> int | None:
        """Return what a declared size comes to, or None if it is still open."""
        if not isinstance(size, str):
            return size
        if size in self.pinned or size in sizes or size not in self._formulas:
            return self.pinned.get(size, sizes.get(size))
        formula = self._formulas[size]
        known = {name: self.pinned.get(name, sizes.get(name)) for name in formula.names}
        if None in known.values():
            return None
        return formula.evaluate(cast(SizeByName, known)) or 0

    def value(self, name: str, sizes: SizeByName) -> ValueFacts:
        """Return an input's type with these sizes. Those that `sizes` lacks are unknown."""
        axes = self._axes[name]
        if name in self._ranks:
            if self._ranks[name] not in sizes:
                return self._declared[name]
            axes = axes[: sizes[self._ranks[name]]]
        return _with_shape(self._declared[name], [self.size_of(size, sizes) for size in axes])


def _role(symbol: str, axis: int, rank: int) -> AxisRole:
    for pattern, role in _ROLES_BY_NAME:
        if re.search(pattern, symbol, re.IGNORECASE):
            return role
    if rank >= 4 and axis >= 1:
        return "channels" if axis == 1 else "spatial"
    return "batch" if axis == 0 and rank > 1 else "other"


def _innermost(value: ValueFacts) -> ValueFacts:
    return value if value.element is None else _innermost(value.element)


def _with_shape(value: ValueFacts, shape: Sequence[int | None]) -> ValueFacts:
    if value.element is None:
        return value._replace(shape=tuple(shape))
    return value._replace(element=_with_shape(value.element, shape))
