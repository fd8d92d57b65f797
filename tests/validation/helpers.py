"""Small models for the validator's tests, written in ONNX's text syntax."""

import onnx
from onnx import parser

from onnxforge.validation import validate

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def model(text, ir=10, opsets='"": 21, "local": 1'):
    """Parse a graph and its functions. `def` stands for the header of a local function."""
    header = f"<ir_version: {ir}, opset_import: [{opsets}]>"
    return parser.parse_model(header + text.replace("def ", FUNCTION))


def errors(source, **options):
    """Return the errors of a model or its text, as RULE@NODE or RULE@TENSOR."""
    return _labels(_report(source, options).errors)


def warnings(source, **options):
    return _labels(_report(source, options).warnings)


def _report(source, options):
    return validate(model(source) if isinstance(source, str) else source, **options)


def _labels(findings):
    return sorted("@".join(filter(None, [f.rule, f.node or f.tensor])) for f in findings)


def onnx_accepts(proto):
    try:
        onnx.checker.check_model(proto, full_check=True)
    except Exception:
        return False
    return True


# Valid models that between them use every kind of scope.
RICH = {
    "branches": """
        g (float[2,3] x, bool c, bool d) => (float[2,3] y) <float[3] w = {1, 2, 3}> {
            [first] a = Add(x, w)
            [outer] y = If(c) <
                then_branch = t () => (float[2,3] p) {
                    [inner] p = If(d) <
                        then_branch = tt () => (float[2,3] q) { [deep] q = Mul(a, w) },
                        else_branch = te () => (float[2,3] r) { r = Neg(a) }>
                },
                else_branch = e () => (float[2,3] s) <float k = {2}> { s = Div(x, k) }>
        }""",
    "loop": """
        g (float[2] x, int64 n) => (float[2] y, float[?,2] all) <bool yes = {1}> {
            [repeat] y, all = Loop(n, yes, x) <
                body = b (int64 i, bool go, float[2] sum)
                    => (bool on, float[2] next, float[2] one) {
                    on = Identity(go)
                    [step] next = Add(sum, x)
                    one = Relu(next)
                }>
        }""",
    "functions": """
        g (float[2,3] x, float[3,4] w) => (float[2,4] y, float[2,3] z) {
            [dense] y = local.Dense <slope: float = 0.5> (x, w)
            [leaky] z = local.Leaky(x)
        }
        def Dense <slope> (a, b) => (c) {
            [project] p = MatMul(a, b)
            [activate] c = local.Leaky <alpha: float = @slope> (p)
        }
        def Leaky <alpha: float = 0.1> (a) => (b) {
            [rectify] b = LeakyRelu <alpha: float = @alpha> (a)
        }""",
    "shapes": """
        g (float[n,6] x) => (float[n,2,3] y) <int64[1] zero = {0}, int64[2] tail = {2, 3}> {
            s = Shape(x)
            rows = Gather(s, zero)
            target = Concat <axis = 0> (rows, tail)
            one = Constant <value = float {1}> ()
            r = Reshape(x, target)
            y = Add(r, one)
        }""",
}
