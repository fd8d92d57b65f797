"""The names of a bundle's outputs, in onnx-diagnostic's scheme: each is a path and a kind."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from onnxforge.bundle.structure import MAX_DEPTH, MAX_ITEMS, NONE, SEQUENCE_KINDS, Key, TreeNode
from onnxforge.errors import ForgeError

SEPARATOR = "___"
EMPTY = "empty"
"""The kind of the output that stands for None, or for the items of an empty container."""

_NAMED_KINDS = ("array", "tensor", "bool", "int", "float", EMPTY)
_INDEXED_STEP = re.compile(r"(list|tuple)_(\d{1,9})(\.?)", re.ASCII)
_KEYED_STEP = re.compile(r"([A-Za-z][A-Za-z0-9]*)\.?_(.*)", re.DOTALL)
_PLAIN_INT = re.compile(r"0|-?[1-9][0-9]{0,99}")


def check_separator(separator: str) -> None:
    """Refuse a separator that cannot stand in a name."""
    if not (isinstance(separator, str) and separator and separator.isprintable()):
        raise ForgeError(f"the separator must be some printable text, not {separator!r}")


def initializer_name(output: str) -> str:
    """Return the name of the tensor behind an output."""
    return f"t_{output}"


def kind_name(kind: str) -> str:
    """Return the last part of a leaf's name. The scheme knows strings and scalars as arrays."""
    return kind if kind in _NAMED_KINDS else "array"


def step_name(container: str, key: Key, *, last: bool) -> str:
    """Return the part of a path that leads to one item of a list, a tuple, a dict or a cache."""
    end = "." if last else ""
    if container in SEQUENCE_KINDS:
        return f"{container}_{key}{end}"
    text = f"(({','.join(map(str, key))}))" if isinstance(key, tuple) else str(key)
    # Runtimes pass names around as C strings.
    return f"{container}{end}_{text}".replace("\0", "\\0")


class _NotInSchemeError(Exception):
    """The names do not describe one value."""


_UnreadName = tuple[Sequence[str], str]
"""The steps of a name that are yet to be read, and the whole name."""


def read_names(names: Sequence[str], separator: str, containers: Iterable[str]) -> TreeNode | None:
    """Return the structure that the names spell, or None if they do not follow the scheme."""
    known = ("dict", *containers)
    starts = "|".join(map(re.escape, (*SEQUENCE_KINDS, *known)))
    # A separator counts only before a step or a kind, so a key may hold it or end like it.
    boundary = re.compile(
        f"{re.escape(separator)}(?=(?:{starts})[._]|(?:{'|'.join(_NAMED_KINDS)})\\Z)"
    )
    try:
        return _NameReader(known).read([(boundary.split(name), name) for name in names], 0)
    except _NotInSchemeError:
        return None


class _NameReader:
    def __init__(self, keyed: Sequence[str]) -> None:
        self._keyed = keyed
        self._gaps = 0

    def read(self, paths: Sequence[_UnreadName], depth: int) -> TreeNode:
        """Return the value that these paths, which agree so far, lead into."""
        if depth > MAX_DEPTH:
            raise ForgeError(f"its value nests more than {MAX_DEPTH} deep")
        if len(paths) == 1:
            steps, name = paths[0]
            if len(steps) == 1 and steps[0] in _NAMED_KINDS:
                return NONE if steps[0] == EMPTY else TreeNode(steps[0], name)
            for kind in (*SEQUENCE_KINDS, "dict"):
                if list(steps) == [f"{kind}.", EMPTY]:
                    return TreeNode(kind)
        if not paths or any(len(steps) < 2 for steps, _ in paths):
            raise _NotInSchemeError
        items = [
            (step, self.read([(steps[1:], name) for steps, name in group], depth + 1))
            for step, group in groupby(paths, key=lambda path: path[0][0])
        ]
        if _INDEXED_STEP.fullmatch(items[0][0]):
            return self._sequence(items)
        return self._mapping(items)

    def _sequence(self, items: Sequence[tuple[str, TreeNode]]) -> TreeNode:
        """onnx-diagnostic writes nothing for None, so a missing index or end stands for one."""
        kind = items[0][0].partition("_")[0]
        nodes: list[TreeNode] = []
        for step, node in items:
            match = _INDEXED_STEP.fullmatch(step)
            if match is None or match[1] != kind or int(match[2]) < len(nodes):
                raise _NotInSchemeError
            gap = int(match[2]) - len(nodes)
            self._gaps += gap
            if self._gaps > MAX_ITEMS:
                raise ForgeError(f"its value has more than {MAX_ITEMS:,} items")
            nodes += [*[NONE] * gap, node]
        return TreeNode(kind, items=tuple(nodes if items[-1][0].endswith(".") else [*nodes, NONE]))

    def _mapping(self, items: Sequence[tuple[str, TreeNode]]) -> TreeNode:
        matches = [match for step, _ in items if (match := _KEYED_STEP.fullmatch(step))]
        owners = {match[1] for match in matches}
        keys = tuple(_read_key(match[2]) for match in matches)
        if len(owners) != 1 or not owners <= set(self._keyed) or len(set(keys)) != len(items):
            raise _NotInSchemeError
        nodes = tuple(node for _, node in items)
        owner = owners.pop()
        return (
            TreeNode("dict", "", nodes, keys)
            if owner == "dict"
            else TreeNode("container", owner, nodes, keys)
        )


def _read_key(text: str) -> Key:
    if text.startswith("((") and text.endswith("))"):
        return tuple(map(_read_plain_key, text[2:-2].split(","))) if text[2:-2] else ()
    return _read_plain_key(text)


def _read_plain_key(text: str) -> Key:
    if text in ("True", "False"):
        return text == "True"
    return int(text) if _PLAIN_INT.fullmatch(text) else text
