"""Writes a bundle's leaves as one flat .npz or .safetensors file, a piece at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onnxforge.bundle.reader import open_bundle
from onnxforge.bundle.report import BundleReport
from onnxforge.bundle.structure import LEAF_KINDS, PYTHON_KINDS, ROOT, Key, TreeNode, place_of
from onnxforge.errors import ForgeError
from onnxforge.model.writer import refuse_to_change_input
from onnxforge.system.atomic_files import check_room
from onnxforge.tensors.files import WRITERS
from onnxforge.wording import describe_size


def unpack_to_file(
    model: Path, path: Path, separator: str, external_data_dir: Path | None, max_size: int
) -> BundleReport:
    """Write the leaves under their paths, joined by dots, in the format of the file's suffix."""
    bundle = open_bundle(model, separator, external_data_dir)
    suffix = path.suffix.lower()
    if (writer := WRITERS.get(suffix)) is None:
        raise ForgeError(f"{path}: the name of the output must end in .npz or .safetensors")
    refuse_to_change_input(bundle.model, path)
    ends = list(_ends(bundle.root, ROOT, ()))
    leaves = [(node, place, keys) for node, place, keys in ends if node.kind in LEAF_KINDS]
    names = [".".join(map(_key_text, keys)) if keys else "arr_0" for *_, keys in leaves]
    names = [writer.legal_name(name) for name in names]
    tensors, random = {}, set()
    for (node, place, _), name in zip(leaves, _told_apart(names), strict=True):
        tensor = bundle.tensors[node.name]
        if (refusal := writer.refusal(tensor)) is not None:
            others = [other for other in WRITERS if not WRITERS[other].refusal(tensor)]
            advice = f"write {others[0]}" if others else "read it with onnxforge.unpack in Python"
            raise ForgeError(f"{path}: {suffix} cannot hold {place}, {refusal}; {advice}")
        tensors[name] = replace(tensor, shape=()) if node.kind in PYTHON_KINDS else tensor
        if node.name in bundle.random:
            random.add(name)
    size = sum(tensor.size for tensor in tensors.values())
    if size > max_size:
        raise ForgeError(
            f"{model}: its tensors would take {describe_size(size)}, and the limit is "
            f"{describe_size(max_size)}. --max-size raises the limit"
        )
    check_room(path, size)
    writer.write(path, tensors)
    left_out = [place for node, place, keys in ends if node.kind not in LEAF_KINDS and keys]
    return BundleReport([path], tensors, random, left_out=left_out)


def _ends(
    node: TreeNode, place: str, keys: tuple[Key, ...]
) -> Iterator[tuple[TreeNode, str, tuple[Key, ...]]]:
    """Yield the leaves, Nones and empty containers, each with its place and the keys to it."""
    if not node.items:
        yield node, place, keys
    for key, item in node.entries():
        yield from _ends(item, place_of(place, node.kind, key), (*keys, key))


def _key_text(key: Key) -> str:
    text = ",".join(map(_key_text, key)) if isinstance(key, tuple) else str(key)
    return text.encode(errors="backslashreplace").decode()


def _told_apart(names: list[str]) -> Iterator[str]:
    """Number the later ones of equal names."""
    taken, seen = set(names), Counter[str]()
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}~{seen[name]}" in taken:
            seen[name] += 1
        yield name if seen[name] == 1 else f"{name}~{seen[name]}"
