"""Pinned axes, `dims`, `target`, and nodes whose faults only their operator's text shows."""

# ruff: noqa: E501 (a model reads best on one line)

import pytest

from onnxforge.errors import ForgeError
from onnxforge.validation import validate
from onnxforge.validation.dims import parse_dims
from tests.validation.helpers import errors, model, warnings

PINNED = {
    "reshape": (5, "(float[b,n,4] x) => (float[?,?,?] y) <int64[3] s = {0,5,4}> { [pin] y = Reshape(x, s) }"),
    "two axes": (5, "(float[2,n,4] x) => (float[?,?] y) <int64[2] s = {10,4}> { [pin] y = Reshape(x, s) }"),
    "flattened": (1, """(float[n,2,3] x, float[6,4] w) => (float[?,4] y) <int64[2] s = {1,-1}>
        { [pin] t = Reshape(x, s) u = Relu(t) y = MatMul(u, w) }"""),
    "state": (1, """(float[4,n,1] x, float[1,2,1] w, float[1,2,2] r) => (float[?,?,?,?] y)
        <float[1,1,2] h = {0,0}> { [pin] y = RNN <hidden_size = 2> (x, w, r, "", "", h) }"""),
    "indices": (3, """(float[2,n] x) => (float[2,n] y) <int64[3] i = {2,1,0}>
        { [pin] t = Gather <axis = 1> (x, i) y = Relu(t) }"""),
    "positions": (3, "(float[b,n,1] x) => (float[?,?,?] y) <float[1,3,1] p = {0,1,2}> { [pin] y = Add(x, p) }"),
    "token": (1, "(float[n,3] x) => (float[?,?] y) <float[1,1] c = {0}> { [pin] y = Concat <axis = 1> (c, x) }"),
    "output": (1, "(float[n,4] x) => (float[1,4] y) { [pin] y = Relu(x) }"),
    "unnamed": (1, "(float[?,2,3] x) => (float[?,?] y) <int64[2] s = {1,6}> { [pin] y = Reshape(x, s) }"),
}  # fmt: skip
FREE = [
    "(float[n,2,3] x) => (float[n,6] y) <int64[2] s = {-1,6}> { y = Reshape(x, s) }",
    "(float[n,3] x) => (float[?,2] y) <int64[2] s = {-1,2}> { y = Reshape(x, s) }",
    "(float[b,n] x, float[4,2] w) => (float[b,2] y) { y = MatMul(x, w) }",
    "(float[n,4] x) => (float[1,4] y) <int64[1] i = {0}> { y = Gather(x, i) }",
]


@pytest.mark.parametrize(("size", "text"), PINNED.values(), ids=list(PINNED))
def test_a_pinned_axis_is_named_with_its_size_and_node(size, text):
    (finding,) = validate(model(f"g {text}")).findings
    assert (finding.rule, finding.node) == ("fixed-dynamic-axis", "pin")
    assert f"only the size {size} works" in finding.message


@pytest.mark.parametrize("text", FREE)
def test_an_axis_that_no_traced_size_pins_gets_no_warning(text):
    assert not validate(model(f"g {text}")).findings


def test_dims_checks_and_runs_at_each_size():
    pinned = model(f"g {PINNED['reshape'][1]}")
    assert validate(pinned, dims={"n": [5], "b": [1, 2]}, run=True).passed
    report = validate(pinned, dims={"n": [5, 2]}, run=True)
    assert report.runs is False
    assert [error.message[:9] for error in report.errors] == ["with n=2:"]


def test_dims_reach_into_formulas():
    text = 'g (float["a + b"] x, float[a] z) => (float[?] y) { [sum] y = Add(x, z) }'
    assert errors(text, dims={"a": [2], "b": [0]}) == []
    assert errors(text, dims={"a": [2], "b": [1]}) == ["shape-mismatch@sum"]


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"m": [1]}},
        {"dims": {"n": []}},
        {"dims": {"n": [-1]}},
        {"dims": {"n": range(65)}},
        {"dims": {"n": [2]}, "input_shapes": {"x": [1, 2, 3]}},
        {"target": "tensorrt"},
    ],
)
def test_options_that_cannot_be_are_refused(options):
    with pytest.raises(ForgeError):
        validate(model(f"g {FREE[0]}"), **options)


def test_dims_are_read_as_typed():
    assert parse_dims(["n = 1, 3", "n=4", "a b=2,"]) == {"n": [1, 3, 4], "a b": [2]}
    with pytest.raises(ForgeError, match="repeat the option"):
        parse_dims(["a=1,b=2"])


@pytest.mark.parametrize(
    "text",
    [
        "(float[2,4] x, float[4] w) => (float[2,4] y) { y = SimplifiedLayerNormalization(x, w) }",
        "(float[2,4] x) => (float[2,4] y) <float[8] t> { t = Relu(x) y = Neg(t) }",
        "(float[-1,4] x) => (float[?,4] y) { y = Relu(x) }",
        "(float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }",
        "(float[2] x) => (y) { y = Neg(x) }",
        "(float[2] x) => (float[2] y) { y = Neg(t) t = Relu(x) }",
        """(float[1,16] x) => (float[?,?,?,?] y) <int64 n = {4}> { y = STFT(x, n, "", n) }""",
    ],
)
def test_the_target_only_warns_of_what_onnxruntime_runs(text):
    (error,) = validate(model(f"g {text}")).errors
    report = validate(model(f"g {text}"), target="onnxruntime", run=True)
    assert report.passed and report.runs
    assert error.rule in [finding.rule for finding in report.warnings]
    assert not validate(model(f"g {text}"), target="onnxruntime", strict=True).passed


def test_the_target_hides_no_fault_at_or_behind_such_a_node():
    text = """g (float[2,4] x, float[SIZE] w, float[5,2] m) => (float[?,?] y) {
        [norm] t = SimplifiedLayerNormalization(x, w) [product] y = MatMul(t, m) }"""
    assert errors(text.replace("SIZE", "3"), target="onnxruntime") == ["shape-mismatch@norm"]
    assert errors(text.replace("SIZE", "4"), target="onnxruntime") == ["shape-mismatch@product"]


TREE = """ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_nodeids = [0,1,2],
    nodes_treeids = [0,0,0], nodes_featureids = [1,-2,-2], nodes_values = [0.5,0.0,0.0],
    nodes_modes = ["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids = [1,0,0],
    nodes_falsenodeids = [2,0,0], target_ids = [0,0], target_nodeids = [1,2],
    target_treeids = [0,0], target_weights = [1.0,2.0]> (x)"""
SVM = """ai.onnx.ml.SVMRegressor <coefficients = [1.0,2.0], rho = [0.0], n_supports = 2,
    support_vectors = [1.0,2.0,3.0,4.0]> (x)"""
ENCODER = "ai.onnx.ml.LabelEncoder <keys_floats = [1.0,2.0], values_floats = [3.0,4.0]> (x)"


@pytest.mark.parametrize(
    ("sound", "old", "new"),
    [
        (TREE, "[1,-2,-2]", "[2,-2,-2]"),
        (TREE, "[2,0,0]", "[9,0,0]"),
        (TREE, "[2,0,0]", "[0,0,0]"),
        (TREE, "[0.5,0.0,0.0]", "[0.5]"),
        (TREE, "target_ids = [0,0]", "target_ids = [0,1]"),
        (TREE, "target_nodeids = [1,2]", "target_nodeids = [1,3]"),
        (SVM, "3.0,4.0]", "3.0]"),
        (SVM, "coefficients = [1.0,2.0]", "coefficients = [1.0]"),
        (ENCODER, "[3.0,4.0]", "[3.0]"),
        (
            "ai.onnx.ml.Imputer <imputed_value_floats = [1.0]> (x)",
            "_floats = [1.0]",
            "_int64s = [1]",
        ),
        ("ai.onnx.ml.Scaler <scale = [1.0,2.0], offset = [0.0,0.0]> (x)", "0.0,0.0", "0.0"),
    ],
)
def test_faults_in_the_attributes_of_ml_operators(sound, old, new):
    def found(call):
        text = f"g (float[3,2] x) => (float[?,?] y) {{ [n] y = {call} }}"
        return validate(model(text, opsets='"": 21, "ai.onnx.ml": 3')).errors

    assert not found(sound)
    assert [error.node for error in found(sound.replace(old, new))] == ["n"]


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (21, "(int64[2] x) => (int64[2] y) <int64[2] z = {2,0}> { [n] y = Div(x, z) }"),
        (21, '(float[1,3] x) => (float[?] y) { [n] y = Einsum <equation = "ii->i"> (x) }'),
        (21, "() => (seq(float) y) { s = SequenceEmpty() [n] y = SequenceErase(s) }"),
        (21, "() => (float[2] y) { s = Optional <type = float[2]> () [n] y = OptionalGetElement(s) }"),
        (21, '(float[2] x) => (float[?] y) <int64[2] p = {2,0}> { [n] y = Pad <mode = "reflect"> (x, p) }'),
        (21, '(float[0] x) => (float[?] y) <int64[2] p = {1,0}> { [n] y = Pad <mode = "edge"> (x, p) }'),
        (7, "(float[2,3] a, float[3] b) => (float[2,3] y) { [n] y = Max(a, b) }"),
        (6, "(float[2,3] a, float[2] b) => (float[2,3] y) { [n] y = Add <broadcast = 1> (a, b) }"),
        (6, "(float[2,3] a, float[3,4] b, float[4] c) => (float[2,4] y) { [n] y = Gemm(a, b, c) }"),
        (9, "(float[2,3] x) => (float[2,3] y) { [n] y = Softmax <axis = 5> (x) }"),
    ],
)  # fmt: skip
def test_nodes_that_fail_whatever_their_data(opset, text):
    assert [error.node for error in validate(model(f"g {text}", opsets=f'"": {opset}')).errors] == [
        "n"
    ]


@pytest.mark.parametrize(
    "text",
    [
        """(float[1,1,4] x, float[1,1,3] w) => (float[1,1,8] y)
        { y = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]> (x, w) }""",
        "(float[1,1,4] x, float[1,2,3] w) => (float[1,2,5] y) { y = ConvTranspose <output_shape = [5]> (x, w) }",
        '(float[1,2,3] a, float[4,3,5] b) => (float[4,2,5] y) { y = Einsum <equation = "bij,bjk->bik"> (a, b) }',
        "(float16[2,3] x) => (float16[2,3] y) { y = MeanVarianceNormalization <axes = [1]> (x) }",
    ],
)  # fmt: skip
def test_sound_nodes_that_onnx_misjudges(text):
    assert errors(f"g {text}") == warnings(f"g {text}") == []


@pytest.mark.parametrize(
    ("rule", "text", "sound", "faulty"),
    [
        ("doubtful-node", '(string[2] x) => (bool[2] y) { [n] y = RegexFullMatch <pattern = "@"> (x) }', "[(]", "("),
        ("doubtful-node", "(float[1,1,3] x) => (float[?,?,?] y) { [n] y = ConvTranspose <output_shape = [@]> (x, x) }", "5", "9"),
        ("zero-scale", "(float[1,20] x) => (uint8[1,20] y) <float[20] s = {" + "1," * 19 + "@}> { [n] y = QuantizeLinear(x, s) }", "2", "0"),
        ("loop-state-changes-shape", """(float[1] x, int64 m) => (float[?] y) { [n] y = Loop(m, "", x)
            <body = b (int64 i, bool c, float[@] s) => (bool d, float[?] t)
            { d = Identity(c) t = Concat <axis = 0> (s, s) }> }""", "?", "1"),
    ],
)  # fmt: skip
def test_warnings_about_nodes(rule, text, sound, faulty):
    assert warnings(f"g {text.replace('@', sound)}") == []
    assert warnings(f"g {text.replace('@', faulty)}") == [f"{rule}@n"]


def test_a_reader_is_not_blamed_for_a_name_that_is_assigned_again():
    text = """g (float[2] x, float[3] z) => (float[?] y) {
        t = Neg(z) y = Add(x, t) [again] t = Neg(x) }"""
    assert errors(text) == ["duplicate-producer@again"]
