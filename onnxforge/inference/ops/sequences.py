"""Operators on sequences of tensors, and on optional values."""

from collections.abc import Callable, Iterator
from functools import partial

from onnxforge.inference.attribute_values import FLAG, ElementType
from onnxforge.inference.call import Call
from onnxforge.inference.operator_rules import Refiner, define
from onnxforge.inference.ops.common import SPLIT_SUM, at_least, axes_of, scalars
from onnxforge.inference.problems import INDEX_OUT_OF_RANGE, OPERAND_VALUE, Problem
from onnxforge.inference.rows import Holds, Shapes
from onnxforge.wording import count_of


def _position(call: Call, may_append: bool = False) -> Iterator[Problem]:
    length = call.input(0).length
    if length is None:
        return
    last = length if may_append else length - 1
    if length == 0 and not may_append and call.integers("position") is None:
        yield Problem(INDEX_OUT_OF_RANGE, f"{call.label(0)} is empty, so it has no item to take")
    for position in call.integers("position") or ():
        if not -length <= position <= last:
            facts = f"{call.quote('position')} and {call.label(0)} has {count_of(length, 'item')}"
            valid = f"it must lie in [{-length}, {last}]" if last >= 0 else "there is none"
            yield Problem(INDEX_OUT_OF_RANGE, f"{facts}: that is not a position; {valid}")


def _longer_by(change: int) -> Callable[[Call], int | None]:
    def length(call: Call) -> int | None:
        before = call.input(0).length
        return None if before is None else max(before + change, 0)

    return length


def _part_count(call: Call) -> int | None:
    shape, split = call.input(0).shape, call.input(1)
    size = None if shape is None else shape[call.attributes["axis"]]
    if split.shape:
        return split.shape[0] if isinstance(split.shape[0], int) else None
    each = split.scalar if call.has("split") else 1
    return len(range(0, size, each)) if isinstance(size, int) and isinstance(each, int) else None


def _of_length(length: Callable[[Call], int | None]) -> Refiner:
    return lambda call, outputs: [outputs[0]._replace(length=length(call))]


define("SequenceEmpty", attributes={"dtype": ElementType()}, outputs=_of_length(lambda call: 0))
define("SequenceConstruct", outputs=_of_length(lambda call: len(call.inputs)))
define("SequenceLength", fold=lambda call, sizes: [call.input(0).length])
define("SequenceAt", scalars("position"), check=_position)
define(
    "SequenceInsert",
    scalars("position"),
    check=partial(_position, may_append=True),
    outputs=_of_length(_longer_by(1)),
)
define("SequenceErase", scalars("position"), check=_position, outputs=_of_length(_longer_by(-1)))
define(
    "SplitToSequence",
    axes_of("input"),
    Shapes(split="[] | [parts]"),
    at_least(0, "split"),
    Holds(
        "items(split)[0] > 0", "a part cannot be empty", when="len(split) == 0", rule=OPERAND_VALUE
    ),
    Holds("sum(items(split)) == input[axis]", SPLIT_SUM, when="len(split) == 1"),
    outputs=_of_length(_part_count),
)


def _not_empty(call: Call) -> Iterator[Problem]:
    if call.input(0).length == 0:
        yield Problem(OPERAND_VALUE, f"{call.label(0)} is empty, and must hold something")


def _check_element(call: Call) -> Iterator[Problem]:
    return _not_empty(call) if call.input(0).kind == "optional" else iter(())


define("ConcatFromSequence", attributes={"new_axis": FLAG}, check=_not_empty)
define("Optional", outputs=_of_length(lambda call: None if call.has("input") else 0))
define("OptionalGetElement", check=_check_element)
