"""Gives back the value that a bundle holds."""

import os
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxforge.bundle import output_names, torch_tensors
from onnxforge.bundle.containers import containers
from onnxforge.bundle.reader import Bundle, open_bundle
from onnxforge.bundle.structure import LEAF_KINDS, ROOT, TreeNode, place_of
from onnxforge.errors import ForgeError, labelled
from onnxforge.model import ModelSource
from onnxforge.tensors.lazy_tensor import LazyTensor, check_fits_memory

_PYTHON_TYPES: dict[str, type] = {"bool": bool, "int": int, "float": float, "str": str}


def unpack(
    model: ModelSource,
    *,
    device: Any = "cpu",
    as_numpy: bool = False,
    separator: str = output_names.SEPARATOR,
    external_data_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """Return the value in a bundle. No runtime is used, and nothing that the file names is run.

    torch tensors come back on `device`. With `as_numpy` they come back as arrays, and a cache or a
    container that is not registered as a dict of its fields. `separator` matters only for a bundle
    that another tool wrote.
    """
    bundle = open_bundle(model, separator, external_data_dir)
    with labelled(bundle.model.label):
        check_fits_memory(sum(stored.size for stored in bundle.tensors.values()))
        builder = _ValueBuilder(bundle, "cpu" if device is None else device, as_numpy)
        return builder.build(bundle.root, ROOT)


@dataclass(frozen=True)
class _ValueBuilder:
    bundle: Bundle
    device: Any
    as_numpy: bool

    def build(self, node: TreeNode, place: str) -> Any:
        if node.kind == "none":
            return None
        if node.kind in LEAF_KINDS:
            with labelled(place):
                return self._leaf(node.kind, self.bundle.tensors[node.name])
        items = {
            key: self.build(item, place_of(place, node.kind, key)) for key, item in node.entries()
        }
        if node.kind == "container":
            with labelled(place):
                return self._container(node, items)
        if node.kind in ("list", "tuple"):
            return list(items.values()) if node.kind == "list" else tuple(items.values())
        return items if node.kind == "dict" else OrderedDict(items)

    def _leaf(self, kind: str, stored: LazyTensor) -> Any:
        if kind == "tensor" and not self.as_numpy:
            return torch_tensors.to_tensor(stored, self.device)
        try:
            array = stored.to_array()
            if kind in ("array", "tensor"):
                return array
            item = array.reshape(-1)[0]
            if kind != "scalar":
                return _PYTHON_TYPES[kind](item)
        except (ValueError, TypeError, MemoryError) as error:
            raise ForgeError(f"its tensor cannot be read as a {kind}: {error}") from error
        if stored.dtype.kind == "string":
            return np.bytes_(item) if isinstance(item, bytes) else np.str_(item)
        return item

    def _container(self, node: TreeNode, fields: dict[Any, Any]) -> Any:
        container = containers().get(node.name)
        if self.as_numpy and (container is None or container.holds_torch_only):
            return fields
        if container is None:
            raise ForgeError(
                f"no container '{node.name}' is registered; pass its class to "
                "onnxforge.register_container, or pass as_numpy=True for a dict of its fields"
            )
        try:
            return container.join(fields, node.detail)
        except ForgeError:
            raise
        except Exception as error:  # The fields come from a file, and go to code that is not ours.
            cause = f"{type(error).__name__}: {error}"
            raise ForgeError(f"its fields do not make a {node.name} ({cause})") from error
