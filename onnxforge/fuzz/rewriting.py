"""Says a finished graph in other ways that mean the same: with Constant nodes, and functions."""

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, helper

from onnxforge.fuzz.draft import Draft

FUNCTION_DOMAIN = "local"
# From here on, a Constant node takes every dtype that an operator does.
_FIRST_OPSET_OF_CONSTANTS = 9
_LONGEST_FUNCTION = 4


def use_constant_nodes(proto: ModelProto, draft: Draft) -> None:
    """Turn some initializers into Constant nodes."""
    if draft.opset < _FIRST_OPSET_OF_CONSTANTS:
        return
    graph, allowed = proto.graph, draft.operator("Constant").output(0).dtypes
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].data_type in allowed and draft.chance(0.5):
            tensor = graph.initializer.pop(index)
            node = helper.make_node("Constant", [], [tensor.name], draft.name("Constant_"))
            tensor.ClearField("name")
            node.attribute.append(helper.make_attribute("value", tensor))
            graph.node.insert(0, node)


def use_function(proto: ModelProto, draft: Draft) -> None:
    """Move a run of nodes into a local function, whose call gives some of their attributes."""
    graph = proto.graph
    start = draft.random.randrange(len(draft.steps))
    steps = draft.steps[start : start + draft.random.randint(1, _LONGEST_FUNCTION)]
    made = [name for step in steps for name in step.node.output]
    inputs = list(dict.fromkeys(n for step in steps for n in step.reads if n not in made))
    needed = {name for step in draft.steps[start + len(steps) :] for name in step.reads}
    needed.update(output.name for output in graph.output)
    outputs = [name for name in made if name in needed]
    function = FunctionProto(
        name=draft.name("Function"),
        domain=FUNCTION_DOMAIN,
        input=inputs,
        output=outputs,
        node=[step.node for step in steps],
        opset_import=proto.opset_import,
    )
    call = NodeProto(op_type=function.name, domain=FUNCTION_DOMAIN, input=inputs, output=outputs)
    call.name = draft.name("call_")
    for attribute in (attribute for node in function.node for attribute in node.attribute):
        if attribute.type != AttributeProto.GRAPH and draft.chance(0.4):
            passed = call.attribute.add()
            passed.CopyFrom(attribute)
            passed.name = draft.name(f"{attribute.name}_")
            function.attribute.append(passed.name)
            attribute.CopyFrom(
                AttributeProto(name=attribute.name, type=attribute.type, ref_attr_name=passed.name)
            )
    del graph.node[start : start + len(steps)]
    graph.node.insert(start, call)
    proto.functions.append(function)
    proto.opset_import.append(helper.make_opsetid(FUNCTION_DOMAIN, 1))
