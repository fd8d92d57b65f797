"""Faults in the structure: names, order, declarations and functions."""

from onnx import NodeProto, TensorProto, helper

from onnxforge.faults import sites
from onnxforge.faults.definition import CHECKER, RUNTIME, fault, first, require
from onnxforge.faults.sites import NodeSite, PortSite, Site, TensorSite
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
def store_initializer_twice(site: TensorSite) -> None:
    """Stores an initializer twice."""
    site.graph.initializer.append(site.tensor)


@fault("initializer-not-input", sites.initializers, "an initializer that is no input", CHECKER)
def go_back_to_ir_3(site: TensorSite) -> None:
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
    siblings = site.scope.body.node
    require(len(siblings) > 1)
    neighbour = siblings[site.index - 1 if site.index else 1]
    # onnxruntime makes initializers of Constant nodes before it looks at names.
    require("Constant" not in (site.node.op_type, neighbour.op_type))
    neighbour.name = site.node.name = site.node.name or site.fresh_name("twice")


@fault("duplicate-producer", sites.nodes, "a node with one output")
def produce_twice(site: NodeSite) -> None:
    """Puts a copy of a node before it, with the same output."""
    require(len(site.node.output) == 1 and site.node.input)
    copy = NodeProto()
    copy.CopyFrom(site.node)
    copy.name = site.fresh_name("copy")
    site.scope.body.node.insert(site.index, copy)


@fault("undefined-input", sites.nodes, "a node with an input")
def read_nothing(site: NodeSite) -> None:
    """Has a node read a name that nothing defines."""
    position = first(index for index, name in enumerate(site.node.input) if name)
    site.node.input[position] = site.fresh_name("undefined")


@fault("undefined-output", sites.outputs, "an output")
def output_nothing(site: PortSite) -> None:
    """Renames an output of the model to a name that nothing produces."""
    site.port.name = site.fresh_name("undefined")


@fault("shadowed-name", sites.nodes, "a node in a subgraph")
def shadow_outer_name(site: NodeSite) -> None:
    """Adds an Identity to a subgraph, whose output has the name of an outer value."""
    owner = site.scope.node
    require(owner is not None and site.node.output and site.node.output[0])
    used = {name for node in site.scope.body.node for name in node.input}
    outer = first(name for name in (owner.input if owner else ()) if name and name not in used)
    shadow = helper.make_node("Identity", site.node.output[:1], [outer], site.fresh_name("shadow"))
    site.scope.body.node.insert(site.index + 1, shadow)


def _last_producer(site: NodeSite) -> int:
    """Return the position of the last node that the site's node reads."""
    siblings, wanted = site.scope.body.node, set(site.node.input) - {""}
    require(wanted)
    return first(i for i in reversed(range(site.index)) if wanted.intersection(siblings[i].output))


@fault("unsorted-nodes", sites.nodes, _A_CHAIN, CHECKER)
def move_before_producer(site: NodeSite) -> None:
    """Moves a node before the one that it reads."""
    position = _last_producer(site)
    site.scope.body.node.insert(position, site.node)
    del site.scope.body.node[site.index + 1]


@fault("cyclic-graph", sites.nodes, "a node with an input")
def feed_output_back(site: NodeSite) -> None:
    """Has a node read the output of the next node that reads it, or else its own."""
    position = first(index for index, name in enumerate(site.node.input) if name)
    made = first(name for name in site.node.output if name)
    readers = (node for node in site.scope.body.node if made in node.input and any(node.output))
    site.node.input[position] = first(filter(None, next(readers, site.node).output))


@fault("duplicate-function", sites.functions, "a local function")
def define_function_twice(site: Site) -> None:
    """Defines a local function twice."""
    site.model.proto.functions.append(first(filter(None, [site.scope.function])))


@fault("recursive-function", sites.functions, "a local function")
def call_self(site: Site) -> None:
    """Has a local function call itself."""
    function = first(filter(None, [site.scope.function]))
    if function.domain not in opsets(function):
        version = opsets(site.model.proto).get(function.domain, 1)
        function.opset_import.add(domain=function.domain, version=version)
    call = function.node.add(op_type=function.name, domain=function.domain, input=function.input)
    call.name = site.fresh_name("again")
    call.output.extend(site.fresh_name(f"again_{i}") for i in range(len(function.output)))
    if function.overload:
        call.overload = function.overload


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
