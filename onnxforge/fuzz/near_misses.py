"""The generator that draws the patterns of optimisers, with a few details changed at random."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.fuzz.draft import Draft, DraftValue
from onnxforge.fuzz.settings import Refused
from onnxforge.patterns import PATTERNS, Stencil
from onnxforge.patterns.stencil import FLOATS
from onnxforge.tensors.dtypes import dtype_of

_Option = TypeVar("_Option")

_TRIES = 6
# Patterns use negative axes and broadcasting, which older opsets do not define.
_FIRST_OPSET = 11
# These have many more forms than the rest.
_WEIGHTS = {"transpose_through": 6, "qdq_unary": 4, "layer_norm": 3, "blocked_layout": 3}
_WEIGHTS |= dict.fromkeys(("qdq_weighted", "pad_pool", "rms_norm", "transpose_matmul"), 2)
# A choice with this many options picks what the pattern is about, so each is as likely.
_MANY_OPTIONS = 7
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")
_SIBLINGS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Div",
    "Div": "Mul",
    "Max": "Min",
    "ReduceMean": "ReduceSum",
    "Softmax": "LogSoftmax",
    "Sigmoid": "Tanh",
}


def add_near_miss(draft: Draft, most_nodes: int) -> bool:
    """Add a pattern that leaves the graph with at most this many nodes. Tell whether one fits."""
    count = len(draft.steps)
    patterns = list(PATTERNS.values())
    weights = [_WEIGHTS.get(name, 1) for name in PATTERNS]
    for _ in range(_TRIES if draft.opset >= _FIRST_OPSET else 0):
        (pattern,) = draft.random.choices(patterns, weights)
        with draft.attempt(pattern.name):
            try:
                pattern.draw(_RandomStencil(draft, most_nodes))
            except (IndexError, ValueError, ForgeError) as error:
                # A pattern is written for its own ranks and sizes, and for newer opsets.
                raise Refused(f"it does not fit: {error}") from error
        if len(draft.steps) > count:
            return True
    return False


@dataclass(frozen=True)
class _Drawn:
    """A value of the draft, as patterns read it."""

    value: DraftValue

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype.numpy


class _DraftCanvas:
    """Lets a pattern draw on a draft, within its settings."""

    def __init__(self, draft: Draft, most_nodes: int) -> None:
        self.opset = draft.opset
        self._draft = draft
        self._most_nodes = most_nodes

    def input(self, values: NDArray[Any]) -> _Drawn:
        return _Drawn(self._draft.input(values))

    def constant(self, values: NDArray[Any]) -> _Drawn:
        return _Drawn(self._draft.constant(values))

    def node(
        self, op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> list[_Drawn]:
        settings = self._draft.settings
        if len(self._draft.steps) >= self._most_nodes:
            raise Refused("it has too many nodes")
        if settings.operators and op not in settings.operators:
            raise Refused("an operator is not among those chosen")
        if op == "Pad" and attributes.get("mode") == "reflect" and min(inputs[0].shape[2:]) < 3:
            raise Refused("the spec does not say how a single item is reflected")
        operands = [one and one.value for one in inputs]
        results = self._draft.add_node(op, operands, attributes, outputs)
        dtype = results[0].dtype
        is_free = op == "Cast" or dtype.kind == "float"
        if settings.dtypes and is_free and dtype.name not in settings.dtypes:
            raise Refused("a dtype is not among those chosen")
        return [_Drawn(result) for result in results]

    def output(self, value: _Drawn) -> None:
        self._draft.expose(value.value)


class _RandomStencil(Stencil):
    """Makes a pattern's choices at random, and changes what no pattern thinks of changing."""

    def __init__(self, draft: Draft, most_nodes: int) -> None:
        super().__init__(_DraftCanvas(draft, most_nodes), seed=0)
        self._draft = draft
        self._made: dict[tuple[str, int], int] = {}
        # With many changes, no rewrite would apply any more.
        self._choice_rate = draft.pick(0.1, 0.2, 0.35)
        self._slip_rate = draft.pick(0.0, 0.02, 0.05)

    def _slips(self) -> bool:
        return self._draft.chance(self._slip_rate)

    def choose(self, name: str, *options: _Option) -> _Option:
        key = name, len(options)
        if key not in self._made or self._slips():
            if len(options) >= _MANY_OPTIONS:
                self._made[key] = self._draft.random.randrange(len(options))
            else:
                rate = self._choice_rate * (len(options) / 4 if name != "shared" else 0.25)
                departs = len(options) > 1 and self._draft.chance(rate)
                self._made[key] = self._draft.random.randrange(1, len(options)) if departs else 0
        return options[self._made[key]]

    def start(
        self, shape: Sequence[int], dtypes: Sequence[str] = FLOATS, *, any_rank: bool = False
    ) -> Any:
        draft = self._draft
        allowed = [name for name in dtypes if name in (draft.settings.dtypes or dtypes)]
        if not allowed:
            raise Refused("no dtype is allowed")

        def fits(value: DraftValue) -> bool:
            has_rank = value.rank == len(shape) or (any_rank and value.rank > 0)
            return has_rank and value.dtype.name in allowed and 1 < value.data.size <= 512

        if draft.chance(0.5) and (found := draft.existing(fits)):
            self.dtype = found.dtype.numpy
            return _Drawn(found)
        self.dtype = np.dtype(self.choose("dtype", *allowed))
        if any_rank and draft.chance(0.4):
            size = draft.pick(2, 3, 4)
            shape = [draft.pick(size, size, size, 1, 5) for _ in range(draft.pick(1, 2, 3, 4))]
        elif draft.chance(0.2):
            shape = [draft.pick(size, size, 1, 2 * size) for size in shape]
        x = self.data(shape)
        # Several rewrites apply only to the result of another node.
        is_computed = not draft.settings.operators and draft.chance(0.2)
        return self.Neg(x) if is_computed else x

    def values(
        self, shape: Sequence[int], low: float, high: float, dtype: Any = None
    ) -> NDArray[Any]:
        element = dtype_of(self.dtype if dtype is None else dtype)
        if element.kind == "float":  # Round values would fall on the steps of quantization.
            return np.asarray(self._draft.numbers.uniform(low, high, shape)).astype(element.numpy)
        return self._draft.array(element, shape, low, high)

    def constant(self, values: NDArray[Any]) -> Any:
        is_operand = values.dtype != np.int64 or self.dtype == np.int64
        return (
            self.canvas.input(values) if is_operand and self._slips() else super().constant(values)
        )

    def add(
        self, op: str, inputs: list[Any], attributes: dict[str, Any], outputs: int
    ) -> Sequence[Any]:
        if op in _ARITHMETIC and len(inputs) == 2:
            inputs = [self._changed(one) if self._slips() else one for one in inputs]
            if self._slips():
                inputs.reverse()
        if self._slips() and self._draft.chance(0.3):
            op = _SIBLINGS.get(op, op)
        results = super().add(op, inputs, attributes, outputs)
        if self._slips():
            is_read = self._draft.chance(0.5)
            self.canvas.output(self.Identity(results[0]) if is_read else results[0])
        return results

    def _changed(self, operand: _Drawn) -> Any:
        """Return what an optimiser might mistake for this operand."""
        value = operand.value
        if value.origin != "constant":
            return self.data(value.shape, 1, 3, value.dtype.numpy)
        data = value.data
        if self._draft.chance(0.4):
            return self.canvas.constant(np.asarray(data * self._draft.pick(2, 3), data.dtype))
        return self.canvas.constant(data.reshape((1,) * self._draft.pick(1, 2, 4) + data.shape))
