"""The exact structure of a bundle's value, and the JSON that holds it in the model's metadata."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnxforge.errors import ForgeError

METADATA_KEY = "onnxforge.bundle"
FORMAT = 1

MAX_DEPTH = 64
"""Containers within containers, and tuples within a key."""

MAX_ITEMS = 1_000_000
"""Leaves and containers in one bundle."""

ROOT = "inputs"
"""What messages call the whole value."""

Key: TypeAlias = "str | int | tuple[Key, ...] | None"

PYTHON_KINDS = ("bool", "int", "float", "str")
LEAF_KINDS = ("array", "scalar", "tensor", *PYTHON_KINDS)
SEQUENCE_KINDS = ("list", "tuple")
KEYED_KINDS = ("dict", "ordered_dict", "container")


@dataclass(frozen=True)
class TreeNode:
    """A leaf, None, or a container with its items."""

    kind: str
    """One of the kinds above, or "none"."""
    name: str = ""
    """The output that holds a leaf, or the name under which a container is registered."""
    items: tuple["TreeNode", ...] = ()
    keys: tuple[Key, ...] = ()
    """A dict's keys, or the names of a registered container's fields."""
    detail: Any = None
    """What the tensors do not say: the numpy type of strings, or the layers of a cache."""

    def entries(self) -> Iterator[tuple[Key, "TreeNode"]]:
        """Yield each item with its key or index."""
        keys = self.keys if self.kind in KEYED_KINDS else range(len(self.items))
        return zip(keys, self.items, strict=True)


NONE = TreeNode("none")


def place_of(parent: str, kind: str, key: Key) -> str:
    """Return the path of an item as Python spells it: inputs["past"][2]."""
    if kind == "container":
        return f"{parent}.{key}"
    return f"{parent}[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else key}]"


def to_json(root: TreeNode) -> str:
    """Return the value of the metadata entry."""
    return json.dumps({"format": FORMAT, "value": _write(root)}, separators=(",", ":"))


def _write(node: TreeNode) -> dict[str, Any]:
    fields: dict[str, Any] = {"kind": node.kind}
    if node.name:
        fields["name"] = node.name
    if node.kind in KEYED_KINDS:
        fields["keys"] = node.keys
    if node.kind in KEYED_KINDS + SEQUENCE_KINDS:
        fields["items"] = [_write(item) for item in node.items]
    if node.detail is not None:
        fields["detail"] = node.detail
    return fields


def from_json(text: str | bytes) -> TreeNode:
    """Return the structure in a metadata entry, which anyone may have written."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged("it is not JSON") from error
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged("it has no format number")
    if version > FORMAT:
        raise ForgeError(
            f"it is a bundle of format {version}, and this onnxforge reads format {FORMAT}; "
            "upgrade onnxforge"
        )
    return _read(document.get("value"), 0)


def _read(fields: Any, depth: int) -> TreeNode:
    if not isinstance(fields, dict):
        raise _damaged("an item is not an object")
    kind, name = fields.get("kind"), fields.get("name", "")
    items, keys = fields.get("items", []), fields.get("keys", [])
    if kind not in ("none", *LEAF_KINDS, *SEQUENCE_KINDS, *KEYED_KINDS):
        raise _damaged(f"it has the unknown kind {kind!r}")
    if not (isinstance(name, str) and isinstance(items, list) and isinstance(keys, list)):
        raise _damaged(f"a {kind} has a field of the wrong type")
    if items and depth >= MAX_DEPTH:
        raise _damaged(f"it nests more than {MAX_DEPTH} deep")
    read_keys = tuple(_read_key(key, 0) for key in keys)
    if kind in KEYED_KINDS and not len(set(read_keys)) == len(keys) == len(items):
        raise _damaged(f"a {kind} does not have one key for each item")
    children = tuple(_read(item, depth + 1) for item in items)
    return TreeNode(kind, name, children, read_keys, fields.get("detail"))


def _read_key(key: Any, depth: int) -> Key:
    if isinstance(key, list) and depth < MAX_DEPTH:
        return tuple(_read_key(part, depth + 1) for part in key)
    if key is None or isinstance(key, str | int):
        return key
    raise _damaged("a key is not a string, an int or a tuple")


def _damaged(cause: str) -> ForgeError:
    return ForgeError(f"its metadata '{METADATA_KEY}' is damaged: {cause}")
