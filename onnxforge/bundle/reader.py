"""Finds a bundle's structure and tensors in a model, without running it."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from onnx import ModelProto, NodeProto, TensorProto

from onnxforge.bundle import output_names, randomize, structure
from onnxforge.bundle.containers import containers
from onnxforge.bundle.structure import LEAF_KINDS, PYTHON_KINDS, TreeNode
from onnxforge.errors import ForgeError, labelled
from onnxforge.model import Model, ModelSource, load_model
from onnxforge.system.limits import MAX_RANK
from onnxforge.system.payloads import MemoryPayload
from onnxforge.tensors.dtypes import DTYPES, describe_dtype
from onnxforge.tensors.lazy_tensor import LazyTensor
from onnxforge.tensors.seeded import Distribution, random_operator_values
from onnxforge.tensors.type_text import format_shape
from onnxforge.wording import as_text

# The element kinds that each Python type may be stored as. Very large ints are stored as digits.
_PYTHON_DTYPES = {
    "bool": ("bool",),
    "int": ("int", "uint", "string"),
    "float": ("float",),
    "str": ("string",),
}
_MAX_ELEMENTS = 2**56


@dataclass(frozen=True)
class Bundle:
    """A value whose tensors have not been read yet."""

    model: Model
    root: TreeNode
    tensors: Mapping[str, LazyTensor]
    """By the names that the leaves give."""
    random: frozenset[str]
    """Those of them that are drawn."""


def open_bundle(
    source: ModelSource,
    separator: str = output_names.SEPARATOR,
    external_data_dir: str | os.PathLike[str] | None = None,
) -> Bundle:
    """Return what a bundle holds, or refuse a model that is none."""
    output_names.check_separator(separator)
    if isinstance(source, ModelProto) and external_data_dir is None:
        model = Model(source)  # It is only read, so it needs no copy.
    else:
        model = load_model(source, external_data_dir)
    with labelled(model.label):
        reader = _BundleReader(model)
        root = reader.structure(separator)
        tensors = {leaf.name: reader.leaf(leaf) for leaf in _leaves(root)}
    return Bundle(model, root, tensors, frozenset(reader.random))


def _leaves(root: TreeNode) -> Iterator[TreeNode]:
    if root.kind in LEAF_KINDS:
        yield root
    for item in root.items:
        yield from _leaves(item)


def _no_bundle(cause: str) -> ForgeError:
    return ForgeError(f"not a bundle: {cause}")


class _BundleReader:
    def __init__(self, model: Model) -> None:
        graph = model.proto.graph
        self.random: set[str] = set()
        self._model = model
        self._outputs = [as_text(info.name) for info in graph.output]
        self._stored = {as_text(tensor.name): tensor for tensor in graph.initializer}
        self._read: set[str] = set()
        self._producers = {
            as_text(node.output[0]): node
            for node in graph.node
            if len(node.output) == 1 and node.domain in ("", "ai.onnx")
        }
        inputs = [info.name for info in graph.input if as_text(info.name) not in self._stored]
        if inputs:
            raise _no_bundle(f"it has the input '{as_text(inputs[0])}', and a bundle has none")
        if not self._outputs:
            raise _no_bundle("it has no outputs")

    def structure(self, separator: str) -> TreeNode:
        """Return the structure: from the metadata, or else from what the outputs are called."""
        for entry in self._model.proto.metadata_props:
            if entry.key == structure.METADATA_KEY:
                return structure.from_json(entry.value)
        root = output_names.read_names(self._outputs, separator, containers())
        return root or self._by_output(separator)

    def _by_output(self, separator: str) -> TreeNode:
        """Return a dict of the tensors, sequences and dicts that a graph builder stored."""
        items = {name: self._built_output(name) for name in self._outputs}
        entries: dict[str, TreeNode] = {}
        for name, item in items.items():
            stem, _, part = name.rpartition(separator)
            keys, values = (items.get(f"{stem}{separator}{p}") for p in ("keys", "values"))
            paired = keys and values and (keys.kind, values.kind) == ("array", "list")
            if not (keys and values and paired and part in ("keys", "values")) or stem in items:
                entries[name] = item
            elif part == "keys":
                entries[stem] = self._built_dict(keys, values)
        return TreeNode("dict", items=tuple(entries.values()), keys=tuple(entries))

    def _built_output(self, name: str) -> TreeNode:
        node = self._producers.get(name, NodeProto())
        operands = [as_text(operand) for operand in node.input]
        in_sequence = [f"seq_{name}_{index}" for index in range(len(operands))]
        if node.op_type in ("SequenceConstruct", "SequenceEmpty") and operands == in_sequence:
            return TreeNode("list", items=tuple(TreeNode("array", operand) for operand in operands))
        stored = node.op_type == "Identity" and operands == [output_names.initializer_name(name)]
        if stored or node.op_type in randomize.ATTRIBUTES:
            return TreeNode("array", name)
        raise _no_bundle(f"its output '{name}' is not named or stored as a bundle's are")

    def _built_dict(self, keys: TreeNode, values: TreeNode) -> TreeNode:
        listed = self.leaf(keys).to_array().ravel().tolist()
        if not len(set(listed)) == len(listed) == len(values.items):
            raise _no_bundle(f"'{keys.name}' does not hold one key for each value")
        return TreeNode("dict", items=values.items, keys=tuple(listed))

    def leaf(self, leaf: TreeNode) -> LazyTensor:
        """Return a leaf's tensor, having checked that it suits the leaf."""
        # Otherwise a small file could unfold to any size.
        if leaf.name in self._read:
            raise _no_bundle(f"'{leaf.name}' stands in its value twice")
        self._read.add(leaf.name)
        stored = self._tensor(leaf.name)
        single = leaf.kind in (*PYTHON_KINDS, "scalar")
        kinds = _PYTHON_DTYPES.get(leaf.kind, (stored.dtype.kind,))
        if (single and stored.count != 1) or stored.dtype.kind not in kinds:
            found = stored.dtype.name + format_shape(stored.shape)
            raise _no_bundle(f"'{leaf.name}' should hold one {leaf.kind}, but is {found}")
        return replace(stored, string_type=leaf.detail) if isinstance(leaf.detail, dict) else stored

    def _tensor(self, name: str) -> LazyTensor:
        node = self._producers.get(name, NodeProto())
        operand = as_text(node.input[0]) if node.input else ""
        if name in self._stored:
            return self._initializer(self._stored[name])
        if node.op_type == "Identity" and operand in self._stored:
            return self._initializer(self._stored[operand])
        generator = self._producers.get(operand, node) if node.op_type == "Cast" else node
        if generator.op_type in randomize.ATTRIBUTES:
            return self._generated(name, generator, node)
        if not node.op_type:
            raise _no_bundle(f"it lacks the tensor '{name}'")
        raise _no_bundle(f"'{name}' is computed by {as_text(node.op_type)}, not stored")

    def _initializer(self, tensor: TensorProto) -> LazyTensor:
        shape = _checked_shape(as_text(tensor.name), tuple(tensor.dims))
        if tensor.data_type != TensorProto.STRING:
            payload = self._model.whole_payload(tensor)
            return LazyTensor(DTYPES[tensor.data_type], shape, payload)
        if len(tensor.string_data) != math.prod(shape):
            raise ForgeError(f"'{as_text(tensor.name)}' does not hold a string for each element")
        return LazyTensor(
            DTYPES[tensor.data_type], shape, MemoryPayload(b""), tuple(tensor.string_data)
        )

    def _generated(self, name: str, generator: NodeProto, last: NodeProto) -> LazyTensor:
        """`last` is the generator itself, or the Cast that follows it."""
        attributes = {attribute.name: attribute for attribute in generator.attribute}
        first, second = randomize.ATTRIBUTES[generator.op_type]
        parameters = [
            attributes[key].f if key in attributes else default
            for key, default in ((first, 0.0), (second, 1.0), ("seed", 0.0))
        ]
        number = next((a.i for a in last.attribute if a.name in ("dtype", "to")), TensorProto.FLOAT)
        if number not in DTYPES or DTYPES[number].kind != "float":
            raise _no_bundle(f"'{name}' is random, but of the type {describe_dtype(number)}")
        if "shape" not in attributes:
            raise _no_bundle(f"'{name}' is random, but has no shape")
        shape = _checked_shape(name, tuple(attributes["shape"].ints))
        distribution = Distribution(generator.op_type, *parameters[:2])
        self.random.add(name)
        dtype = DTYPES[number]
        payload = random_operator_values(parameters[2], name, dtype, shape, distribution)
        return LazyTensor(dtype, shape, payload)


def _checked_shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    # numpy refuses huge sizes even beside a size of 0.
    possible = len(shape) <= MAX_RANK and math.prod(size or 1 for size in shape) <= _MAX_ELEMENTS
    if not possible or min(shape, default=0) < 0:
        raise ForgeError(f"'{name}' has a shape that no array can have")
    return shape
