"""What an outline works out: names, order, cycles and calls."""

from onnx import helper, parser

from onnxforge.model.calls import Binding, CallGraph
from onnxforge.model.outline import Outline

HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'
LOCAL = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'


def outline_of(nodes, *functions):
    graph = f"g (float[2] x, bool c) => (float[2] y) {{ {nodes} }}"
    return Outline.of(parser.parse_model(f" {LOCAL} ".join([f"{HEADER} {graph}", *functions])))


def operators(nodes):
    return [node.op_type for node in nodes]


def test_names_are_resolved_through_subgraphs():
    main = outline_of("""
        t = Neg(x)
        y = If(c) <
            then_branch = a () => (float[2] u) { u = Abs(t) },
            else_branch = b () => (float[2] v) { t = Relu(x)  v = Exp(t) }>
    """).main
    then_branch, else_branch = main.nodes[1].bodies
    assert operators(main.readers("t")) == ["Abs"]
    assert operators(main.readers("x")) == ["Neg", "Relu"]
    assert then_branch.producer("t").op_type == "Neg"
    assert else_branch.producer("t").op_type == "Relu"
    assert else_branch.visible_outside("t") is main


def test_unsorted_nodes_get_an_order_and_are_no_cycle():
    main = outline_of("y = Abs(t)  unused = Exp(x)  t = Neg(x)").main
    assert operators(main.order) == ["Neg", "Abs", "Exp"]
    assert main.cycles == []
    assert main.needed == {"x", "t", "y"}


def test_cycles_and_redefined_names():
    main = outline_of("a = Add(x, b)  b = Neg(a)  y = Abs(y)  c = Not(c)").main
    assert [operators(cycle) for cycle in main.cycles] == [["Add", "Neg"], ["Abs"]]
    assert main.redefined == {"c"}


def test_the_call_graph_counts_inlined_nodes_and_finds_recursion():
    outline = outline_of(
        "t = local.Twice(x)  y = local.Twice(t)",
        "Twice (a) => (b) { t = local.Once(a)  b = local.Once(t) }",
        "Once (a) => (b) { b = Neg(a) }",
        "Endless (a) => (b) { b = local.Endless(a) }",
    )
    assert outline.call_graph.inlined(outline.main) == (2 * (2 + 2 * 1), 2)
    assert [body.path for body in outline.call_graph.recursive] == ["local.Endless"]


def test_training_graphs_see_the_main_graph_and_count_only_when_asked():
    proto = outline_of("y = Neg(x)", "Once (a) => (b) { b = Neg(a) }").proto
    step = helper.make_node("Once", ["y"], ["z"], domain="local")
    proto.training_info.add().algorithm.node.append(step)
    outline = Outline.of(proto)
    assert outline.all_bodies[-1].producer("y").op_type == "Neg"
    assert outline.call_graph.inlined(outline.main) == (0, 0)
    assert CallGraph(outline, outline.all_bodies).inlined(outline.main) == (1, 1)


def test_attributes_and_omitted_inputs_are_bound_through_nested_calls():
    outline = outline_of(
        "y = local.Outer <slope = 0.5> (x)",
        "Outer <slope, unset> (a, extra) => (b) "
        "{ b = local.Inner <p: float = @slope, q: float = @unset> (a, extra) }",
        "Inner <p, q: float = 2.0> (a, bias) => (b) "
        "{ b = Gemm <alpha: float = @p, beta: float = @q> (a, a, bias) }",
    )
    outer, inner = outline.functions.values()
    binding = Binding.of(outer.nodes[0], inner, Binding.of(outline.main.nodes[0], outer))
    gemm = binding.resolve(inner.nodes[0])
    assert {attribute.name: attribute.f for attribute in gemm.attribute} == {
        "alpha": 0.5,
        "beta": 2.0,
    }
    assert list(gemm.input) == ["a", "a", ""]
