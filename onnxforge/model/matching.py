"""Finds which parts of two versions of a model stand for each other."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from typing import TypeVar

from onnx import NodeProto

from onnxforge.wording import as_text

Item = TypeVar("Item")

_LONGEST_ALIGNED_RUN = 2000
"""Aligning nodes by operator is quadratic, so longer runs of them are paired by position."""


def by_name(items: Iterable[Item], name_of: Callable[[Item], str]) -> dict[tuple[str, int], Item]:
    """Key each item by its name and by how often that came before: invalid models repeat names."""
    seen: Counter[str] = Counter()
    keyed = {}
    for item in items:
        name = name_of(item)
        keyed[name, seen[name]] = item
        seen[name] += 1
    return keyed


def pair_nodes(old: Sequence[NodeProto], new: Sequence[NodeProto]) -> dict[int, int]:
    """Map positions in `old` to those in `new`: by name, then by outputs, then by operator."""
    pairs: dict[int, int] = {}
    for key_of, match in ((_name, _equal_keys), (_outputs, _equal_keys), (_operator, _aligned)):
        taken = set(pairs.values())
        old_left = [index for index in range(len(old)) if index not in pairs]
        new_left = [index for index in range(len(new)) if index not in taken]
        matches = match([key_of(old[i]) for i in old_left], [key_of(new[i]) for i in new_left])
        pairs |= {old_left[before]: new_left[after] for before, after in matches}
    return dict(sorted(pairs.items()))


def _name(node: NodeProto) -> str:
    return as_text(node.name)


def _outputs(node: NodeProto) -> str:
    return " ".join(map(as_text, node.output))


def _operator(node: NodeProto) -> str:
    return as_text(node.op_type)


def _equal_keys(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    before = by_name(range(len(old)), old.__getitem__)
    after = by_name(range(len(new)), new.__getitem__)
    return [(position, after[key]) for key, position in before.items() if key[0] and key in after]


def _aligned(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    if max(len(old), len(new)) > _LONGEST_ALIGNED_RUN:
        return [(at, at) for at in range(min(len(old), len(new))) if old[at] == new[at]]
    blocks = SequenceMatcher(None, old, new).get_matching_blocks()
    return [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]
