"""How a proposer draws one node: its operands from the graph so far, and its attributes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from onnxforge.fuzz.draft import Draft, DraftValue
from onnxforge.fuzz.settings import Refused
from onnxforge.operators import OperatorKey, OperatorTable
from onnxforge.operators.schemas import Formal
from onnxforge.tensors.dtypes import DTYPES, DType

_Item = TypeVar("_Item")
Proposer = Callable[["Proposal"], Sequence[Any] | None]
"""Sets attributes and returns the operands, or adds the node itself and returns None."""
_Proposer = TypeVar("_Proposer", bound=Proposer)

PROPOSERS: OperatorTable[Proposer] = OperatorTable()

_SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 6)
# Vector kernels treat long rows, and their last items, in another way.
_LONG_SIZES = (8, 9, 16, 17, 33)
# Now and then values go where an exponential overflows, an epsilon counts, or a float32 or an
# int32 no longer holds an integer.
_FLOAT_REACHES = (*[3] * 14, 1, 1, 0.02, 10, 10, 120)
_INTEGER_REACHES = (*[3] * 5, 9, 9, 100, 2**26, 2**40)
# The corners of these lie on ties and steps, where only values that nothing has rounded may be.
_STEPPED = OperatorTable(
    {
        "ArgMax ArgMin Cast Ceil Equal Floor Greater GreaterOrEqual Hardmax Less LessOrEqual Mod "
        "NonZero QuantizeLinear Round Shrink Sign ThresholdedRelu TopK Unique": True
    }
)
_DISCARDING = OperatorTable(
    {"CastLike Compress EyeLike IsInf IsNaN NonMaxSuppression OneHot Optional Shape Size": True}
)
# Before this, axes and indices could not count from the end.
_FIRST_SIGNED_OPSET = 11


def proposes(names: str) -> Callable[[_Proposer], _Proposer]:
    """File a function as the proposer of the named operators."""

    def file(proposer: _Proposer) -> _Proposer:
        PROPOSERS.add(names, proposer)
        return proposer

    return file


@cache
def dtypes_of(formal: Formal) -> tuple[DType, ...]:
    """Return the dtypes that an input or output may have."""
    return tuple(DTYPES[number] for number in formal.dtypes if number in DTYPES)


class Proposal:
    """One node being drawn. The draft refuses it if it is wrong, so a proposer may guess."""

    def __init__(self, draft: Draft, name: str) -> None:
        self.draft, self.name, self.opset = draft, name, draft.opset
        self.operator = draft.operator(name)
        self.pick, self.chance = draft.pick, draft.chance
        self.attributes: dict[str, Any] = {}
        self.outputs = 1
        is_stepped = _STEPPED.get(OperatorKey("", name))
        self._fresh, self._coarse = (0.5, 0.8) if is_stepped else (0.12, 0.35)
        self._bound: dict[str | int, DType] = {}

    def between(self, low: int, high: int) -> int:
        """Return a whole number, bounds included."""
        if high < low:
            raise Refused("the operand is too small")
        return self.draft.random.randint(low, high)

    def several(self, count: int, low: int, high: int) -> list[int]:
        """Return `count` whole numbers, bounds included."""
        return [self.between(low, high) for _ in range(count)]

    def maybe(self, value: _Item) -> _Item | None:
        """Return the value or None."""
        return value if self.chance(0.55) else None

    def divisor(self, number: int) -> int:
        """Return a divisor of a positive number."""
        return self.pick(*(one for one in range(1, number + 1) if number % one == 0))

    def parts(self, total: int, count: int) -> list[int]:
        """Return `count` positive numbers that add up to `total`."""
        cuts = sorted(self.draft.random.sample(range(1, total), count - 1))
        return [end - start for start, end in itertools.pairwise([0, *cuts, total])]

    def shuffled(self, items: Sequence[_Item]) -> list[_Item]:
        """Return the items in any order."""
        return self.draft.random.sample(items, len(items))

    def shape(self, low: int = 0, high: int = 5, empty: bool = False) -> list[int]:
        """Return a shape with a rank in this range."""
        rank = min(max(self.pick(0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5), low), high)
        shape = [self.pick(*_SIZES) for _ in range(rank)]
        if 0 < rank < 4 and self.chance(0.15):
            shape[-1] = self.pick(*_LONG_SIZES)
        if shape and empty and self.chance(0.06):
            shape[self.between(0, rank - 1)] = 0
        return shape

    def narrower(self, shape: Sequence[int]) -> list[int]:
        """Return a shape that broadcasts to this one."""
        if self.chance(0.35):
            return list(shape)
        return [self.pick(size, size, 1) for size in shape[self.between(0, len(shape)) :]]

    def compatible(self, shape: Sequence[int]) -> list[int]:
        """Return a shape that broadcasts with this one, in either direction."""
        if self.chance(0.75):
            return self.narrower(shape)
        wider = [self.between(1, 3) if size == 1 else self.pick(size, 1) for size in shape]
        return self.several(self.between(0, 1), 1, 2) + wider

    def signed(self, index: int, count: int) -> int:
        """Count an axis or index from either end."""
        return self.pick(index, index - count) if self.opset >= _FIRST_SIGNED_OPSET else index

    def axis(self, rank: int) -> int:
        """Return an axis."""
        return self.signed(self.between(0, rank - 1), rank)

    def axes(self, rank: int) -> list[int]:
        """Return at least one axis, in any order."""
        return [self.signed(a, rank) for a in self.shuffled(range(rank))[: self.between(1, rank)]]

    def has(self, attribute: str) -> bool:
        """Tell whether this version of the operator has an attribute."""
        return attribute in self.operator.attribute_types

    def set(self, attribute: str, value: Any) -> Any:
        """Set an attribute, if this version has it. Return the value that is then in force."""
        if value is not None and self.has(attribute):
            self.attributes[attribute] = value
            return value
        default = self.operator.defaults.get(attribute)
        value = None if default is None else helper.get_attribute_value(default)
        return value.decode() if isinstance(value, bytes) else value

    def vary(self, attribute: str, *choices: Any) -> Any:
        """Set an attribute to one of the choices, or sometimes leave it to its default."""
        is_set = attribute in self.operator.required_attributes or self.chance(0.6)
        return self.set(attribute, self.pick(*choices) if is_set else None)

    def dtype(self, index: int = 0) -> DType:
        """Return the dtype of an input. Inputs that must share a type get the same."""
        formal = self.operator.input(index)
        key = formal.variable or index
        if key not in self._bound:
            allowed = dtypes_of(formal)
            wanted = self.draft.settings.dtypes
            if index and wanted and not any(dtype.name in wanted for dtype in allowed):
                self._bound[key] = self.pick(*allowed)
            else:
                self._bound[key] = self.draft.pick_dtype(allowed)
        return self._bound[key]

    def bind(self, index: int, dtype: DType) -> None:
        """Decide the dtype of an input."""
        self._bound[self.operator.input(index).variable or index] = dtype

    def first(
        self,
        low: int = 0,
        high: int = 5,
        *,
        empty: bool = False,
        within: tuple[float, float] | None = None,
        fits: Callable[[DraftValue], Any] | None = None,
        shape: Sequence[int] | None = None,
        index: int = 0,
    ) -> DraftValue:
        """Return the operand that decides the others: one of the graph, or else a new input.

        Its rank is from `low` to `high`, and its items are `within` a range. A new input has
        `shape`, which a proposer gives if few shapes pass `fits`.
        """
        formal = self.operator.input(index)
        bound = self._bound.get(formal.variable or index)
        allowed = (bound.number,) if bound else formal.dtypes
        wanted = self.draft.settings.dtypes

        def is_fit(value: DraftValue) -> Any:
            return (
                value.facts.dtype in allowed
                and low <= value.data.ndim <= high
                and (empty or value.data.size)
                and (not wanted or value.dtype.name in wanted)
                and (fits is None or fits(value))
                and (within is None or _is_within(value.data, *within))
            )

        value = None if self.chance(self._fresh) else self.draft.existing(is_fit)
        if value is None:
            shape = self.shape(low, high, empty) if shape is None else shape
            dtype = self.dtype(index)
            reach = self.pick(*(_FLOAT_REACHES if dtype.kind == "float" else _INTEGER_REACHES))
            span = _drawn_range(within) if within or dtype.bits < 8 else (-reach, reach)
            array = self.draft.array(dtype, shape, *span, coarse=self._coarse)
            value = self.draft.constant(array) if self.chance(0.08) else self.draft.input(array)
        self.bind(index, value.dtype)
        return value

    def tensor(
        self, index: int, shape: Sequence[int], within: tuple[float, float] | None = None
    ) -> DraftValue:
        """Return an operand of this shape: one of the graph, a new input or a constant."""
        dtype, sizes = self.dtype(index), tuple(shape)

        def is_fit(value: DraftValue) -> bool:
            is_like = value.facts.dtype == dtype.number and value.facts.shape == sizes
            return is_like and (within is None or _is_within(value.data, *within))

        if self.chance(0.6) and (value := self.draft.existing(is_fit)):
            return value
        array = self.draft.array(dtype, shape, *_drawn_range(within), coarse=self._coarse)
        return self.given(array, 0.35)

    def given(self, array: NDArray[Any], fed: float = 0.15) -> DraftValue:
        """Return these very values: as a constant or, with the chance `fed`, as an input."""
        if self.chance(fed):
            return self.draft.input(array, static=array.dtype.kind in "iu")
        return self.draft.constant(array)

    def integers(self, values: Any, index: int | None = None) -> DraftValue | None:
        """Return sizes, axes or indices as an operand: int64, or a dtype of the input `index`."""
        if values is None:
            return None
        return self.given(np.array(values, np.int64 if index is None else self.dtype(index).numpy))

    def sizes(self, shape: Sequence[int]) -> DraftValue | None:
        """Return a shape as an operand, which a node has computed if one happens to have."""
        computed = self.draft.existing(
            lambda value: value.dtype.name == "int64" and value.facts.contents == tuple(shape)
        )
        return computed if computed and computed.rank == 1 else self.integers(shape)

    def listed(self, attribute: str, values: Any) -> list[DraftValue | None]:
        """Give integers as an attribute or, in a version without it, as one more operand."""
        if self.has(attribute):
            self.set(attribute, values)
            return []
        return [self.integers(values)]

    def add(self, operands: Sequence[Any]) -> list[DraftValue]:
        """Add the node to the draft."""
        results = self.draft.add_node(self.name, operands, self.attributes, self.outputs)
        # A wrong operand would often not show in the result.
        key = OperatorKey("", self.name)
        if (_STEPPED.get(key) or _DISCARDING.get(key)) and self.chance(0.75):
            for operand in operands:
                if isinstance(operand, DraftValue) and operand.facts.kind == "tensor":
                    self.draft.expose(operand)
        return results


def _is_within(array: NDArray[Any], low: float, high: float) -> bool:
    if not array.size or array.dtype.kind in "bO":
        return True
    real = array.astype(np.float64)
    return bool(low <= real.min() and real.max() <= high)


def _drawn_range(within: tuple[float, float] | None) -> tuple[float, float]:
    """An open side of a range ends near the other, for new values."""
    low, high = within or (-np.inf, np.inf)
    low = -3 if low == -np.inf else low
    return low, max(3, low + 3) if high == np.inf else high
