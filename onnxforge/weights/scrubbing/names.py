"""The names that a model's author chose: of values, nodes, graphs, axes, functions and devices."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from onnx import FunctionProto, GraphProto

from onnxforge.model.edits import GraphEdits
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.model.renaming import resolve
from onnxforge.operators.table import MICROSOFT_DOMAIN
from onnxforge.weights.scrubbing.name_map import NameMap
from onnxforge.weights.scrubbing.notes import attributes_in, dimensions, types_in, value_infos
from onnxforge.wording import as_text

#: The attributes of Gradient, which name values.
VALUE_NAME_ATTRIBUTES = ("xs", "zs", "y")
_PUBLIC_DOMAINS = re.compile(
    rf"|ai\.onnx(\.ml|\.training|\.preview(\.training)?)?|{MICROSOFT_DOMAIN}"
)


def find_names(outline: Outline) -> Iterator[str]:
    """Yield the names of functions, values, nodes, graphs and axes."""
    for body in outline.all_bodies:
        yield body.proto.name
        yield from body.definitions
        yield from (node.proto.name for node in body.nodes)
        yield from (dim.dim_param for each in types_in(body) for dim in dimensions(each))


def scrub_names(outline: Outline, names: NameMap) -> None:
    """Give everything a placeholder for its name. After this, the outline is out of date."""
    _rename_values(outline, names)
    for body in outline.all_bodies:
        _rename_labels(body, names)
    for configuration in outline.proto.configuration:
        _replace(configuration, "name", "device", names)
        configuration.device[:] = [names.name("device", name) for name in configuration.device]
    _rename_functions(outline, names)


def _replace(message: Any, field: str, stem: str, names: NameMap) -> None:
    if old := getattr(message, field):
        setattr(message, field, names.name(stem, old))


def _rename_values(outline: Outline, names: NameMap) -> None:
    edits = GraphEdits(outline)
    stems = dict.fromkeys(outline.main.outputs, "output")
    stems |= dict.fromkeys(outline.main.inputs, "input")

    def rename(body: Body, old: str) -> str:
        value = resolve(body, old, len(body.nodes))
        stem = stems.get(old, "value") if value[0] is outline.main else "value"
        new = names.name(stem, old, value)
        if old:
            edits.rename(body, old, new)
        return new

    for body in outline.all_bodies:
        for old in _mentioned(body):
            rename(body, old)
        for node in body.nodes:
            if node.op_type == "Gradient" and node.domain.startswith("ai.onnx"):
                for attribute in (a for a in node.attributes if a.name in VALUE_NAME_ATTRIBUTES):
                    attribute.strings[:] = [
                        rename(body, as_text(s)).encode() for s in attribute.strings
                    ]
                    if attribute.s:
                        attribute.s = rename(body, as_text(attribute.s)).encode()
    bodies = {id(body.proto): body for body in outline.all_bodies}
    for training in outline.proto.training_info:
        algorithm = bodies.get(id(training.algorithm), outline.main)
        for binding in training.update_binding:
            rename(algorithm, binding.key)
            rename(algorithm, binding.value)
        for binding in training.initialization_binding:
            rename(algorithm, binding.key)
            rename(bodies.get(id(training.initialization), outline.main), binding.value)
    edits.apply()


def _mentioned(body: Body) -> Iterator[str]:
    """Every name of a value in a body. An invalid model mentions some that nothing defines."""
    yield from (*body.inputs, *body.outputs, *body.definitions)
    yield from (name for node in body.nodes for name in node.inputs if name in body.free)
    yield from (info.name for info in value_infos(body))
    if isinstance(body.proto, GraphProto):
        for annotation in body.proto.quantization_annotation:
            yield annotation.tensor_name
            yield from (entry.value for entry in annotation.quant_parameter_tensor_names)


def _rename_labels(body: Body, names: NameMap) -> None:
    """Rename what no edge of the graph depends on."""
    if isinstance(body.proto, GraphProto):
        _replace(body.proto, "name", "graph", names)
    for site in body.tensors:
        if site.kind != "initializer" or site.is_indices:
            _replace(site.tensor, "name", "tensor", names)
    for declared in types_in(body):
        for dim in dimensions(declared):
            _rename_axis(dim, names)
    for node in body.nodes:
        _replace(node.proto, "name", "node", names)
        for configuration in node.proto.device_configurations:
            _replace(configuration, "configuration_id", "device", names)
            for sharding in configuration.sharding_spec:
                if sharding.tensor_name not in (*node.proto.input, *node.proto.output):
                    _replace(sharding, "tensor_name", "tensor", names)
                for dim in (d for axis in sharding.sharded_dim for d in axis.simple_sharding):
                    _rename_axis(dim, names)


def _rename_axis(dim: Any, names: NameMap) -> None:
    """Exporters write "past + new" for an axis that is the sum of two, and so it stays one."""
    if dim.dim_param:
        terms = [term.strip() for term in as_text(dim.dim_param).split("+")]
        if len(terms) == 1 or not all(terms):
            _replace(dim, "dim_param", "dim", names)
        else:
            dim.dim_param = " + ".join(t if t.isdigit() else names.name("dim", t) for t in terms)


def _rename_functions(outline: Outline, names: NameMap) -> None:
    nodes = [node for body in outline.all_bodies for node in body.nodes]
    calls: set[Node] = {node for node in nodes if outline.callee(node)}
    needed_domains = {node.domain for node in nodes if node not in calls}

    def rename_domain(message: Any) -> None:
        domain = message.domain
        if domain not in needed_domains and not _PUBLIC_DOMAINS.fullmatch(as_text(domain)):
            _replace(message, "domain", "domain", names)

    for node in nodes:
        _replace(node.proto, "overload", "overload", names)
        if node in calls:
            rename_domain(node.proto)
            _replace(node.proto, "op_type", "function", names)
            for attribute in node.attributes:
                _replace(attribute, "name", "attribute", names)
    for body in outline.all_bodies:
        for attribute in attributes_in(body):
            _replace(attribute, "ref_attr_name", "attribute", names)
        if isinstance(function := body.proto, FunctionProto):
            for message in (function, *function.opset_import):
                rename_domain(message)
            _replace(function, "name", "function", names)
            _replace(function, "overload", "overload", names)
            function.attribute[:] = [names.name("attribute", name) for name in function.attribute]
            for default in function.attribute_proto:
                _replace(default, "name", "attribute", names)
    for entry in outline.proto.opset_import:
        rename_domain(entry)
