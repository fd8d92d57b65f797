"""Faults in the structure: names, order, declarations and functions."""

from onnx import NodeProto, TensorProto, helper

from onnxforge.faults import sites
from onnxforge.faults.definition import CHECKER, RUNTIME, fault, first, require
from onnxforge.faults.sites import FunctionSite, NodeSite, PortSite, Site, WeightSite
from onnxforge.model.opsets import opsets

_LAST_IR_WITH_INITIALIZERS_AS_INPUTS = 3
_A_CHAIN = "a node that reads another node's output"
_A_TENSOR_OUTPUT = "a tensor output"


@fault("empty-graph-name", sites.graphs, "any model", CHECKER)
def clear_graph_name(site: Site) -> None:
    """Clears the name of a graph."""
    site.graph.name = ""


@fault("unnamed-value", sites.whole_model, "any model", CHECKER)
def add_unnamed_input(site: Site) -> None:
    """Adds an input with no name."""
    site.graph.input.append(helper.make_tensor_value_info("", TensorProto.FLOAT, [1]))


@fault("duplicate-input", sites.inputs, "an input")
def list_input_twice(site: PortSite) -> None:
    """Lists an input twice."""
    site.graph.input.append(site.port)


@fault("duplicate-initializer", sites.initializers, "an initializer", CHECKER)
def store_initializer_twice(site: WeightSite) -> None:
    """Stores an initializer twice."""
    site.graph.initializer.append(site.tensor)


@fault("initializer-not-input", sites.initializers, "an initializer that is no input", CHECKER)
def go_back_to_ir_3(site: WeightSite) -> None:
    """Sets the IR version to 3, and lists every initializer but one as an input."""
    require(all(value.name != site.tensor.name for value in site.graph.input))
    site.model.proto.ir_version = _LAST_IR_WITH_INITIALIZERS_AS_INPUTS
    main = site.model.proto.graph
    listed = {site.tensor.name, *(value.name for value in main.input)}
    for tensor in main.initializer:
        if tensor.name not in listed:
            main.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )


@fault("duplicate-node-name", sites.nodes, "two nodes in one graph", RUNTIME)
def share_node_name(site: NodeSite) -> None:
    """Gives a node's name to its neighbour too."""
    siblings = site.body.nodes
    require(len(siblings) > 1)
    neighbour = siblings[site.node.index - 1 if site.node.index else 1]
    # onnxruntime makes initializers of Constant nodes before it looks at names.
    require(not (site.node.is_standard("Constant") or neighbour.is_standard("Constant")))
    neighbour.proto.name = site.proto.name = site.proto.name or site.edits.fresh_name("twice")


@fault("duplicate-producer", sites.nodes, "a node with one output")
def produce_twice(site: NodeSite) -> None:
    """Puts a copy of a node before it, with the same output."""
    require(len(site.proto.output) == 1 and site.proto.input)
    copy = NodeProto()
    copy.CopyFrom(site.proto)
    copy.name = site.edits.fresh_name("copy")
    site.edits.insert(site.body, site.node.index, copy)


@fault("undefined-input", sites.nodes, "a node with an input")
def read_nothing(site: NodeSite) -> None:
    """Has a node read a name that nothing defines."""
    position = first(index for index, name in enumerate(site.proto.input) if name)
    site.edits.set_input(site.node, position, site.edits.fresh_name("undefined"))


@fault("undefined-output", sites.outputs, "an output")
def output_nothing(site: PortSite) -> None:
    """Renames an output of the model to a name that nothing produces."""
    site.port.name = site.edits.fresh_name("undefined")


@fault("shadowed-name", sites.nodes, "a node in a subgraph")
def shadow_outer_name(site: NodeSite) -> None:
    """Adds an Identity to a subgraph, whose output has the name of an outer value."""
    owner = first(filter(None, [site.body.owner]))
    require(site.node.outputs and site.node.outputs[0])
    used = {name for node in site.body.nodes for name in node.inputs}
    outer = first(name for name in owner.inputs if name and name not in used)
    name = site.edits.fresh_name("shadow")
    shadow = helper.make_node("Identity", site.node.outputs[:1], [outer], name)
    site.edits.insert(site.body, site.node.index + 1, shadow)


@fault("unsorted-nodes", sites.nodes, _A_CHAIN, CHECKER)
def move_before_producer(site: NodeSite) -> None:
    """Moves a node before the one that it reads."""
    producers = [node for name in site.node.inputs if (node := site.body.definitions.get(name))]
    require(producers)
    site.edits.move(site.node, max(node.index for node in producers))


@fault("cyclic-graph", sites.nodes, "a node with an input")
def feed_output_back(site: NodeSite) -> None:
    """Has a node read the output of the next node that reads it, or else its own."""
    position = first(index for index, name in enumerate(site.node.inputs) if name)
    made = first(name for name in site.node.outputs if name)
    readers = (n for n in site.body.readers(made) if n.body is site.body and any(n.outputs))
    site.edits.set_input(site.node, position, first(filter(None, next(readers, site.node).outputs)))


@fault("duplicate-function", sites.functions, "a local function")
def define_function_twice(site: FunctionSite) -> None:
    """Defines a local function twice."""
    site.model.proto.functions.append(site.function)


@fault("recursive-function", sites.functions, "a local function")
def call_self(site: FunctionSite) -> None:
    """Has a local function call itself."""
    function = site.function
    if function.domain not in opsets(function):
        version = opsets(site.model.proto).get(function.domain, 1)
        function.opset_import.add(domain=function.domain, version=version)
    call = NodeProto(op_type=function.name, domain=function.domain, input=function.input)
    call.name = site.edits.fresh_name("again")
    call.output.extend(site.edits.fresh_name(f"again_{i}") for i in range(len(function.output)))
    if function.overload:
        call.overload = function.overload
    site.edits.insert(site.body, len(site.body.nodes), call)


@fault("missing-type", sites.inputs, "an input")
def clear_type(site: PortSite) -> None:
    """Removes the type of an input."""
    site.port.ClearField("type")


@fault("missing-shape", sites.outputs, _A_TENSOR_OUTPUT, CHECKER)
def clear_shape(site: PortSite) -> None:
    """Removes the shape of an output."""
    require(site.port.type.HasField("tensor_type"))
    site.port.type.tensor_type.ClearField("shape")


@fault("declared-type-mismatch", sites.outputs, _A_TENSOR_OUTPUT)
def declare_other_type(site: PortSite) -> None:
    """Declares an output with another dtype than it has."""
    require(site.port.type.HasField("tensor_type"))
    declared = site.port.type.tensor_type
    is_int32 = declared.elem_type == TensorProto.INT32
    declared.elem_type = TensorProto.FLOAT if is_int32 else TensorProto.INT32


@fault("declared-shape-mismatch", sites.outputs, "a tensor output of known rank", CHECKER)
def declare_extra_axis(site: PortSite) -> None:
    """Declares an output with one axis too many."""
    require(site.port.type.HasField("tensor_type"))
    site.port.type.tensor_type.shape.dim.add(dim_value=2)
