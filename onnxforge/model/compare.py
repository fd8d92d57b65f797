"""Says in words how two models differ. `diff` and `build --check` both use it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    StringStringEntryProto,
    TensorProto,
    ValueInfoProto,
)

from onnxforge import progress
from onnxforge.model import walk
from onnxforge.model.compare_values import storage_difference, value_differences
from onnxforge.model.descriptions import describe_attribute, describe_node, quote
from onnxforge.model.lazy_model import Model
from onnxforge.model.matching import by_name, pair_nodes
from onnxforge.model.opsets import opsets
from onnxforge.model.reader import load_model
from onnxforge.tensors.encoding import TYPED_FIELDS
from onnxforge.tensors.type_text import describe_tensor, describe_type
from onnxforge.wording import as_text

Item = TypeVar("Item")
Importer = ModelProto | FunctionProto

_TENSOR_FIELDS = {"dims", "data_type", "raw_data", "external_data", "data_location", *TYPED_FIELDS}
_FIELD_NOUNS = {"op_type": "operator", "input": "inputs", "output": "outputs"}


def differences(old: Model, new: Model) -> list[str]:
    """Return one line for each difference, such as "weight b: 128 of 128 values differ".

    Where external data lies is no difference, nor is the way that a file encodes its fields.
    """
    with progress.task("Comparing", sum(1 for _ in walk.tensors(old.proto))) as advance:
        return list(_Comparison(old, new, advance).model())


def file_differences(old: Path, new: Path, external_data_dir: Path | None = None) -> list[str]:
    """Return the `differences` of two files. Each reads its own data file, where it has one."""
    models = [load_model(path, external_data_dir) for path in (old, new)]
    for model in models:
        model.data_files.prefer_own_folder()
    return differences(*models)


class _Comparison:
    def __init__(self, old: Model, new: Model, advance: progress.Advance) -> None:
        self._old = old
        self._new = new
        self._advance = advance

    def model(self) -> Iterator[str]:
        old, new = self._old.proto, self._new.proto
        if old.ir_version != new.ir_version:
            yield f"IR version {old.ir_version}, now {new.ir_version}"
        yield from _imports("", old, new)
        handled = {"ir_version", "opset_import", "graph", "functions", "training_info"}
        yield from _other_fields("", old, new, handled)
        yield from self._graph("", old.graph, new.graph)
        yield from _named(
            "", "function", old.functions, new.functions, walk.function_label, self._function
        )
        if len(old.training_info) != len(new.training_info):
            yield f"{len(old.training_info)} training steps, now {len(new.training_info)}"
        for before, after in zip(old.training_info, new.training_info, strict=False):
            yield from self._graph("training: ", before.algorithm, after.algorithm)
            yield from self._graph("training: ", before.initialization, after.initialization)
            yield from _other_fields("training: ", before, after, {"algorithm", "initialization"})

    def _graph(self, at: str, old: GraphProto, new: GraphProto) -> Iterator[str]:
        yield from _named(at, "input", old.input, new.input, _name, _value, _type_of)
        yield from _named(at, "output", old.output, new.output, _name, _value, _type_of)
        yield from _named(
            at, "weight", old.initializer, new.initializer, _name, self._tensor, describe_tensor
        )
        yield from _named(
            at,
            "sparse weight",
            old.sparse_initializer,
            new.sparse_initializer,
            lambda sparse: _name(sparse.values),
            self._sparse,
        )
        yield from self._body(at, old, new)
        handled = {"input", "output", "initializer", "sparse_initializer", "node", "value_info"}
        yield from _other_fields(f"{at}graph ", old, new, handled)

    def _function(self, at: str, old: FunctionProto, new: FunctionProto) -> Iterator[str]:
        yield from _imports(at, old, new)
        yield from self._attributes(at, old.attribute_proto, new.attribute_proto)
        yield from self._body(at, old, new)
        handled = {"opset_import", "attribute_proto", "node", "value_info"}
        yield from _other_fields(at, old, new, handled)

    def _body(
        self, at: str, old: GraphProto | FunctionProto, new: GraphProto | FunctionProto
    ) -> Iterator[str]:
        pairs = pair_nodes(old.node, new.node)
        for before, after in pairs.items():
            # Tensors in attributes may be equal here and yet differ in their data files.
            if old.node[before] != new.node[after] or old.node[before].attribute:
                place = f"{at}node {walk.node_label(old.node[before], before)}: "
                yield from self._node(place, old.node[before], new.node[after])
        for verb, nodes, kept in (
            ("removed", old.node, pairs),
            ("added", new.node, pairs.values()),
        ):
            for index in sorted(set(range(len(nodes))).difference(kept)):
                label = walk.node_label(nodes[index], index)
                yield f"{at}node {label} {verb}: {describe_node(nodes[index])}"
        if list(pairs.values()) != sorted(pairs.values()):
            yield f"{at}the nodes are in another order"
        yield from _named(at, "value_info", old.value_info, new.value_info, _name, _value, _type_of)

    def _node(self, at: str, old: NodeProto, new: NodeProto) -> Iterator[str]:
        yield from _other_fields(at, old, new, {"attribute"})
        yield from self._attributes(at, old.attribute, new.attribute)

    def _attributes(
        self, at: str, old: Sequence[AttributeProto], new: Sequence[AttributeProto]
    ) -> Iterator[str]:
        return _named(at, "attribute", old, new, _name, self._attribute, describe_attribute)

    def _attribute(self, at: str, old: AttributeProto, new: AttributeProto) -> Iterator[str]:
        nested: dict[str, Callable[..., Iterator[str]]] = {
            "t": self._tensor,
            "g": self._graph,
            "sparse_tensor": self._sparse,
            "tensors": self._tensor,
            "graphs": self._graph,
            "sparse_tensors": self._sparse,
        }
        present = {descriptor.name for side in (old, new) for descriptor, _ in side.ListFields()}
        before, after = describe_attribute(old), describe_attribute(new)
        if before != after and (old.type != new.type or present.isdisjoint(nested)):
            yield f"{at}{before}, now {after}"
            return
        for name in sorted(present & nested.keys()):
            old_part, new_part = getattr(old, name), getattr(new, name)
            if isinstance(old_part, Message):
                yield from nested[name](at, old_part, new_part)
            elif len(old_part) != len(new_part):
                yield f"{at}{len(old_part)} {name}, now {len(new_part)}"
            else:
                for index, items in enumerate(zip(old_part, new_part, strict=True)):
                    yield from nested[name](f"{at}item {index}: ", *items)
        yield from _other_fields(at, old, new, set(nested))

    def _sparse(self, at: str, old: SparseTensorProto, new: SparseTensorProto) -> Iterator[str]:
        yield from self._tensor(at, old.values, new.values)
        yield from self._tensor(f"{at}indices: ", old.indices, new.indices)
        yield from _other_fields(at, old, new, {"values", "indices"})

    def _tensor(self, at: str, old: TensorProto, new: TensorProto) -> Iterator[str]:
        pair = (self._old, old, self._new, new)
        if (old.data_type, old.dims) != (new.data_type, new.dims):
            yield f"{at}{describe_tensor(old)}, now {describe_tensor(new)}"
        elif change := value_differences(*pair) or storage_difference(*pair):
            yield f"{at}{change}"
        self._advance(1)
        yield from _other_fields(at, old, new, _TENSOR_FIELDS)


def _name(item: ValueInfoProto | TensorProto | AttributeProto) -> str:
    return as_text(item.name)


def _type_of(value: ValueInfoProto) -> str:
    return describe_type(value.type)


def _value(at: str, old: ValueInfoProto, new: ValueInfoProto) -> Iterator[str]:
    if _type_of(old) != _type_of(new):
        yield f"{at}{_type_of(old)}, now {_type_of(new)}"
    elif old.type != new.type:
        yield f"{at}the details of its type differ"
    yield from _other_fields(at, old, new, {"type"})


def _named(
    at: str,
    noun: str,
    old: Iterable[Item],
    new: Iterable[Item],
    name_of: Callable[[Item], str],
    compare: Callable[[str, Item, Item], Iterator[str]],
    describe: Callable[[Item], str] | None = None,
) -> Iterator[str]:
    """Compare two lists whose items go by name."""
    before, after = by_name(old, name_of), by_name(new, name_of)
    for key, item in before.items():
        if key in after:
            yield from compare(f"{at}{noun} {key[0]}: ", item, after[key])
    for verb, here, there in (("removed", before, after), ("added", after, before)):
        for key, item in here.items():
            if key not in there:
                yield f"{at}{noun} {key[0]} {verb}" + (f": {describe(item)}" if describe else "")
    if [key for key in before if key in after] != [key for key in after if key in before]:
        yield f"{at}the {noun} entries are in another order"


def _imports(at: str, old: Importer, new: Importer) -> Iterator[str]:
    before, after = opsets(old), opsets(new)
    for domain in sorted(before.keys() | after.keys()):
        was, now = (side.get(domain, "not imported") for side in (before, after))
        if was != now:
            yield f"{at}{f'{domain} ' if domain else ''}opset {was}, now {now}"
    if before == after and _listed_imports(old) != _listed_imports(new):
        yield f"{at}the same opsets are listed in another way"


def _listed_imports(owner: Importer) -> list[tuple[str, int]]:
    return [(entry.domain, entry.version) for entry in owner.opset_import]


def _other_fields(at: str, old: Message, new: Message, handled: set[str]) -> Iterator[str]:
    """Compare the fields that need no words of their own, so that no difference goes unsaid."""
    fields = {field.number: field for side in (old, new) for field, _ in side.ListFields()}
    for _, field in sorted(fields.items()):
        if field.name in handled:
            continue
        before, after = getattr(old, field.name), getattr(new, field.name)
        if field.name == "metadata_props":
            yield from _named(at, "metadata", before, after, _key, _entry, _entry_value)
        elif before == after or repr(before) == repr(after):
            continue  # NaN equals nothing, but prints alike.
        elif field.message_type is not None or quote(before) == quote(after):
            yield f"{at}{field.name} differs"
        else:
            noun = _FIELD_NOUNS.get(field.name, field.name.replace("_", " "))
            yield f"{at}{noun} {quote(before)}, now {quote(after)}"
    if _unknown_fields(old) != _unknown_fields(new):
        yield f"{at}fields that this onnx does not know differ"


def _key(entry: StringStringEntryProto) -> str:
    return as_text(entry.key)


def _entry_value(entry: StringStringEntryProto) -> str:
    return quote(entry.value)


def _entry(at: str, old: StringStringEntryProto, new: StringStringEntryProto) -> Iterator[str]:
    if old.value != new.value:
        yield f"{at}{_entry_value(old)}, now {_entry_value(new)}"


def _unknown_fields(message: Message) -> list[object]:
    return _field_contents(UnknownFieldSet(message))


def _field_contents(fields: Any) -> list[object]:
    return [
        (field.field_number, field.data)
        if isinstance(field.data, int | bytes)
        else (field.field_number, _field_contents(field.data))
        for field in fields
    ]
