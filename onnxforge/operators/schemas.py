"""onnx's operator schemas, read once into plain Python, and why one cannot be found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

from onnx import AttributeProto, TensorProto, defs
from onnx.defs import OpSchema

from onnxforge.operators import onnxruntime_operators
from onnxforge.operators.table import MICROSOFT_DOMAIN, canonical_domain, opset_of
from onnxforge.wording import suggest

#: The newest opset of each domain that the installed onnx describes.
NEWEST_OPSETS: Mapping[str, int] = {
    domain: newest for domain, (_, newest) in defs.C.schema_version_map().items()
}

_LEAST_LIKENESS = 0.76
_SUCCESSORS = {
    "Upsample": "use Resize",
    "Scatter": "use ScatterElements",
    "GroupNormalization": "use opset 21, where its scale and bias are per channel",
    "TreeEnsembleClassifier": "use TreeEnsemble",
    "TreeEnsembleRegressor": "use TreeEnsemble",
}


@dataclass(frozen=True)
class Formal:
    """A formal input or output."""

    name: str
    #: Its type variable, shared by all that must have one type; None if it shares none.
    variable: str | None
    #: The types that it may have, in the schemas' notation: "seq(tensor(float))".
    types: frozenset[str]
    required: bool
    variadic: bool

    @cached_property
    def dtypes(self) -> tuple[int, ...]:
        """The element types that it may have as a tensor, by number."""
        return _tensor_dtypes(self.types)


@cache
def _tensor_dtypes(types: frozenset[str]) -> tuple[int, ...]:
    names = (text[len("tensor(") : -1] for text in types if text.startswith("tensor("))
    return tuple(sorted(TensorProto.DataType.Value(name.upper()) for name in names))


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    """One version of an operator. Reading these from onnx's bindings per node would be slow."""

    name: str
    domain: str
    since: int
    schema: OpSchema
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attribute_types: Mapping[str, int]
    required_attributes: tuple[str, ...]
    defaults: Mapping[str, AttributeProto]

    def input(self, index: int) -> Formal:
        """The parameter that a node's input binds to."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Formal:
        """The parameter that a node's output binds to."""
        return self.outputs[min(index, len(self.outputs) - 1)]


def find_schema(op_type: str, domain: str, opsets: Mapping[str, int]) -> OpSchema | None:
    """The schema that a node must follow under these imports, if onnx has one."""
    version = opset_of(domain, opsets)
    operator = None if version is None else find_operator(op_type, domain, version)
    return None if operator is None else operator.schema


@lru_cache(maxsize=4096)
def find_operator(op_type: str, domain: str, opset: int) -> Operator | None:
    """The version of an operator that is in force at an opset."""
    domain = canonical_domain(domain)
    # protobuf gives bytes for a name that is not UTF-8.
    if domain not in NEWEST_OPSETS or not isinstance(op_type, str) or opset < 1:
        return None
    try:
        schema = defs.get_schema(op_type, min(opset, NEWEST_OPSETS[domain]), domain)
    except defs.SchemaError:
        return None
    # All the opsets of one version share it, and so share what is cached by operator.
    if opset != schema.since_version:
        return find_operator(op_type, domain, schema.since_version)
    return _operator(schema)


@lru_cache(maxsize=1024)
def find_onnxruntime_operator(op_type: str, domain: str, opset: int) -> Operator | None:
    """One of onnxruntime's own operators, which `find_operator` does not know."""
    domain = canonical_domain(domain)
    if domain and domain not in onnxruntime_operators.DOMAINS:
        return None
    schema = onnxruntime_operators.schema_of(op_type, domain, opset)
    return None if schema is None else _operator(schema)


def _operator(schema: OpSchema) -> Operator:
    attributes: dict[str, Any] = schema.attributes  # The stubs do not say that types are enums.
    return Operator(
        name=schema.name,
        domain=schema.domain,
        since=schema.since_version,
        schema=schema,
        inputs=tuple(map(_parameter, schema.inputs)),
        outputs=tuple(map(_parameter, schema.outputs)),
        attribute_types={name: int(formal.type) for name, formal in attributes.items()},
        required_attributes=tuple(sorted(n for n, formal in attributes.items() if formal.required)),
        defaults={
            name: default
            for name, formal in attributes.items()
            if (default := formal.default_value).type
        },
    )


def is_described(domain: str, opset: int) -> bool:
    """Whether the installed onnx knows every operator of this opset."""
    return 1 <= opset <= NEWEST_OPSETS.get(canonical_domain(domain), 0)


@lru_cache(maxsize=256)
def unknown_operator(op_type: str, domain: str, opset: int) -> str:
    """Say that an opset lacks an operator, and where it can be had."""
    domain = canonical_domain(domain)
    where = f"opset {opset} of {domain or 'ai.onnx'}"
    if not op_type:
        return f"the node has no op_type: name an operator of {where}"
    message = f"{where} has no operator {op_type!r}"
    homes = {home: versions for (name, home), versions in _history().items() if name == op_type}
    hints = []
    if domain in homes:
        hints.append(f"it came with opset {homes[domain][0]}, so import that or a later one")
    elif homes:
        hints.append(f"it belongs to the domain '{min(homes) or 'ai.onnx'}'")
    if not domain and op_type in onnxruntime_operators.names_in(""):
        hints.append("onnxruntime has one of its own here, which other runtimes may lack")
    elif op_type in onnxruntime_operators.names_in(MICROSOFT_DOMAIN):
        hints.append("onnxruntime has one in the domain 'com.microsoft'")
    if hints:
        return f"{message}: {'; '.join(hints)}"
    # Among hundreds of short names, one is always somewhat like any word.
    names = [name for name, home in _history() if home == domain]
    nearest = suggest(str(op_type), names, _LEAST_LIKENESS)
    advice = f".{nearest}" if nearest else ": a custom operator needs a domain of its own"
    return message + advice


def deprecated_operator(operator: Operator) -> str:
    """Say that an operator was withdrawn, and what took its place."""
    advice = _SUCCESSORS.get(operator.name, "import another opset")
    return f"{operator.name} is deprecated as of opset {operator.since}: {advice}"


def versions_of(operator: Operator) -> list[Operator]:
    """All versions of an operator, oldest first."""
    versions = _history().get((operator.name, operator.domain), ())
    found = (find_operator(operator.name, operator.domain, version) for version in versions)
    return [version for version in found if version is not None] or [operator]


def first_opset(op_type: str, domain: str) -> int | None:
    """The opset that an operator came with, if onnx has it in this domain at all."""
    versions = _history().get((op_type, canonical_domain(domain)))
    return versions[0] if versions else None


@cache
def _history() -> dict[tuple[str, str], list[int]]:
    """The versions of each operator, by name and domain. Only messages need them."""
    history: dict[tuple[str, str], list[int]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        history.setdefault((schema.name, schema.domain), []).append(schema.since_version)
    return history


def _parameter(formal: OpSchema.FormalParameter) -> Formal:
    options = OpSchema.FormalParameterOption
    shares_type = formal.is_homogeneous and "(" not in formal.type_str
    return Formal(
        name=formal.name,
        variable=formal.type_str if shares_type else None,
        types=frozenset(formal.types),
        required=formal.option == options.Single,
        variadic=formal.option == options.Variadic,
    )
