import numpy as np
import onnx.parser
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import onnxforge
from onnxforge.inference import ValueFacts
from tests.inference.helpers import node, sizes

GRID = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    "call",
    [
        node("Shape", np.zeros((2, 3, 4)), start=-2),
        node("Size", GRID),
        node("Gather", GRID, [[-1, 0]], axis=1),
        node("Concat", GRID, GRID, axis=-1),
        node("Transpose", GRID),
        node("Expand", [[1], [2]], [2, 1, 3]),
        node("Tile", GRID, [2, 1]),
        node("Unsqueeze", 4, [0]),
        node("Split", GRID, [1, 2], axis=1, outputs=2),
        node("ConstantOfShape", [2]),
        node("Range", 7, 1, -2),
        node("Div", [7, -7, 7], [2, 2, -2]),
        node("Mul", [0.1, 3.0], 0.3),
        node("Mod", [7, 9], 4),
        node("Cast", [2.9, -2.9], to=TensorProto.INT64),
        node("Floor", [2.5, -2.5]),
        node("Where", [True, False], [1, 2], 5),
        node("Max", [1, 5], [3, 2], 4),
        node("Less", [1, 5], 3),
        node("ReduceProd", [2, 3, 4]),
    ],
    ids=lambda call: call.proto.op_type,
)
def test_small_results_are_those_of_the_reference_evaluator(call):
    model, feeds = call.model_and_feeds()
    expected = ReferenceEvaluator(model).run(None, feeds)
    assert call.infer().outputs == tuple(ValueFacts.from_array(np.asarray(x)) for x in expected)


@given(st.integers(-5, 7), st.integers(-7, 7), st.sampled_from([-2, -1, 1, 3]))
def test_a_slice_of_a_shape_is_numpys(start, end, step):
    items = [10, 11, 12, 13, 14]
    assert node("Slice", items, [start], [end], [0], [step]).output.contents == tuple(
        items[start:end:step]
    )


@pytest.mark.parametrize(
    ("call", "contents"),
    [
        (node("Shape", "f[n,?,3]"), ("n", None, 3)),
        (node("Concat", "i[1]", sizes("n", 4), axis=0), (None, "n", 4)),
        (node("Mul", sizes("n", 3), 2), ("2*n", 6)),
        (node("Div", sizes("4*n", "n"), 2), ("2*n", None)),
        (node("Equal", sizes("n", -1), -1), (False, True)),
        (node("Equal", sizes("n", 1), 1), (None, True)),
        (node("Mul", [2**62, 1], 4), (None, 4)),
        (node("Cast", [float("nan"), float("inf"), 1.0], to=TensorProto.INT64), (None, None, 1)),
    ],
    ids=str,
)
def test_each_item_is_known_or_not_by_itself(call, contents):
    assert call.output.contents == contents


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (node("Reshape", "f[b,s,8]", sizes("b", "s", -1, 4)), ("b", "s", 2, 4)),
        (node("Reshape", "f[b,s,8]", [-1, 8]), ("b*s", 8)),
        (node("Reshape", "f[?,6]", [0, -1, 2]), (None, 3, 2)),
        (node("Expand", "f[1,s,1]", sizes("b", 1, 4)), ("b", "s", 4)),
        (node("Concat", "f[s,2]", "f[s,?]", axis=0), ("2*s", 2)),
        (node("Pad", "f[s,2]", [1, 0, 2, 0]), ("s+3", 2)),
        (node("Slice", "f[b,s,8]", [0], "i[1]", [1]), ("b", None, 8)),
        (node("Slice", "f[s]", [0], [2**63 - 1]), ("s",)),
        (node("ConstantOfShape", sizes("b", 2)), ("b", 2)),
    ],
    ids=str,
)
def test_symbols_reach_the_output_shape(call, shape):
    assert call.output.shape == shape


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (node("ConstantOfShape", [2**40, 2**40]), (2**40, 2**40)),
        (node("Expand", [1], [0, 2**62, 1]), (0, 2**62, 1)),
        (node("Range", 0, 2**50, 1), (2**50,)),
        (node("Tile", [1], [2**60]), (2**60,)),
        (node("Reshape", "f", f"i[{2**40}]"), None),
        (node("Expand", "f[1]", f"i[{2**40}]"), None),
        (node("ConstantOfShape", f"i[{2**40}]"), None),
    ],
    ids=str,
)
def test_a_huge_claimed_size_is_never_filled(call, shape):
    assert (call.output.shape, call.output.contents) == (shape, None)


def errors(body, signature="(float[batch,6] x) => (float[?,?] y)"):
    text = f'<ir_version: 10, opset_import: ["": 21]> main {signature} {{ {body} }}'
    return [finding.rule for finding in onnxforge.validate(onnx.parser.parse_model(text)).errors]


@pytest.mark.parametrize(("width", "rules"), [(6, []), (4, ["shape-mismatch"])])
@pytest.mark.parametrize("op", ["Reshape", "Expand"])
def test_a_target_computed_from_a_symbolic_shape_is_checked(op, width, rules):
    body = f"""
        shape = Shape(x)
        zero = Constant<value_int = 0>()
        axes = Constant<value_ints = [0]>()
        rest = Constant<value_ints = [{width}]>()
        size = Gather(shape, zero)
        first = Unsqueeze(size, axes)
        target = Concat<axis = 0>(first, rest)
        y = {op}(x, target)
    """
    assert errors(body) == rules


@pytest.mark.parametrize(("position", "rules"), [(2, []), (-3, []), (3, ["index-out-of-range"])])
def test_a_constant_position_must_be_in_the_sequence(position, rules):
    body = f"""
        two = SequenceConstruct(x, x)
        three = SequenceInsert(two, x)
        position = Constant<value_int = {position}>()
        y = SequenceAt(three, position)
    """
    assert errors(body) == rules
