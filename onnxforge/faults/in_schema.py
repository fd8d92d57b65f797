"""Faults against an operator's definition: its name, its arity and its attributes."""

from collections.abc import Iterator

from onnx import AttributeProto, NodeProto, helper
from onnx.defs import OpSchema

from onnxforge.faults import sites
from onnxforge.faults.definition import fault, first, require
from onnxforge.faults.sites import NodeSite
from onnxforge.operators.schemas import find_schema

_MOST_FIXED_OPERANDS = 32
"""A schema that allows more than this is variadic, and no count is too high for it."""

_STANDARD_NODE = "a node of a standard operator"
_WILD_NUMBER = 99


def _schema(site: NodeSite) -> OpSchema:
    # Runtimes make initializers of Constant nodes, and never check them against the schema.
    require(not site.node.is_standard("Constant"))
    return first(filter(None, [find_schema(site.node.op_type, site.node.domain, site.opsets)]))


@fault("unknown-operator", sites.nodes, _STANDARD_NODE)
def rename_operator(site: NodeSite) -> None:
    """Changes a node's operator to `NoSuchOperator`."""
    _schema(site)
    site.proto.op_type = "NoSuchOperator"


@fault("wrong-input-count", sites.nodes, "a node with a fixed number of inputs")
def add_input(site: NodeSite) -> None:
    """Gives a node one input more than its operator takes."""
    most = _schema(site).max_input
    require(most < _MOST_FIXED_OPERANDS and site.proto.input)
    site.proto.input.extend([""] * (most - len(site.proto.input)) + [site.proto.input[0]])


@fault("wrong-output-count", sites.nodes, "a node with a fixed number of outputs")
def add_output(site: NodeSite) -> None:
    """Gives a node one output more than its operator makes."""
    most = _schema(site).max_output
    require(most < _MOST_FIXED_OPERANDS)
    site.proto.output.extend(
        [""] * (most - len(site.proto.output)) + [site.edits.fresh_name("extra")]
    )


@fault("missing-attribute", sites.nodes, "a node with a required attribute")
def drop_attribute(site: NodeSite) -> None:
    """Removes an attribute that has no default."""
    required = {name for name, attribute in _schema(site).attributes.items() if attribute.required}
    names = [attribute.name for attribute in site.proto.attribute]
    del site.proto.attribute[first(i for i, name in enumerate(names) if name in required)]


@fault("unknown-attribute", sites.nodes, _STANDARD_NODE)
def add_attribute(site: NodeSite) -> None:
    """Adds the attribute `no_such_attribute`."""
    _schema(site)
    site.proto.attribute.append(helper.make_attribute("no_such_attribute", 1))


@fault("duplicate-attribute", sites.nodes, "a node with an attribute")
def repeat_attribute(site: NodeSite) -> None:
    """Sets an attribute twice."""
    _schema(site)
    site.proto.attribute.append(first(a for a in site.proto.attribute if not a.HasField("g")))


@fault("wrong-attribute-type", sites.nodes, "a node with a numeric attribute")
def retype_attribute(site: NodeSite) -> None:
    """Stores an integer attribute as a float, or a float as an integer."""
    _schema(site)
    attribute = first(
        attribute
        for attribute in site.proto.attribute
        if attribute.HasField("i") or attribute.HasField("f") or attribute.ints
    )
    other_type = {
        AttributeProto.INT: float(attribute.i),
        AttributeProto.INTS: [float(item) for item in attribute.ints],
    }
    attribute.CopyFrom(helper.make_attribute(attribute.name, other_type.get(attribute.type, 1)))


@fault("bad-attribute-value", sites.nodes, "a node with a mode, an axis or the like")
def spoil_attribute(site: NodeSite) -> None:
    """Sets an attribute to a value that its operator does not allow."""
    spoilt = _with_wild_attribute(site)
    site.proto.CopyFrom(
        first(node for node in spoilt if site.would_break("bad-attribute-value", node, site.inputs))
    )


def _with_wild_attribute(site: NodeSite) -> Iterator[NodeProto]:
    """Yield copies of the node, each with one mode, axis or list of axes out of any range."""
    for name, declared in sorted(_schema(site).attributes.items()):
        value: str | int | list[int]
        if declared.type == OpSchema.AttrType.STRING:
            value = "no_such_value"
        elif name == "axis":
            value = _WILD_NUMBER
        elif name in ("axes", "perm"):
            present = [list(item.ints) for item in site.proto.attribute if item.name == name]
            value = [*(present[0][1:] if present else []), _WILD_NUMBER]
        else:
            continue
        node = NodeProto()
        node.CopyFrom(site.proto)
        others = [attribute for attribute in site.proto.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend([*others, helper.make_attribute(name, value)])
        yield node
