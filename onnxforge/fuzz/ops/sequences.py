"""Proposers for sequences and optionals."""

from typing import Any

from onnxforge.fuzz.draft import DraftValue
from onnxforge.fuzz.proposal import Proposal, dtypes_of, proposes


def sequence(p: Proposal) -> DraftValue:
    """Return a sequence that has items: one of the graph, or else a new one."""
    if found := p.draft.existing(lambda value: len(value.data), "sequence"):
        return found
    maker = Proposal(p.draft, p.pick("SequenceConstruct", "SplitToSequence"))
    return maker.add(_construct(maker) if maker.name == "SequenceConstruct" else _split(maker))[0]


@proposes("SequenceConstruct")
def _construct(p: Proposal) -> list[Any]:
    x = p.first()
    return p.shuffled([x, *(p.tensor(0, x.shape) for _ in range(p.between(0, 2)))])


@proposes("SequenceEmpty")
def _empty(p: Proposal) -> None:
    inserter = Proposal(p.draft, "SequenceInsert")
    x = Proposal(p.draft, "SequenceConstruct").first()
    p.set("dtype", x.dtype.number)
    inserter.add([*p.add([]), x])


@proposes("SplitToSequence")
def _split(p: Proposal) -> list[Any]:
    x = p.first(1, fits=lambda value: max(value.shape) < 10)
    length = x.shape[p.vary("axis", p.axis(x.rank))]
    split = p.pick(None, p.between(1, length), p.parts(length, p.between(1, min(length, 3))))
    p.vary("keepdims", 0, 1)
    return [x, p.integers(split, 1)]


@proposes("SequenceAt SequenceErase SequenceInsert SequenceLength")
def _by_position(p: Proposal) -> list[Any]:
    items = sequence(p)
    count = len(items.data)
    if p.name == "SequenceLength":
        return [items]
    if p.name == "SequenceInsert":
        p.bind(1, items.dtype)
        position = p.maybe(p.integers(p.between(-count, count), 2))
        return [items, p.tensor(1, items.data[0].shape), position]
    position = p.integers(p.between(-count, count - 1), 1)
    return [items, position if p.name == "SequenceAt" else p.maybe(position)]


@proposes("ConcatFromSequence")
def _concat(p: Proposal) -> list[Any]:
    items = sequence(p)
    p.set("axis", p.axis(items.data[0].ndim + p.vary("new_axis", 0, 1)))
    return [items]


@proposes("Optional OptionalGetElement OptionalHasElement")
def _optional(p: Proposal) -> None:
    """Add an optional with its reader, since few runtimes can return one."""
    maker = Proposal(p.draft, "Optional")
    reader = p.pick("OptionalGetElement", "OptionalHasElement") if p.name == "Optional" else p.name
    x = maker.first(empty=True)
    if reader == "OptionalHasElement" and p.chance(0.3):
        maker.set("type", x.declared.to_type())
        p.draft.add(reader, *maker.add([]))
    elif p.name != "Optional" and x.dtype in dtypes_of(p.operator.input(0)) and p.chance(0.4):
        p.add([x])
    else:
        p.draft.add(reader, *maker.add([x]))
