import pytest

from onnxforge.validation import validate
from tests.validation.helpers import RICH, errors, model

PRODUCT = "def Product (a, b) => (c) { [inner] c = MatMul(a, b) }"


def test_a_function_is_checked_with_the_arguments_of_each_call():
    proto = model(f"""
        g (float[2,2] x, float[3,3] w) => (float[2,2] y, float[2,3] z, float[2,3] v) {{
            [good] y = local.Product(x, x)
            [bad] z = local.Product(x, w)
            [worse] v = local.Product(x, w)
        }} {PRODUCT}""")
    found = validate(proto).errors
    assert [(f.rule, f.node, f.graph) for f in found] == [
        ("shape-mismatch", "inner", "main/bad/local.Product"),
        ("shape-mismatch", "inner", "main/worse/local.Product"),
    ]
    assert [f.callers[0].find(proto).name for f in found] == ["bad", "worse"]


def test_each_call_within_a_function_is_checked_too():
    proto = model(f"""
        g (float[2,3] x, float[4,5] w) => (float[?,?] y) {{ [top] y = local.Both(x, w) }}
        def Both (a, b) => (c) {{
            [ab] p = local.Product(a, b)  [ba] q = local.Product(b, a)  c = Add(p, q)
        }} {PRODUCT}""")
    assert [finding.graph for finding in validate(proto).errors] == [
        "main/top/local.Both/ab/local.Product",
        "main/top/local.Both/ba/local.Product",
    ]


def test_the_result_of_a_call_is_checked_against_what_follows():
    text = """g (float[2,2] x, float[3] w) => (float[2,3] y) {
        t = local.Product(x, x)  [a] y = Add(t, w) }"""
    assert errors(text + PRODUCT) == ["shape-mismatch@a"]


@pytest.mark.parametrize("calls", ["y = Neg(x)", "t = local.F(x)  y = local.F(t)"])
def test_a_fault_of_the_function_itself_is_reported_once_even_if_it_is_not_called(calls):
    text = f"g (float[2] x) => (float[2] y) {{ {calls} }} def F (a) => (b) {{ [n] b = Concat(a) }}"
    assert errors(text) == ["missing-attribute@n"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("<slope: float = 0.5>", "<slope: int = 1>", ["wrong-attribute-type@rectify"]),
        ("<slope: float = 0.5>", "<slop: float = 0.5>", ["unknown-attribute@dense"]),
        ("<slope: float = 0.5>", "", []),
        ("<slope: float = 0.5>", "<slope: float = @outer>", ["bad-attribute-value@dense"]),
        ("<alpha: float = 0.1>", "<alpha: int = 1>", ["wrong-attribute-type@rectify"]),
        ("local.Leaky(x)", "local.Leaky(x, x)", ["wrong-input-count@leaky"]),
        ("z = local.Leaky", "z, more = local.Leaky", ["wrong-output-count@leaky"]),
        ("(x, w)", "(x)", ["wrong-input-count@project"]),
        ("MatMul(a, b)", "MatMul(a, w)", ["undefined-input@project"]),
        ("p = MatMul", "p = other.MatMul", ["missing-opset-import"]),
    ],
)
def test_a_call_binds_attributes_and_inputs(old, new, expected):
    assert old in RICH["functions"]
    assert errors(RICH["functions"].replace(old, new)) == expected


def test_a_call_may_omit_an_input_that_is_optional_inside():
    text = """g (float[2] x) => (float[2] y) { y = local.F(x) }
        def F (a, low) => (b) { b = Clip(a, low) }"""
    assert errors(text) == []


def test_overloads_are_told_apart_and_repeats_are_not():
    text = """g (float[2] x) => (float[2] y) { y = local.F(x) }
        def F (a) => (b) { b = Neg(a) }  def F (a, c) => (b) { b = Add(a, c) }"""
    proto = model(text)
    assert errors(proto) == ["duplicate-function"]
    proto.functions[1].overload = "binary"
    assert errors(proto) == []


@pytest.mark.parametrize("target", ["F", "G"])
def test_recursion_is_one_fault(target):
    text = f"""g (float[2] x) => (float[2] y) {{ y = local.F(x) }}
        def F (a) => (b) {{ [back] b = local.{target}(a) }}
        def G (a) => (b) {{ b = local.F(a) }}"""
    assert errors(text) == ["recursive-function@back"]


def tower(depth, step, bottom):
    functions = [
        f"def F{i} (a) => (b) {{ {step.replace('NEXT', f'local.F{i + 1}')} }}" for i in range(depth)
    ]
    main = "g (float[2] x) => (float[?] y) { y = local.F0(x) }"
    return model(" ".join([main, *functions, f"def F{depth} (a) => (b) {{ {bottom} }}"]))


def test_an_exponential_tree_of_calls_is_blamed_once_for_each_innermost_call():
    step = "t = NEXT(a)  u = NEXT(a)  b = Add(t, u)"
    bottom = "k = Constant <value = float[3] {1,2,3}> ()  [deep] b = Add(a, k)"
    assert errors(tower(60, step, bottom)) == ["shape-mismatch@deep"] * 2
    report = validate(tower(60, step, "b = Neg(a)"))
    assert report.valid
    assert [note.rule for note in report.notes] == ["check-skipped"]


def test_calls_within_the_limit_on_unfolding_have_a_limit_of_their_own(monkeypatch):
    grow = "k = Constant <value = float[1] {1}> ()  b = Concat <axis = 0> (a, k)"
    proto = tower(9, "t = NEXT(a)  b = NEXT(t)", grow)
    assert not validate(proto).notes
    monkeypatch.setattr("onnxforge.inference.propagate._SPARE_VISITS_IN_CALLS", 100)
    assert [note.rule for note in validate(proto).notes] == ["check-skipped"]


def test_calls_that_never_repeat_their_arguments_are_cut_short(monkeypatch):
    monkeypatch.setattr("onnxforge.inference.propagate._SPARE_VISITS", 500)
    grow = "k = Constant <value = float[1] {1}> ()  b = Concat <axis = 0> (a, k)"
    report = validate(tower(60, "t = NEXT(a)  b = NEXT(t)", grow))
    assert report.valid
    assert any("too many different calls" in note.message for note in report.notes)


def test_calls_past_the_depth_limit_are_still_checked_alone():
    report = validate(tower(1500, "b = NEXT(a)", "[deep] b = Concat(a)"))
    assert [(f.rule, f.node) for f in report.findings] == [
        ("missing-attribute", "deep"),
        ("check-skipped", None),
    ]
