"""Turns a graphsurgeon graph, ours or a plain one, into a model: the same bytes every time.

graphsurgeon's own exporter is not used. It handles only some dtypes, loads every weight, copies
outer constants into bodies, and orders imports by their hash.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import onnx

from onnxforge.graph import gs_types
from onnxforge.graph.add_node import GraphCore
from onnxforge.graph.arguments import default_version, signature
from onnxforge.graph.attributes import normalize, write_attribute
from onnxforge.graph.errors import GraphError
from onnxforge.graph.inferring import Inferrer
from onnxforge.graph.protos import node_fields, sparse_tensor_of, write_attributes, write_tensor
from onnxforge.graph.values import BuilderVariable, facts_of
from onnxforge.inference import conflict
from onnxforge.model import Model
from onnxforge.model.opsets import lowest_ir_version
from onnxforge.system.garbage_collection import paused_gc

_FIRST_IR_WITH_FREE_INITIALIZERS = 4

_Path = tuple[Any, ...]
"""The protos from a main graph or a function down to one of its bodies."""


def export_graph(graph: gs_types.SurgeonGraph) -> Model:
    """Export a graph as it stands, valid or not. Lazy weights stay lazy."""
    if not isinstance(graph, gs_types.SurgeonGraph):
        raise GraphError(f"Expected a graph, not {type(graph).__name__}.")
    with paused_gc():
        return _Exporter(graph).export()


@dataclass
class _Placement:
    """A constant, and the innermost graph from which all that use it can see it."""

    constant: gs_types.Constant
    path: _Path
    is_used: bool
    is_named: bool = False


class _Exporter:
    def __init__(self, graph: gs_types.SurgeonGraph) -> None:
        self._graph = graph
        self._model = Model(onnx.ModelProto())
        self._versions = dict(graph.opsets) if isinstance(graph, GraphCore) else {}
        for entry in graph.import_domains or ():
            self._versions[entry.domain] = entry.version
        self._domains: set[str] = set()
        self._placements: dict[object, _Placement] = {}
        self._stored_elsewhere: set[object] = set()

    def export(self) -> Model:
        graph, proto = self._graph, self._model.proto
        domains = {"", *self._versions}
        for function in graph.functions:
            self._write_function(proto.functions.add(), function)
            domains |= {function.domain or "", *self._domains}
        self._domains = domains
        self._write_graph(proto.graph, graph, ())
        self._write_constants()
        self._complete_outputs()
        self._write_imports(proto, graph)
        _write_model_fields(proto, graph)
        proto.ir_version = graph.ir_version or lowest_ir_version(proto)
        if proto.ir_version < _FIRST_IR_WITH_FREE_INITIALIZERS:
            _list_initializers_as_inputs(proto.graph)
        return self._model

    def _complete_outputs(self) -> None:
        """Infer the dtype or shape that a plain graphsurgeon output leaves unsaid."""
        graph = self._graph
        lacking = [
            index
            for index, value in enumerate(graph.outputs)
            if not isinstance(value, BuilderVariable)
            and (value.dtype is None or value.shape is None)
        ]
        inferred = Inferrer(self._version_of, graph.functions).outputs(graph) if lacking else []
        for index in lacking:
            declared = facts_of(graph.outputs[index])
            if inferred[index].kind != "unknown" and not conflict(declared, inferred[index]):
                self._model.proto.graph.output[index].type.CopyFrom(inferred[index].to_type())

    def _version_of(self, domain: str) -> int:
        return self._versions.get(domain) or default_version(domain, self._graph.opset)

    def _write_imports(
        self, proto: onnx.ModelProto | onnx.FunctionProto, graph: gs_types.SurgeonGraph
    ) -> None:
        given = graph.import_domains
        imports = [(entry.domain, entry.version) for entry in given or ()]
        # A recipe that sets the imports of our Graph means exactly those. On a plain graph they
        # come from the importer, and graphsurgeon adds what is missing.
        if given is None or (given and not isinstance(graph, GraphCore)):
            listed = {domain for domain, _ in imports}
            listed |= {""} if "ai.onnx" in listed else set()
            imports += [(domain, self._version_of(domain)) for domain in self._domains - listed]
        for domain, version in sorted(imports):
            proto.opset_import.add(domain=domain, version=version)

    def _write_graph(
        self, proto: onnx.GraphProto, graph: gs_types.SurgeonGraph, outer: _Path
    ) -> None:
        path = (*outer, proto)
        proto.name = graph.name
        if graph.doc_string:
            proto.doc_string = graph.doc_string
        for value in graph.inputs:
            _write_value_info(proto.input.add(), value)
        self._write_defaults(proto, graph)
        for declared in graph.declarations if isinstance(graph, GraphCore) else ():
            if isinstance(declared.value, gs_types.Constant):  # it may have been made a variable
                placement = _Placement(declared.value, path, False, declared.is_named)
                self._placements.setdefault(_identity(declared.value), placement)
        self._write_nodes(proto, graph, path)
        for value in graph.outputs:
            _write_value_info(proto.output.add(), value)

    def _write_defaults(self, proto: onnx.GraphProto, graph: gs_types.SurgeonGraph) -> None:
        written = set()
        for value in graph.inputs:
            default = value.default if isinstance(value, BuilderVariable) else None
            if default is not None and id(value) not in written:
                written.add(id(value))
                write_tensor(proto.initializer.add(), value.name, default, self._model)

    def _write_nodes(
        self, proto: onnx.GraphProto | onnx.FunctionProto, graph: gs_types.SurgeonGraph, path: _Path
    ) -> None:
        fill = functools.partial(self._fill, path)
        outputs = set(map(id, graph.outputs))
        for node in graph.nodes:
            domain = node.domain or ""
            self._domains.add(domain)
            node_proto = proto.node.add(**node_fields(node))
            for tensor in node.inputs:
                if isinstance(tensor, gs_types.Constant):
                    self._use(tensor, path)
            if node.attrs:
                formals = signature(node.op, domain, self._version_of(domain))
                write_attributes(node_proto, node.attrs, formals, fill)
            for tensor in node.outputs:
                if (
                    isinstance(tensor, BuilderVariable)
                    and tensor.is_declared
                    and id(tensor) not in outputs
                ):
                    _write_value_info(proto.value_info.add(), tensor)
        for tensor in (*graph.inputs, *graph.outputs):
            if isinstance(tensor, gs_types.Constant):
                self._use(tensor, path)

    def _fill(self, path: _Path, message: Any, value: Any) -> None:
        if isinstance(value, gs_types.SurgeonGraph):
            self._write_graph(message, value, path)
        else:
            self._stored_elsewhere.add(_identity(value))
            write_tensor(message, value.name, value, self._model)

    def _write_function(self, proto: onnx.FunctionProto, function: gs_types.Function) -> None:
        self._domains = {""}
        proto.name = function.name
        proto.domain = function.domain or ""
        if function.doc_string:
            proto.doc_string = function.doc_string
        proto.input.extend(value.name for value in function.inputs)
        proto.output.extend(value.name for value in function.outputs)
        for key in sorted(function.attrs):
            if function.attrs[key] is None:
                proto.attribute.append(key)
            else:
                default = normalize(key, function.attrs[key], None)
                fill = functools.partial(self._fill, (proto,))
                write_attribute(proto.attribute_proto.add(), key, default, None, fill)
        self._write_nodes(proto, function, (proto,))
        self._write_constants()
        self._write_imports(proto, function)

    def _use(self, constant: gs_types.Constant, path: _Path) -> None:
        if constant.inputs:  # a node makes it: graphsurgeon's folding leaves such
            return
        placement = self._placements.setdefault(
            _identity(constant), _Placement(constant, path, True)
        )
        placement.is_used = True
        common = 0
        for ours, theirs in zip(placement.path, path, strict=False):
            if ours is not theirs:
                break
            common += 1
        placement.path = path[:common]

    def _write_constants(self) -> None:
        """Write the constants of the main graph or of one function, each once."""
        constant_nodes = 0
        # A recipe may have swapped a named constant for a graphsurgeon one of the same name.
        swapped = {
            item.constant.name
            for item in self._placements.values()
            if not item.is_named and item.is_used
        }
        for key, placement in self._placements.items():
            is_kept = placement.is_named and key not in self._stored_elsewhere
            if not (placement.is_used or (is_kept and placement.constant.name not in swapped)):
                continue
            home = placement.path[-1]
            if isinstance(home, onnx.FunctionProto):  # a function has no initializers
                home.node.insert(constant_nodes, self._constant_node(placement.constant))
                constant_nodes += 1
            else:
                self._write_initializer(home, placement.constant)
        self._stored_elsewhere.update(self._placements)
        self._placements = {}

    def _write_initializer(self, graph: onnx.GraphProto, constant: gs_types.Constant) -> None:
        if (sparse := sparse_tensor_of(constant)) is not None:
            graph.sparse_initializer.append(sparse)
            graph.sparse_initializer[-1].values.name = constant.name
        else:
            write_tensor(graph.initializer.add(), constant.name, constant, self._model)

    def _constant_node(self, constant: gs_types.Constant) -> onnx.NodeProto:
        node = onnx.NodeProto(op_type="Constant", output=[constant.name])
        if (sparse := sparse_tensor_of(constant)) is not None:
            node.attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
        else:
            value = node.attribute.add(name="value", type=onnx.AttributeProto.TENSOR)
            write_tensor(value.t, "", constant, self._model)
        return node


def _identity(constant: gs_types.Constant) -> object:
    """Tell constants apart, but not from the copies that `Graph.copy` makes for each body."""
    return constant.name, id(constant._values)


def _write_value_info(proto: onnx.ValueInfoProto, value: gs_types.Tensor) -> None:
    proto.name = value.name
    facts = facts_of(value)
    if facts.kind != "unknown":
        proto.type.CopyFrom(facts.to_type())


def _write_model_fields(proto: onnx.ModelProto, graph: gs_types.SurgeonGraph) -> None:
    fields = {"producer_name": graph.producer_name, "producer_version": graph.producer_version}
    if isinstance(graph, GraphCore):
        fields.update(doc_string=graph.model_doc_string, domain=graph.model_domain)
        if graph.model_version is not None:
            proto.model_version = graph.model_version
        for key, value in sorted(graph.metadata.items()):
            if not (isinstance(key, str) and isinstance(value, str)):
                raise GraphError(f"Metadata maps a str to a str, not {key!r} to {value!r}.")
            proto.metadata_props.add(key=key, value=value)
    for field, text in fields.items():
        if text:
            setattr(proto, field, text)


def _list_initializers_as_inputs(graph: onnx.GraphProto) -> None:
    inputs = {value.name for value in graph.input}
    graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in inputs
    )
