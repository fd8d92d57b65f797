"""The wording that messages share."""

import pytest

from onnxforge.wording import count_of, describe_size, first_few, listed, suggest


def test_only_one_is_singular():
    assert [count_of(n, "node") for n in (0, 1, 2000)] == ["0 nodes", "1 node", "2,000 nodes"]


def test_words_are_listed_as_in_a_sentence():
    assert [listed("a"), listed("ab"), listed("abc", "or")] == ["a", "a and b", "a, b or c"]


def test_a_long_list_counts_its_rest():
    assert first_few("abc") == "a, b, c"
    assert first_few("abcd") == "a, b, c and 1 more"
    assert first_few(range(1002), most=2) == "0, 1 and 1,000 more"


@pytest.mark.parametrize(
    ("size", "text"),
    [(1023, "1023 B"), (1024, "1.0 KiB"), (3 * 2**19, "1.5 MiB"), (2**60, "over 1024 PiB")],
)
def test_sizes_are_in_powers_of_1024(size, text):
    assert describe_size(size) == text


def test_only_a_near_name_is_suggested():
    assert suggest("matmull", ["Add", "MatMul"]) == " Did you mean 'MatMul'?"
    assert suggest("xyz", ["Add", "MatMul"]) == ""
