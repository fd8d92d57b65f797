import numpy as np
import onnxruntime
import pytest

from onnxforge.validation import validate
from tests.validation.helpers import errors, model, onnx_accepts


def choose(output, condition, then_size, else_size, name="choose"):
    def branch(size):
        values = ",".join("1" * size)
        return (
            f"b () => (float[{size}] k) {{ k = Constant <value = float[{size}] {{{values}}}> () }}"
        )

    branches = f"then_branch = {branch(then_size)}, else_branch = {branch(else_size)}"
    return f"[{name}] {output} = If({condition}) <{branches}>"


def graph(nodes, functions=""):
    return f"g (float[2] x, bool c, bool d) => (float[?] y) {{ {nodes} }} {functions}"


def runs(text, **conditions):
    session = onnxruntime.InferenceSession(model(text).SerializeToString())
    feed = {"c": True, "d": True} | conditions
    try:
        session.run(None, {"x": np.ones(2, "f"), **{k: np.array(v) for k, v in feed.items()}})
    except Exception:
        return False
    return True


def test_a_branch_that_does_not_fit_is_named():
    text = graph(choose("t", "c", 2, 3) + "[use] y = Add(t, x)")
    assert (runs(text, c=True), runs(text, c=False)) == (True, False)
    (finding,) = validate(model(text)).errors
    assert (finding.rule, finding.node) == ("branch-mismatch", "use")
    assert "If 'choose' takes its else_branch" in finding.message


def test_a_branch_must_fit_the_declared_output():
    text = graph(choose("y", "c", 3, 2)).replace("float[?] y", "float[2] y")
    (finding,) = validate(model(text)).errors
    assert finding.rule == "branch-mismatch"
    assert "then_branch" in finding.message


def test_a_computed_condition_is_left_alone():
    condition = "s = ReduceSum <keepdims = 0> (x)  p = Greater(s, s)"
    assert errors(graph(condition + choose("t", "p", 3, 2) + "y = Add(t, x)")) == []


def test_ifs_on_one_input_choose_together():
    both = choose("t", "c", 2, 3) + choose("u", "{}", 2, 3, "other") + "[use] y = Add(t, u)"
    text = graph(both.replace("{}", "c"))
    assert runs(text, c=True) and runs(text, c=False)
    assert errors(text) == []


def test_a_fault_in_both_branches_is_no_branch_fault():
    assert errors(graph(choose("t", "c", 3, 3) + "[use] y = Add(t, x)")) == ["shape-mismatch@use"]


@pytest.mark.parametrize(
    ("nodes", "functions"),
    [
        ("p = Identity(c)" + choose("t", "p", 2, 3), ""),
        ("t = local.F(c)", f"def F (p) => (r) {{ {choose('r', 'p', 2, 3)} }}"),
        (
            f"""[outer] t = If(d) <
                then_branch = a () => (float[?] r) {{ {choose("r", "c", 2, 3)} }},
                else_branch = e () => (float[2] s) {{ s = Neg(x) }}>""",
            "",
        ),
    ],
    ids=["identity", "function", "nested"],
)
def test_the_input_is_followed_to_its_if(nodes, functions):
    text = graph(nodes + "[use] y = Add(t, x)", functions)
    assert not runs(text, c=False)
    assert errors(text) == ["branch-mismatch@use"]


SQUEEZE_IF_ONE = """
    g (float[2,3] x) => (float[2,3] y) <int64[1] axis = {1}, int64[1] one = {1}, bool no = {0}> {
        size = Shape <start = 1> (x)
        is_one = Equal(size, one)
        y = If(CONDITION) <then_branch = t () => (p) { [squeeze] p = Squeeze(x, axis) },
                           else_branch = e () => (q) { q = Identity(x) }>
    }"""


def test_a_branch_that_a_computed_condition_guards_need_not_suit_the_shapes():
    assert errors(SQUEEZE_IF_ONE.replace("CONDITION", "is_one")) == []


def test_a_constant_condition_hides_no_fault():
    assert errors(SQUEEZE_IF_ONE.replace("CONDITION", "no")) == ["shape-mismatch@squeeze"]


@pytest.mark.parametrize(("opset", "expected"), [(9, ["shape-mismatch@choose"]), (11, [])])
def test_branches_may_differ_in_shape_from_opset_11(opset, expected):
    text = """g (float[2] a, float[3] b, bool c) => (float[?] y) {
        [choose] y = If(c) <then_branch = t () => (float[2] p) { p = Neg(a) },
            else_branch = e () => (float[3] q) { q = Neg(b) }> }"""
    proto = model(text, opsets=f'"": {opset}')
    assert errors(proto) == expected
    assert onnx_accepts(proto) == (not expected)
