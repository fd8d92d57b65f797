"""Which weights are pruned, along which axis, and why the others are kept."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import load_model
from onnxforge.weights import sparse_weights, sparsify, strip_weights
from tests.weights.helpers import (
    PLACES,
    W,
    actions,
    function,
    graph,
    info,
    integers,
    matmul,
    matrix_in,
    model,
    node,
    normal,
    report_of,
    run,
    save_external,
    sorted_prune,
    typed,
    values,
)


@pytest.mark.parametrize("place", PLACES)
def test_a_weight_is_pruned_wherever_it_is(place):
    original = PLACES[place](W)
    assert not sparsify(original, check=True).ok
    pruned = sparsify(original).model
    np.testing.assert_array_equal(matrix_in(pruned), sorted_prune(matrix_in(original), 0))
    assert sparsify(pruned, check=True).ok
    assert sparsify(pruned).model == pruned


@pytest.mark.parametrize("place", [place for place in PLACES if "sparse" not in place])
def test_nothing_but_the_values_changes(place):
    def annotated(w):
        proto = PLACES[place](w)
        proto.doc_string, proto.model_version = "notes", 7
        proto.metadata_props.add(key="licence", value="none")
        return proto.SerializeToString() + b"\xf8\x7f\x01"  # A field that no schema has.

    assert sparsify(annotated(W)).model.SerializeToString() == annotated(sorted_prune(W, 0))


@pytest.mark.parametrize(
    ("user", "shape", "axis"),
    [
        (node("MatMul", "x w"), (8,), 0),
        (node("MatMul", "w x"), (8,), 0),
        (node("MatMul", "w x"), (4, 8), 1),
        (node("MatMul", "x w"), (4, 8, 4), 1),
        (node("MatMul", "w x"), (4, 4, 4, 8), 3),
        (node("Gemm", "x w"), (8, 4), 0),
        (node("Gemm", "x w", transB=1), (4, 8), 1),
        (node("Gemm", "w x"), (4, 8), 1),
        (node("Gemm", "w x", transA=1), (8, 4), 0),
        (node("GroupedMatMul", "x w x"), (4, 8, 4), 1),
        (node("GroupedMatMul", "x w x", transB=1), (4, 4, 8), 2),
        (node("Conv", "x w"), (4, 8, 3, 3), 1),
        (node("Conv", "x w", group=2), (4, 4, 3), 1),
        (node("FusedMatMul", "x w", domain="com.microsoft", transB=1), (4, 4, 8), 2),
    ],
)
def test_the_axis_is_the_one_that_is_summed_over(user, shape, axis):
    w = normal("w", *shape)
    pruned = sparsify(model([user], {"w": w})).model
    np.testing.assert_array_equal(values(pruned), sorted_prune(w, axis))


@pytest.mark.parametrize(
    ("user", "shape", "axis", "zero_shape"),
    [
        (node("MatMulInteger", "x w  z"), (8, 4), 0, (1, 4)),
        (node("MatMulInteger", "w x z"), (4, 8), 1, (4, 1)),
        (node("QLinearMatMul", "x s xz w s z s xz"), (8, 4), 0, (1, 4)),
        (node("ConvInteger", "x w  z"), (4, 8, 2), 1, (4, 1, 1)),
        (node("QLinearConv", "x s xz w s z s xz"), (4, 8, 2), 1, (4, 1, 1)),
        (node("QGemm", "x s xz w s z", domain="com.microsoft", transB=1), (4, 8), 1, (4, 1)),
    ],
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_operators_prune_to_their_zero_points(user, shape, axis, zero_shape, dtype):
    w, zero = integers("w", *shape, dtype=dtype), integers("z", 4, dtype=dtype)
    weights = {"w": w, "z": zero, "s": np.float32(0.1), "xz": np.uint8(3)}
    pruned = sparsify(model([user], weights)).model
    expected = sorted_prune(w, axis, zero=zero.reshape(zero_shape))
    np.testing.assert_array_equal(values(pruned), expected)


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_fused_matmul_that_moves_its_batch_axes_is_followed(transposed):
    user = node("FusedMatMul", "x w", domain="com.microsoft", transBatchB=1, transB=transposed)
    original = model([user], {"w": normal("w", 4, 4, 4)}, inputs=[info("x", [4, 4, 4])])
    identities = np.tile(np.eye(4, dtype=np.float32), (4, 1, 1))
    before, after = (run(made, x=identities) for made in (original, sparsify(original).model))
    np.testing.assert_array_equal(after, sorted_prune(before, 1))


def test_a_float_weight_before_q_and_dq_is_pruned_to_zero():
    nodes = [
        node("QuantizeLinear", "w s z", "q"),
        node("DequantizeLinear", "q s z", "d"),
        node("MatMul", "x d"),
    ]
    pruned = sparsify(model(nodes, {"w": W, "s": np.float32(0.1), "z": np.uint8(100)})).model
    np.testing.assert_array_equal(values(pruned), sorted_prune(W, 0))


def test_each_call_of_a_function_has_its_own_zero_point():
    body = [node("DequantizeLinear", "b s z", "d"), node("MatMul", "a d")]
    calls = [node("F", "x w s z", "h", domain="local"), node("F", "h v s", domain="local")]
    w, v = integers("w", 8, 8), integers("v", 8, 4)
    weights = {"w": w, "v": v, "s": np.float32(0.1), "z": np.int8(-50)}
    pruned = sparsify(model(calls, weights, functions=[function("F", "a b s z", body)])).model
    np.testing.assert_array_equal(values(pruned), sorted_prune(w, 0, zero=-50))
    np.testing.assert_array_equal(values(pruned, "v"), sorted_prune(v, 0))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
def test_a_typed_field_stays_typed(dtype):
    w = (W * 30).astype(dtype)
    assert sparsify(matmul(typed("w", w))).model == matmul(typed("w", sorted_prune(w, 0)))


def test_a_list_of_floats_is_pruned_in_place():
    def listing(numbers):
        return model([node("Constant", "", "w", value_floats=numbers), node("MatMul", "x w")])

    assert sparsify(listing([1.0, -4.0, 3.0, 2.0])).model == listing([0.0, -4.0, 3.0, 0.0])


SQUARE, BYTES = normal("w", 8, 8), integers("w", 8, 8)


@pytest.mark.parametrize(
    ("nodes", "weight", "reason"),
    [
        ([node("MatMul", "x w", "a"), node("MatMul", "w a")], SQUARE, "different axes: 0 and 1"),
        ([node("MatMul", "x w", "a"), node("Gather", "w a")], SQUARE, "also used by Gather"),
        (
            [node("MatMul", "x w", "a"), node("Identity", "w")],
            SQUARE,
            "also used by a graph output",
        ),
        ([node("MatMul", "x w")], SQUARE[:6], "axis 0 has length 6, no multiple of 4"),
        ([node("MatMul", "x w")], SQUARE[:0], "empty"),
        ([node("MatMul", "x w")], BYTES.astype(np.int32), "dtype"),
        ([node("ConvTranspose", "x w")], SQUARE[None], "ConvTranspose"),
        ([node("MatMul", "x w", domain="mine")], SQUARE, "no axis to prune"),
        ([node("Reshape", "w x", "r"), node("MatMul", "x r")], SQUARE, "Reshape"),
        ([node("Transpose", "w", "t", perm=[0, 5]), node("MatMul", "x t")], SQUARE, "Transpose"),
        ([node("Relu", "x")], SQUARE, "unused"),
        ([node("MatMulInteger", "x w  x")], BYTES, "zero point is not stored"),
        ([node("MatMulInteger", "x w  three")], BYTES, "zero point does not fit"),
        (
            [node("MatMulInteger", "x w  one", "a"), node("MatMulInteger", "a w")],
            BYTES,
            "different zero points",
        ),
    ],
)
def test_a_weight_that_cannot_be_pruned_is_kept_with_the_reason(nodes, weight, reason):
    original = model(nodes, {"w": weight, "one": np.int8(1), "three": np.int8([1, 2, 3])})
    result = sparsify(original)
    assert report_of(result).action == "kept"
    assert reason in report_of(result).reason
    assert result.model == original
    assert "nothing was pruned" in result.warnings[0]
    assert not sparsify(original, check=True).ok


def test_reading_the_shape_is_no_other_use():
    nodes = [node("Shape", "w", "s"), node("MatMul", "x w", "a"), node("Reshape", "a s")]
    assert actions(sparsify(model(nodes, {"w": W})), "pruned") == {"w"}


def test_an_inner_name_hides_an_outer_weight():
    branch = graph([node("MatMul", "x w", "t")], {"w": W})
    nodes = [node("If", "x", "a", then_branch=branch, else_branch=branch), node("Add", "a w")]
    result = sparsify(model(nodes, {"w": W}))
    assert [report.action for report in result.tensors] == ["kept", "pruned", "pruned"]


def test_nodes_may_be_unsorted_and_may_form_a_cycle():
    nodes = [node("Identity", "t", "t"), node("MatMul", "x t", "a"), node("Identity", "w", "t")]
    nodes.append(node("Relu", "a"))
    np.testing.assert_array_equal(
        values(sparsify(model(nodes, {"w": W})).model), sorted_prune(W, 0)
    )


def test_a_long_chain_needs_no_deep_stack():
    chain = [node("Identity", f"w{i or ''}", f"w{i + 1}") for i in range(3000)]
    assert actions(sparsify(model([*chain, node("MatMul", "x w3000")], {"w": W})), "pruned") == {
        "w"
    }


def test_a_recursive_function_is_a_custom_operator():
    calls_itself = function("F", "a b", [node("F", "a b", domain="local")])
    result = sparsify(model([node("F", "x w", domain="local")], {"w": W}, functions=[calls_itself]))
    assert report_of(result).action == "kept"


def test_calls_that_double_at_each_level_are_refused():
    functions = [function("F0", "a", [node("Relu", "a")])]
    for level in range(60):
        calls = [
            node(f"F{level}", "a", "h", domain="local"),
            node(f"F{level}", "h", domain="local"),
        ]
        functions.append(function(f"F{level + 1}", "a", calls))
    with pytest.raises(ForgeError, match="unfold to more than the limit of 2,001,220 nodes"):
        sparsify(model([node("F60", "x", domain="local")], functions=functions))


def test_external_data_stays_external_and_may_be_rewritten_in_place(tmp_path):
    path = save_external(matmul(), tmp_path / "m.onnx")
    result = sparsify(path, path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert (tmp_path / "m.onnx.data").read_bytes() == sorted_prune(W, 0).tobytes()
    stored = onnx.load(path, load_external_data=False).graph.initializer[0]
    assert stored.data_location == TensorProto.EXTERNAL
    np.testing.assert_array_equal(values(result.model), sorted_prune(W, 0))


def test_the_callers_model_is_not_changed():
    original = matmul()
    sparsify(original)
    assert original == matmul()


def test_a_tensor_with_too_few_bytes_is_refused():
    broken = matmul()
    broken.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(ForgeError, match=r"tensor 'w'.*holds 4 B"):
        sparsify(broken)


def test_sparse_indices_out_of_range_are_refused():
    broken = PLACES["sparse initializer"](W)
    broken.graph.sparse_initializer[0].dims[1] = 2
    with pytest.raises(ForgeError, match="indices of sparse tensor 'w'"):
        sparsify(broken)


def test_sparse_weights_tells_sparse_from_dense_even_when_stripped():
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a v", "b"), node("Add", "b c")]
    original = model(nodes, {"w": sorted_prune(W, 0), "v": W, "c": W})
    for source in (original, strip_weights(original).model):
        found = {report.name: report.action for report in sparse_weights(load_model(source))}
        assert found == {"w": "sparse", "v": "dense"}
