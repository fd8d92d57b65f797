"""Says in words how two models differ. `diff` and `build --check` both use it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
    TypeProto,
    ValueInfoProto,
)

from onnxforge import progress
from onnxforge.errors import ForgeError
from onnxforge.model import walk
from onnxforge.model.compare_values import tensor_differences
from onnxforge.model.descriptions import (
    SIMPLE_ATTRIBUTE_FIELDS,
    describe_attribute,
    describe_node,
    operator_name,
    quote,
)
from onnxforge.model.differences import ComparedPart, Difference, contrast
from onnxforge.model.lazy_model import Model
from onnxforge.model.matching import by_name, pair_nodes
from onnxforge.model.opsets import opsets
from onnxforge.tensors.encoding import TYPED_FIELDS
from onnxforge.tensors.type_text import describe_tensor, describe_type
from onnxforge.wording import as_text, listed, suggest

Item = TypeVar("Item")
Importer = ModelProto | FunctionProto

IGNORABLE = {
    "metadata": ("metadata_props", "doc_string", "producer_name", "producer_version"),
    "value_info": ("value_info",),
}
"""What a comparison can leave out, with the fields that this stands for."""

_TENSOR_FIELDS = {"dims", "data_type", "raw_data", "external_data", "data_location", *TYPED_FIELDS}
_FIELD_NOUNS = {"op_type": "operator", "input": "inputs", "output": "outputs"}


def differences(old: Model, new: Model) -> list[str]:
    """Return one line for each difference, such as "IR version 7, now 10"."""
    return [difference.text for difference in find_differences(old, new)]


def find_differences(old: Model, new: Model, ignore: Collection[str] = ()) -> list[Difference]:
    """Return each difference, but for those in the parts that `ignore` names.

    Where external data lies is no difference, nor is the way that a file encodes its fields.
    """
    for name in ignore:
        if name not in IGNORABLE:
            choices = f" Choose from {listed(IGNORABLE)}."
            raise ForgeError(f"'{name}' cannot be ignored.{suggest(name, IGNORABLE) or choices}")
    ignored = {field for name in ignore for field in IGNORABLE[name]}
    with progress.task("Comparing", sum(1 for _ in walk.tensors(old.proto))) as advance:
        return list(_ModelComparer(old, new, ignored, advance).model())


class _ModelComparer:
    def __init__(
        self, old: Model, new: Model, ignored: set[str], advance: progress.Advance
    ) -> None:
        self._old = old
        self._new = new
        self._ignored = ignored
        self._advance = advance

    def model(self) -> Iterator[Difference]:
        old, new, at = self._old.proto, self._new.proto, ComparedPart()
        if old.ir_version != new.ir_version:
            yield at.changed(f"IR version {old.ir_version}, now {new.ir_version}", "version")
        yield from _imports(at, old, new)
        handled = {"ir_version", "opset_import", "graph", "functions", "training_info"}
        yield from self._other_fields(at, old, new, handled)
        yield from self._graph(at, old.graph, new.graph)
        yield from _named(
            at, "function", old.functions, new.functions, walk.function_label, self._function
        )
        if len(old.training_info) != len(new.training_info):
            steps = len(old.training_info), len(new.training_info)
            yield at.changed(f"{steps[0]} training steps, now {steps[1]}")
        at = at.within("training: ")
        for before, after in zip(old.training_info, new.training_info, strict=False):
            yield from self._graph(at, before.algorithm, after.algorithm)
            yield from self._graph(at, before.initialization, after.initialization)
            yield from self._other_fields(at, before, after, {"algorithm", "initialization"})

    def _graph(self, at: ComparedPart, old: GraphProto, new: GraphProto) -> Iterator[Difference]:
        at = ComparedPart(at.prefix)  # What lies in a subgraph is not counted with its node.
        yield from _named(at, "input", old.input, new.input, _name, self._value, _type_of)
        yield from _named(at, "output", old.output, new.output, _name, self._value, _type_of)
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
        yield from self._other_fields(at.within("graph "), old, new, handled)

    def _function(
        self, at: ComparedPart, old: FunctionProto, new: FunctionProto
    ) -> Iterator[Difference]:
        yield from _imports(at, old, new)
        yield from self._attributes(at, old.attribute_proto, new.attribute_proto)
        yield from self._body(at, old, new)
        handled = {"opset_import", "attribute_proto", "node", "value_info"}
        yield from self._other_fields(at, old, new, handled)

    def _body(
        self, at: ComparedPart, old: GraphProto | FunctionProto, new: GraphProto | FunctionProto
    ) -> Iterator[Difference]:
        def part(nodes: Sequence[NodeProto], index: int) -> ComparedPart:
            node = nodes[index]
            return at.inner("node", walk.node_label(node, index), operator_name(node))

        pairs = pair_nodes(old.node, new.node)
        for before, after in pairs.items():
            # Tensors in attributes may be equal here and yet differ in their data files.
            if old.node[before] != new.node[after] or old.node[before].attribute:
                yield from self._node(part(old.node, before), old.node[before], new.node[after])
        for verb, nodes, kept in (
            ("removed", old.node, pairs),
            ("added", new.node, pairs.values()),
        ):
            for index in sorted(set(range(len(nodes))).difference(kept)):
                yield part(nodes, index).has(verb, describe_node(nodes[index]))
        if list(pairs.values()) != sorted(pairs.values()):
            yield at.changed("the nodes are in another order", "order")
        if "value_info" not in self._ignored:
            described = old.value_info, new.value_info
            yield from _named(at, "value_info", *described, _name, self._value, _type_of)

    def _node(self, at: ComparedPart, old: NodeProto, new: NodeProto) -> Iterator[Difference]:
        yield from self._other_fields(at, old, new, {"attribute"})
        yield from self._attributes(at, old.attribute, new.attribute)

    def _attributes(
        self, at: ComparedPart, old: Sequence[AttributeProto], new: Sequence[AttributeProto]
    ) -> Iterator[Difference]:
        return _named(at, "attribute", old, new, _name, self._attribute, describe_attribute)

    def _attribute(
        self, at: ComparedPart, old: AttributeProto, new: AttributeProto
    ) -> Iterator[Difference]:
        nested: dict[str, Callable[..., Iterator[Difference]]] = {
            "t": self._tensor,
            "g": self._graph,
            "sparse_tensor": self._sparse,
            "tensors": self._tensor,
            "graphs": self._graph,
            "sparse_tensors": self._sparse,
        }
        present = {descriptor.name for side in (old, new) for descriptor, _ in side.ListFields()}
        if (old.type, old.ref_attr_name) != (new.type, new.ref_attr_name):
            before, after = describe_attribute(old), describe_attribute(new)
            if before == after:
                before, after = (AttributeProto.AttributeType.Name(a.type) for a in (old, new))
            yield at.changed(f"{before}, now {after}")
            yield from self._other_fields(at, old, new, present - {"doc_string"})
            return
        own = SIMPLE_ATTRIBUTE_FIELDS.get(old.type, "")
        if own and not _is_same(getattr(old, own), getattr(new, own)):
            yield at.changed(contrast(getattr(old, own), getattr(new, own)))
        elif old.type == AttributeProto.TYPE_PROTO:
            own = "tp"
            yield from _type(at, old.tp, new.tp)
        for name in sorted(present & nested.keys()):
            old_part, new_part = getattr(old, name), getattr(new, name)
            if isinstance(old_part, Message):
                yield from nested[name](at, old_part, new_part)
                continue
            if len(old_part) != len(new_part):
                yield at.changed(f"{len(old_part)} {name}, now {len(new_part)}")
            for index, items in enumerate(zip(old_part, new_part, strict=False)):
                yield from nested[name](at.within(f"item {index}: "), *items)
        yield from self._other_fields(at, old, new, {own, *nested})

    def _sparse(
        self, at: ComparedPart, old: SparseTensorProto, new: SparseTensorProto
    ) -> Iterator[Difference]:
        yield from self._tensor(at, old.values, new.values)
        yield from self._tensor(at.within("indices: "), old.indices, new.indices)
        yield from self._other_fields(at, old, new, {"values", "indices"})

    def _tensor(self, at: ComparedPart, old: TensorProto, new: TensorProto) -> Iterator[Difference]:
        yield from map(at.changed, tensor_differences(self._old, old, self._new, new))
        self._advance(1)
        yield from self._other_fields(at, old, new, _TENSOR_FIELDS)

    def _value(
        self, at: ComparedPart, old: ValueInfoProto, new: ValueInfoProto
    ) -> Iterator[Difference]:
        yield from _type(at, old.type, new.type)
        yield from self._other_fields(at, old, new, {"type"})

    def _other_fields(
        self, at: ComparedPart, old: Message, new: Message, handled: set[str]
    ) -> Iterator[Difference]:
        """Compare the fields that need no words of their own, so that no difference goes unsaid."""
        fields = {field.number: field for side in (old, new) for field, _ in side.ListFields()}
        for _, field in sorted(fields.items()):
            if field.name in handled or field.name in self._ignored:
                continue
            before, after = getattr(old, field.name), getattr(new, field.name)
            if field.name == "metadata_props":
                owner = ComparedPart(at.prefix)
                yield from _named(owner, "metadata", before, after, _key, _entry, _entry_value)
            elif _is_same(before, after):
                continue
            elif field.message_type is not None:
                yield at.changed(f"{field.name} differs")
            else:
                noun = _FIELD_NOUNS.get(field.name, field.name.replace("_", " "))
                kind = noun if field.name == "doc_string" else None
                yield at.changed(f"{noun} {contrast(before, after)}", kind)
        yield from _unknown(at, old, new)


def _is_same(old: Any, new: Any) -> bool:
    """Floats go by how they print: NaN equals nothing, and -0.0 equals 0.0."""
    first = old[0] if isinstance(old, Sequence) and len(old) else old
    return repr(old) == repr(new) if isinstance(first, float) else bool(old == new)


def _name(item: ValueInfoProto | TensorProto | AttributeProto) -> str:
    return as_text(item.name)


def _type_of(value: ValueInfoProto) -> str:
    return describe_type(value.type)


def _type(at: ComparedPart, old: TypeProto, new: TypeProto) -> Iterator[Difference]:
    if old == new:
        return
    before, after = describe_type(old), describe_type(new)
    if before != after:
        yield at.changed(f"{before}, now {after}")
    if before == after or _denotations(old) != _denotations(new):
        yield at.changed("the details of its type differ")


def _denotations(declared: TypeProto) -> list[str]:
    of_axes = (dim.denotation for dim in declared.tensor_type.shape.dim)
    return [text for text in (declared.denotation, *of_axes) if text]


def _named(
    at: ComparedPart,
    noun: str,
    old: Iterable[Item],
    new: Iterable[Item],
    name_of: Callable[[Item], str],
    compare: Callable[[ComparedPart, Item, Item], Iterator[Difference]],
    describe: Callable[[Item], str] | None = None,
) -> Iterator[Difference]:
    """Compare two lists whose items go by name."""
    before, after = by_name(old, name_of), by_name(new, name_of)
    for key, item in before.items():
        if key in after:
            yield from compare(at.inner(noun, key[0]), item, after[key])
    for verb, here, there in (("removed", before, after), ("added", after, before)):
        for key, item in here.items():
            if key not in there:
                yield at.inner(noun, key[0]).has(verb, describe(item) if describe else "")
    if [key for key in before if key in after] != [key for key in after if key in before]:
        yield at.changed(f"the {noun} entries are in another order", "order")


def _imports(at: ComparedPart, old: Importer, new: Importer) -> Iterator[Difference]:
    before, after = opsets(old), opsets(new)
    for domain in sorted(before.keys() | after.keys()):
        was, now = (side.get(domain, "not imported") for side in (before, after))
        if was != now:
            yield at.changed(f"{f'{domain} ' if domain else ''}opset {was}, now {now}", "version")
    if before == after and _listed_imports(old) != _listed_imports(new):
        yield at.changed("the same opsets are listed in another way", "order")


def _listed_imports(owner: Importer) -> list[object]:
    return [(entry.domain, entry.version, _unknown_fields(entry)) for entry in owner.opset_import]


def _key(entry: StringStringEntryProto) -> str:
    return as_text(entry.key)


def _entry_value(entry: StringStringEntryProto) -> str:
    return quote(entry.value)


def _entry(
    at: ComparedPart, old: StringStringEntryProto, new: StringStringEntryProto
) -> Iterator[Difference]:
    if old.value != new.value:
        yield at.changed(contrast(old.value, new.value))
    yield from _unknown(at, old, new)


def _unknown(at: ComparedPart, old: Message, new: Message) -> Iterator[Difference]:
    if _unknown_fields(old) != _unknown_fields(new):
        yield at.changed("fields that this onnx does not know differ")


def _unknown_fields(message: Message) -> list[object]:
    return _field_contents(UnknownFieldSet(message))


def _field_contents(fields: Any) -> list[object]:
    return [
        (field.field_number, field.data)
        if isinstance(field.data, int | bytes)
        else (field.field_number, _field_contents(field.data))
        for field in fields
    ]
