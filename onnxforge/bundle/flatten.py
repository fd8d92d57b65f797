"""Takes a nested value apart into its structure and its named tensors."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxforge.bundle import output_names, torch_tensors
from onnxforge.bundle.containers import container_of
from onnxforge.bundle.structure import MAX_DEPTH, MAX_ITEMS, NONE, ROOT, Key, TreeNode, place_of
from onnxforge.errors import ForgeError
from onnxforge.tensors.lazy_tensor import LazyTensor, encode_text, from_array

_BUILT_IN: dict[type, str] = {
    list: "list",
    tuple: "tuple",
    dict: "dict",
    OrderedDict: "ordered_dict",
}
_NOTHING = from_array(np.empty(0, np.float64))
# Python refuses to print an int of many more digits than this allows.
_MAX_INT_BITS = 14_000


@dataclass(frozen=True)
class BundleOutput:
    """One output of a bundle."""

    name: str
    place: str
    """Its path in the value, for messages."""
    stored: LazyTensor


def flatten(value: object, separator: str) -> tuple[TreeNode, list[BundleOutput]]:
    """Return the structure of `value`, and its leaves in depth-first order."""
    output_names.check_separator(separator)
    flattener = _Flattener(separator)
    return flattener.visit(value, ROOT, ()), flattener.outputs


class _Flattener:
    def __init__(self, separator: str) -> None:
        self.outputs: list[BundleOutput] = []
        self._separator = separator
        self._taken: set[str] = set()
        self._open: dict[int, str] = {}
        self._visited = 0

    def visit(self, value: Any, place: str, steps: tuple[str, ...]) -> TreeNode:
        self._visited += 1
        if self._visited > MAX_ITEMS:
            raise ForgeError(f"{ROOT}: a bundle holds at most {MAX_ITEMS:,} items")
        if value is None:
            self._add(steps, output_names.EMPTY, place, _NOTHING)
            return NONE
        try:
            leaf = _as_leaf(value)
            if leaf is None:
                shell, entries = _as_container(value)
        except ForgeError as error:
            raise ForgeError(f"{place}: {error}") from error
        if leaf is None:
            return self._visit_items(value, shell, entries, place, steps)
        kind, stored = leaf
        name = self._add(steps, output_names.kind_name(kind), place, stored)
        return TreeNode(
            kind, name, detail=stored.string_type if kind in ("array", "scalar") else None
        )

    def _visit_items(
        self,
        value: Any,
        shell: TreeNode,
        entries: Mapping[Any, Any],
        place: str,
        steps: tuple[str, ...],
    ) -> TreeNode:
        if id(value) in self._open:
            raise ForgeError(f"{place}: it is {self._open[id(value)]}, which thus holds itself")
        if len(steps) >= MAX_DEPTH:
            raise ForgeError(f"{place}: containers may nest at most {MAX_DEPTH} deep")
        self._open[id(value)] = place
        prefix = shell.name or shell.kind.removeprefix("ordered_")
        items = []
        for number, (key, item) in enumerate(entries.items(), start=1):
            step = output_names.step_name(prefix, key, last=number == len(entries))
            items.append(self.visit(item, place_of(place, shell.kind, key), (*steps, step)))
        if not entries:
            self._add((*steps, f"{prefix}."), output_names.EMPTY, place, _NOTHING)
        del self._open[id(value)]
        return TreeNode(shell.kind, shell.name, tuple(items), shell.keys, shell.detail)

    def _add(self, steps: tuple[str, ...], kind: str, place: str, stored: LazyTensor) -> str:
        """Add an output. Keys such as 1 and "1" spell the same name, so a later one is numbered."""
        name = self._separator.join((*steps, kind))
        while {name, output_names.initializer_name(name)} & self._taken:
            steps = (*steps[:-1], f"{steps[-1]}~{len(self.outputs)}")
            name = self._separator.join((*steps, kind))
        self._taken.update((name, output_names.initializer_name(name)))
        self.outputs.append(BundleOutput(name, place, stored))
        return name


def _as_leaf(value: Any) -> tuple[str, LazyTensor] | None:
    """Return a leaf's kind and values. A subclass is no leaf, as it would come back changed."""
    cls = type(value)
    if cls is LazyTensor:
        return "array", value
    if cls in (np.ndarray, np.memmap):
        return "array", from_array(np.asarray(value))
    if isinstance(value, np.str_ | np.bytes_):
        # numpy's own conversions drop the zeros at a string's end.
        plain = "".join(value) if isinstance(value, str) else bytes(iter(value))
        return "scalar", from_array(np.array(plain, object))
    if isinstance(value, np.generic):
        return "scalar", from_array(np.asarray(value))
    if torch_tensors.is_tensor(value):
        return "tensor", torch_tensors.from_tensor(value)
    if cls is str:
        return "str", from_array(np.array(value, object))
    if cls is int and not -(2**63) <= value < 2**63:
        return "int", from_array(np.array([_digits(value)], object))
    if cls in (bool, int, float):
        return cls.__name__, from_array(np.array([value], np.int64 if cls is int else cls))
    return None


def _digits(number: int) -> str:
    if number.bit_length() > _MAX_INT_BITS:
        raise ForgeError(f"an int may have at most {_MAX_INT_BITS:,} bits")
    return str(number)


def _as_container(value: Any) -> tuple[TreeNode, Mapping[Any, Any]]:
    """Return a container's node, without its items, and the items by key or index."""
    kind = _BUILT_IN.get(type(value))
    if kind in ("list", "tuple"):
        return TreeNode(kind), dict(enumerate(value))
    if kind is not None:
        return TreeNode(kind, keys=tuple(_checked_key(key, 0) for key in value)), value
    container = container_of(value)
    if container is None:
        raise ForgeError(
            f"a value of type {_type_name(value)} cannot be packed; "
            "convert it, or pass its class to onnxforge.register_container"
        )
    fields, detail = container.split(value)
    if not isinstance(fields, Mapping) or not all(type(key) is str for key in fields):
        raise ForgeError(f"the fields of a {container.name} must be a dict with str keys")
    keys = tuple(_checked_key(key, 0) for key in fields)
    return TreeNode("container", container.name, keys=keys, detail=detail), fields


def _checked_key(key: object, depth: int) -> Key:
    if type(key) is tuple:
        if depth >= MAX_DEPTH:
            raise ForgeError(f"the tuples in a key may nest at most {MAX_DEPTH} deep")
        return tuple(_checked_key(part, depth + 1) for part in key)
    if type(key) is str:
        encode_text(key)
    elif type(key) is int:
        _digits(key)
    elif key is not None and type(key) is not bool:
        raise ForgeError(f"a key must be a str, an int or a tuple of them, not {_type_name(key)}")
    return key


def _type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
