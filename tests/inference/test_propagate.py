"""Facts for a whole model, through subgraphs and calls."""

from onnx import TensorProto, parser

from onnxforge.inference import UNKNOWN, ValueFacts
from onnxforge.inference.propagate import propagate
from onnxforge.model.outline import Outline

MODEL = """
<ir_version: 10, opset_import: ["" : 20, "local" : 1]>
g (float[N, 3] x, bool c, float[6, 4] w) => (float[?, ?] y) {
    doubled = local.Double <along = 1> (x)
    chosen = If(c) <
        then_branch = a () => (float[?, ?] u) { u = Abs(doubled) },
        else_branch = b () => (float[?, ?] v) { v = Neg(doubled) }>
    size = Shape(w)
    y = MatMul(chosen, w)
}
<domain: "local", opset_import: ["" : 20]>
Double <along> (a) => (b) { b = Concat <axis: int = @along> (a, a) }
"""
OUTLINE = Outline.of(parser.parse_model(MODEL))
CALL, BRANCH, _, MATMUL = OUTLINE.main.nodes


def floats(*shape):
    return ValueFacts.tensor(TensorProto.FLOAT, shape)


def test_facts_pass_through_calls_and_branches():
    facts = propagate(OUTLINE)
    assert facts.problems == []
    assert facts.inputs_of(MATMUL) == [floats("N", 6), floats(6, 4)]
    assert facts.value(OUTLINE.main, "y") == floats("N", 4)
    assert facts.value(OUTLINE.main, "size").contents == (6, 4)
    assert facts.value(BRANCH.bodies[0], "w") == floats(6, 4)


def test_a_function_holds_only_what_is_true_of_any_call():
    assert propagate(OUTLINE).value(OUTLINE.callee(CALL), "a") == UNKNOWN


def test_given_inputs_replace_the_declared_ones():
    [problem] = propagate(OUTLINE, inputs={"x": floats(2, 5)}).problems
    assert (problem.rule, problem.at, problem.calls) == ("shape-mismatch", MATMUL, ())


def test_a_problem_of_one_call_names_that_call():
    [problem] = propagate(OUTLINE, inputs={"x": floats(3)}).problems
    assert (problem.at.op_type, problem.calls) == ("Concat", (CALL,))


def test_no_reader_is_blamed_for_a_distrusted_name():
    distrusted = {OUTLINE.main: {"doubled"}}
    assert propagate(OUTLINE, inputs={"x": floats(2, 5)}, distrusted=distrusted).problems == []
