import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from onnxforge.inference import UNKNOWN, ValueFacts, conflict, differ, merge, symbols, union
from tests.inference.helpers import value

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, ["batch", None, 3])


@pytest.mark.parametrize(
    ("proto", "text"),
    [
        (FLOATS, "float32[batch,?,3]"),
        (helper.make_tensor_type_proto(TensorProto.INT64, []), "int64[]"),
        (helper.make_tensor_type_proto(TensorProto.BOOL, None), "bool[...]"),
        (helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [2]), "sparse<float32[2]>"),
        (helper.make_sequence_type_proto(FLOATS), "sequence<float32[batch,?,3]>"),
        (helper.make_optional_type_proto(FLOATS), "optional<float32[batch,?,3]>"),
        (helper.make_map_type_proto(TensorProto.STRING, FLOATS), "map<string, float32[batch,?,3]>"),
    ],
)
def test_a_type_is_read_worded_and_written_back(proto, text):
    assert str(ValueFacts.from_type(proto)) == text
    assert ValueFacts.from_type(proto).to_type() == proto


def test_placeholders_for_a_size_are_not_symbols():
    proto = helper.make_tensor_type_proto(TensorProto.FLOAT, ["?", "", -1])
    assert ValueFacts.from_type(proto).shape == (None, None, None)


def test_only_small_constants_keep_their_items():
    assert ValueFacts.from_array(np.array([[1, 2], [3, 4]])).contents == (1, 2, 3, 4)
    assert ValueFacts.from_array(np.zeros((8, 8), np.float32)).contents is None
    long = ValueFacts.from_tensor(numpy_helper.from_array(np.arange(-3, 5000)))
    assert (long.contents, long.bounds) == (None, (-3, 4999))


@pytest.mark.parametrize("dims", [[3], [2**62, 2**62], [0, 2**62, 2**62]])
def test_a_tensor_without_the_data_that_it_claims_still_has_a_type(dims):
    tensor = TensorProto(data_type=TensorProto.INT64, dims=dims, raw_data=b"abc")
    assert ValueFacts.from_tensor(tensor) == ValueFacts.tensor(TensorProto.INT64, dims)


@pytest.mark.parametrize(
    ("declared", "inferred", "verdict"),
    [
        ("f[2]", "i[3]", "type"),
        ("f[2]", "f[3]", "shape"),
        ("f[n]", "f[n,1]", "shape"),
        ("f[n,2]", "f[m,?]", None),
        ("f", "f[2]", None),
        ("", "f[2]", None),
    ],
)
def test_a_conflict_tells_types_from_shapes(declared, inferred, verdict):
    assert conflict(value(declared), value(inferred)) == verdict
    wrapped = [ValueFacts("sequence", element=value(spec)) for spec in (declared, inferred)]
    assert conflict(*wrapped) == verdict


def test_merging_keeps_the_most_exact_of_each_size():
    assert merge(value("f[2,n,a,?]"), value("f[m,?,b,5]")) == value("f[2,n,b,5]")
    assert merge(value("f[2]"), UNKNOWN) == value("f[2]")
    assert merge(value("i[?]"), value([7])).contents == (7,)


def test_a_union_keeps_only_what_both_say():
    assert union(value("f[2,n,3]"), value("f[2,n,4]")) == value("f[2,n,?]")
    assert union(value("f[2]"), value("f[2,1]")) == value("f")
    assert union(value([1]), value([2])) == value("i[1]")


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (2, 3, True),
        ("2*seq", "seq", True),
        ("seq+1", "seq", True),
        ("seq", "len", False),
        ("seq", 1, False),
        ("past", 0, False),
        ("dim-1", "dim-2", False),
        ("past + 1", "past", True),
        ("a + b", "b+a", False),
        ("past + 1", "past + seq", False),
        ("input.1 * 2", "input.1", True),
        ("(a + 1) * 2", "a", False),
        ("a b + 1", "ab", False),
        (None, 3, False),
    ],
)
def test_sizes_differ_only_if_no_choice_of_symbols_makes_them_equal(first, second, verdict):
    assert differ(first, second) is differ(second, first) is verdict


SIZES = st.sampled_from([0, 1, 2, 6, "a", "b", "2*a", "a*b", "a+1", "6*a*b+2*a"])


@given(SIZES, SIZES, st.integers(1, 9), st.integers(1, 9))
def test_symbolic_arithmetic_agrees_with_numbers(first, second, a, b):
    def number(size):
        return eval(str(size), {"a": a, "b": b})

    left, right = number(first), number(second)
    assert number(symbols.add(first, second)) == left + right
    assert number(symbols.multiply(first, second)) == left * right
    assert number(symbols.subtract(first, second)) in (None, left - right)
    if (quotient := symbols.divide(first, second)) is not None:
        assert number(quotient) * right == left
    assert not (differ(first, second) and left == right)
