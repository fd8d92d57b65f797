import pytest

from onnxforge.validation import validate
from tests.validation.helpers import RICH, errors, model, onnx_accepts, warnings


@pytest.mark.parametrize("name", RICH)
def test_a_sound_model_has_no_finding(name):
    proto = model(RICH[name])
    assert onnx_accepts(proto)
    assert validate(proto).findings == ()


def test_the_empty_graph_is_valid():
    assert validate(model("g () => () {}")).findings == ()


# Nodes that read float[2] x and should give float[2] y, with their only errors.
FAULTS = [
    ("[b] y = Neg(t)  [a] t = Relu(x)", ["unsorted-nodes@b"]),
    ("[a] t = Add(x, u)  [b] u = Neg(t)  y = Relu(u)", ["cyclic-graph@a"]),
    ("[a] t = Add(x, t)  y = Relu(t)", ["cyclic-graph@a"]),
    ("[a] t = Add(x, ghost)  y = Add(t, ghost)", ["undefined-input@a"]),
    ("[a] t = Relu(x)", ["undefined-output@y"]),
    ("[a] t = Relu(x)  [b] t = Neg(x)  y = Abs(t)", ["duplicate-producer@b"]),
    ("[a] t, t = Split <num_outputs = 2> (x)  y = Neg(x)", ["duplicate-producer@a"]),
    ("[a] t = Relu(x)  [a] u = Neg(t)  [a] y = Abs(u)", ["duplicate-node-name@a"]),
    ("[a] y = Elu <alpha = 1.0, alpha = 2.0> (x)", ["duplicate-attribute@a"]),
    ("[a] y = Rellu(x)", ["unknown-operator@a"]),
    ("[a] y = Scatter(x, x, x)", ["deprecated-operator@a"]),
    ("[a] y = Add(x)", ["wrong-input-count@a"]),
    ("[a] y, z = Relu(x)", ["wrong-output-count@a"]),
    ("[a] y = Concat(x)", ["missing-attribute@a"]),
    ("[a] y = Relu <alpha = 1.0> (x)", ["unknown-attribute@a"]),
    ("[a] y = Elu <alpha = 1> (x)", ["wrong-attribute-type@a"]),
    ('[a] y = Gelu <approximate = "roughly"> (x)', ["bad-attribute-value@a"]),
    ("k = Constant <value = int64 {1}> ()  [a] y = Add(x, k)", ["type-mismatch@a"]),
    ("k = Constant <value = float[3] {1,2,3}> ()  [a] y = Add(x, k)", ["shape-mismatch@a"]),
    ("k = Constant <value = int64[2] {0,2}> ()  [a] y = Gather(x, k)", ["index-out-of-range@a"]),
    ("[a] k = Constant <value = float[3] {1,2}> ()  y = Add(x, k)", ["payload-too-short@a"]),
    (
        "[c] y = Neg(v)  [a] t = Add(x, u)  [b] u = Neg(t)  [d] v = Abs(u)",
        ["cyclic-graph@a", "unsorted-nodes@c"],
    ),
]

SCOPES = {
    "main": "g (float[2] x) => (float[2] y) { NODES }",
    "main/outer/then_branch/repeat/body": """
        g (float[2] x, bool c) => (float[?,2] out) <int64 n = {2}> {
            [outer] out = If(c) <
                then_branch = t () => (float[?,2] all) {
                    [repeat] all = Loop(n, c) <body = b (int64 i, bool go) => (on, float[2] y) {
                        on = Identity(go)
                        NODES
                    }>
                },
                else_branch = e () => (float[1,2] row) <float[1,2] row = {1,2}> {}>
        }""",
    "local.Inner": """
        g (float[2] v) => (float[2] out) { [call] out = local.Outer(v) }
        def Outer (a) => (b) { b = local.Inner(a) }
        def Inner (x) => (y) { NODES }""",
}


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(("nodes", "expected"), FAULTS, ids=[f[1][0] for f in FAULTS])
def test_a_fault_is_found_once_and_located_in_any_scope(nodes, expected, scope):
    proto = model(SCOPES[scope].replace("NODES", nodes))
    assert errors(proto) == expected
    for finding in validate(proto).errors:
        assert finding.graph.endswith(scope)
        assert finding.node is None or finding.position.find(proto).name == finding.node


def test_independent_faults_of_every_stage_show_together():
    proto = model("""
        g (float[2] x, float[3] w) => (float[2] a, float[2] b, float[2] c, float[5] d) {
            [wide] t = Add(x, w)
            a = MatMul(t, w)
            [lost] b = Add(x, ghost)
            [custom] u = local.Unknown(x)
            [slope] c = Elu <alpha = 1> (u)
            [short] d = Neg(x)
        }""")
    proto.graph.name = ""
    assert errors(proto) == [
        "declared-shape-mismatch@short",
        "empty-graph-name",
        "shape-mismatch@wide",
        "undefined-input@lost",
        "wrong-attribute-type@slope",
    ]
    assert [note.rule for note in validate(proto).notes] == ["unchecked-operator"]


def test_shapes_are_checked_in_a_graph_that_is_not_sorted():
    text = "g (float[2] x, float[3] w) => (float[2] y) { [b] y = Add(t, w)  t = Neg(x) }"
    assert errors(text) == ["shape-mismatch@b", "unsorted-nodes@b"]


def test_a_long_reversed_chain_is_one_fault():
    nodes = " ".join(f"[n{i}] t{i + 1} = Neg(t{i})" for i in reversed(range(5000)))
    assert errors(f"g (float[2] t0) => (float[2] t5000) {{ {nodes} }}") == ["unsorted-nodes@n4999"]


def with_branch(nodes, before="", after="", output="p"):
    return f"""g (float[2] x, bool c) => (float[2] y) {{
        {before}
        [choose] y = If(c) <then_branch = t () => (float[2] {output}) {{ {nodes} }},
                            else_branch = e () => (float[2] q) {{ q = Neg(x) }}>
        {after}
    }}"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (with_branch("p = Abs(late)", after="late = Neg(x)"), ["unsorted-nodes@choose"]),
        (with_branch("p = Abs(y)"), ["cyclic-graph@choose"]),
        (with_branch("[a] t = Neg(x) p = Abs(t)", before="t = Relu(x)"), ["shadowed-name@a"]),
        (with_branch("[a] x = Neg(x) p = Abs(x)"), ["shadowed-name@a"]),
        (with_branch("[a] p = Abs(q)"), ["undefined-input@a"]),
        (with_branch("", output="x"), ["undefined-output@x"]),
        (with_branch("q = Abs(x)", output="q"), []),
        (with_branch("y = Abs(x)", output="y"), []),
        (with_branch("[choose] p = Abs(x)"), []),
    ],
)
def test_a_subgraph_sees_the_names_before_its_node(text, expected):
    assert errors(text) == expected
    assert onnx_accepts(model(text)) == (not expected)


def test_a_subgraph_input_that_shadows_is_a_warning():
    text = RICH["loop"].replace("int64 i,", "int64 n,")
    assert (errors(text), warnings(text)) == ([], ["shadowing-input@n"])


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("(float[2] x, float[3] x) => (float[2] y)", "duplicate-input@x"),
        ("() => (float[2] y) <float[2] x = {1,2}, float[1] x = {1}>", "duplicate-initializer@x"),
        ('(float[2] x, float[2] "") => (float[2] y)', "unnamed-value"),
        ("(float[2] x) => (y)", "missing-type@y"),
        ("(float[] x) => (float[2] y)", "missing-shape@x"),
        ("(float[-1] x) => (float[2] y)", "negative-dimension@x"),
        ("(float[2] x) => (double[2] y)", "declared-type-mismatch@a"),
        ("(float[2] x) => (float[2,1] y)", "declared-shape-mismatch@a"),
        ("(float[2] x) => (float[2] y) <float[3] x = {1,2,3}>", "declared-shape-mismatch@x"),
        ("(float[2] x) => (float[2] y, int64[2] x)", "declared-type-mismatch@x"),
    ],
)
def test_a_fault_in_the_interface(signature, expected):
    assert errors(f"g {signature} {{ [a] y = Neg(x) }}") == [expected]


def test_one_wrong_declaration_does_not_spread():
    text = """g (float[2] x) => (float[2] y) <float[3] t, float[2] u> {
        [a] t = Neg(x)  u = Add(t, x)  y = Abs(u) }"""
    assert errors(text) == ["declared-shape-mismatch@a"]
    assert errors(text.replace("float[2] x", "float[3] x").replace("[2] u", "[3] u")) == [
        "declared-shape-mismatch@Abs#2"
    ]


def test_a_shape_that_is_computed_is_checked():
    text = RICH["shapes"].replace("{2, 3}", "{2, 4}").replace("n,", "5,")
    assert errors(text) == ["shape-mismatch@Reshape#4"]


NEGATE = "g (float[2] x) => (float[2] y) { y = Neg(x)  z = Abs(y) }"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ({"ir": 99}, "unsupported-ir-version"),
        ({"ir": 0}, "unsupported-ir-version"),
        ({"opsets": '"": 999'}, "unsupported-opset"),
        ({"opsets": '"": 0'}, "unsupported-opset"),
        ({"opsets": '"local": 1'}, "missing-opset-import"),
        ({"opsets": '"": 21, "ai.onnx": 12'}, "duplicate-opset-import"),
    ],
)
def test_a_fault_in_the_versions_is_one_finding(header, expected):
    assert errors(model(NEGATE, **header)) == [expected]


def test_an_import_that_is_repeated_at_one_version_is_only_a_warning():
    proto = model(NEGATE, opsets='"": 21, "ai.onnx": 21')
    assert errors(proto) == []
    assert "redundant-opset-import" in warnings(proto)


def test_an_old_ir_version_wants_initializers_as_inputs():
    text = "g () => (float y) <float w = {1}> { y = Neg(w) }"
    assert errors(model(text, ir=3, opsets='"": 8')) == ["initializer-not-input@w"]
    assert errors(model(text, ir=4, opsets='"": 8')) == []
    assert warnings(model(text, ir=4)) == ["ir-version-too-low"]


def test_what_no_output_needs_is_a_warning():
    text = """g (float[2] x, float[2] e) => (float[2] y) <float w = {1}> {
        [dead] t = Add(e, w)  y = Neg(x) }"""
    assert warnings(text) == ["dead-node@dead", "unused-initializer@w", "unused-input@e"]
    assert validate(model(text)).passed
    assert not validate(model(text), strict=True).passed


def test_what_a_fault_cuts_off_is_not_called_dead():
    assert warnings("g (float[2] x) => (float[2] y) { t = Neg(x)  y = Abs(tt) }") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g (float[n] x) => (float[n] y) { [a] y = Concat <axis = 0> (x, x) }", 1),
        ("g (float[n] x) => (float[m] y) { [a] y = Concat <axis = 0> (x, x) }", 0),
        ("g (float[2] x, float[3] w) => (float[n] y, float[n] z) { y = Neg(x) [a] z = Neg(w) }", 1),
        ("g (float[2] x, float[2] w) => (float[n] y, float[n] z) { y = Neg(x) [a] z = Neg(w) }", 0),
    ],
)
def test_one_symbol_for_two_sizes_is_a_warning(text, expected):
    assert warnings(text) == ["symbolic-dimension-conflict@a"] * expected


def test_names_that_are_not_utf8_become_text():
    data = model("g (float[2] x) => (float[2] y) { [NAME] y = Neg(LOST) }").SerializeToString()
    (finding,) = validate(data.replace(b"NAME", b"N\xffME").replace(b"LOST", b"L\xfeST")).errors
    assert (finding.node, finding.tensor) == (r"N\xffME", r"L\xfeST")


def test_a_missing_shape_comes_with_the_one_to_declare():
    (finding,) = validate(model("g (float[n,3] x) => (float[] y) { y = Transpose(x) }")).findings
    assert finding.message.endswith("inference gives float32[3,n]")
