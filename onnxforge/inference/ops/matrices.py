"""Products of matrices, and determinants."""

import re
from collections.abc import Iterator
from functools import reduce

from onnxforge.inference.call import Call
from onnxforge.inference.facts import Dim, Shape, unequal
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import SCALAR, broadcast_dim, clash, known_shapes, rank_at_least
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE, INPUT_COUNT, Problem
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within
from onnxforge.wording import count_of

_INNER_SIZES_DIFFER = "the inner sizes, {left} and {right}, differ"
_PER_ROW = "[rows] | ~[*left_batch, rows, 1]"
_PER_COLUMN = "[columns] | ~[*right_batch, 1, columns]"
_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


def _matmul(a: str, b: str) -> list[Row]:
    return [
        rank_at_least(1, a),
        rank_at_least(1, b),
        Let(left=f"{a}[-1]", right=f"{b}[-2] if len({b}) > 1 else {b}[0]"),
        Holds("left == right", _INNER_SIZES_DIFFER),
        Let(left_batch=f"{a}[:-2]", right_batch=f"{b}[:-2]"),
        Holds(
            "broadcast(left_batch, right_batch)",
            "the batch axes, {left_batch} and {right_batch}, do not broadcast",
        ),
        Let(rows=f"{a}[-2]", columns=f"{b}[-1]"),
    ]


def _einsum(call: Call) -> Iterator[Problem]:
    equation = call.quote("equation")
    match = _EQUATION.fullmatch(call.attributes["equation"].replace(" ", ""))
    if match is None:
        yield Problem(ATTRIBUTE_VALUE, f"{equation}: it must have the form 'ij,jk->ik'")
        return
    terms, result = match[1].split(","), (match[2] or "").replace(".", "")
    if len(set(result)) != len(result) or not set(result) <= set(match[1]):
        text = "each letter of the result must stand there once, and come from an input"
        yield Problem(ATTRIBUTE_VALUE, f"{equation}: {text}")
    elif len(terms) != len(call.inputs):
        text = f"it has {count_of(len(terms), 'term')} for {count_of(len(call.inputs), 'input')}"
        yield Problem(INPUT_COUNT, f"{equation}: {text}")
    else:
        yield from _einsum_sizes(call, terms)


def _einsum_sizes(call: Call, terms: list[str]) -> Iterator[Problem]:
    fixed: dict[str, tuple[int, int]] = {}
    for index, shape in known_shapes(call):
        before, ellipsis, after = terms[index].partition("...")
        spare = len(shape) - len(before) - len(after)
        if spare < 0 or (spare and not ellipsis):
            yield clash(call, index, index, f"its rank does not fit the term '{terms[index]}'")
            return
        labels = _labels(terms[index], len(shape))
        own: dict[str, Dim] = {}
        for label, size in zip(labels, shape, strict=True):
            if unequal(own.setdefault(label, size), size):
                text = f"the sizes of '{label}', {own[label]} and {size}, differ within one term"
                yield clash(call, index, index, text)
            if isinstance(size, int) and size != 1:
                first, expected = fixed.setdefault(label, (index, size))
                if size != expected:
                    text = f"the sizes of '{label}', {expected} and {size}, differ"
                    yield clash(call, first, index, text)


def _labels(term: str, rank: int) -> list[str]:
    """A name for each axis of an input. Those under the ellipsis count from its end."""
    before, _, after = term.partition("...")
    spare = rank - len(before) - len(after)
    return [*before, *(f"...[{axis}]" for axis in range(-spare, 0)), *after]


def _sizes_by_label(call: Call) -> dict[str, list[Dim]]:
    terms = call.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, list[Dim]] = {}
    for index, shape in known_shapes(call):
        for label, size in zip(_labels(terms[index], len(shape)), shape, strict=True):
            sizes.setdefault(label, []).append(size)
    return sizes


def _broadcasts(call: Call) -> bool:
    """onnx takes the first size of a label, although a later input may broadcast it."""
    return any(1 in sizes and len(set(sizes)) > 1 for sizes in _sizes_by_label(call).values())


def _broadcast_result(call: Call) -> Shape | None:
    if not _broadcasts(call) or len(known_shapes(call)) < len(call.inputs):
        return None
    sizes = _sizes_by_label(call)
    terms, arrow, result = call.attributes["equation"].replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    spare = sum(label.startswith("...") for label in sizes) if "..." in result else 0
    labels = _labels(result, len(result.replace("...", "")) + spare)
    return tuple(reduce(broadcast_dim, sizes[label]) for label in labels)


define("MatMul", *_matmul("A", "B"))
define("MatMulInteger", *_matmul("A", "B"), Shapes(a_zero_point=_PER_ROW, b_zero_point=_PER_COLUMN))
define(
    "QLinearMatMul",
    *_matmul("a", "b"),
    Shapes(a_scale=_PER_ROW, a_zero_point=_PER_ROW),
    Shapes(b_scale=_PER_COLUMN, b_zero_point=_PER_COLUMN),
    Shapes(y_scale=f"[rows] | {SCALAR} | [*_, _, _]", y_zero_point=f"[*y_scale] | {SCALAR}"),
)
define(
    "Gemm",
    Holds("len(A) == 2", "A must be a matrix", when="opset < 29"),
    rank_at_least(1, "A"),
    Holds("len(B) == 2", "B must be a matrix"),
    Let(flipped="len(A) > 1 and transA"),
    Let(rows="A[:-2] + A[-1:] if flipped else A[:-1]", left="A[-2] if flipped else A[-1]"),
    Let(right="B[1] if transB else B[0]"),
    Holds("left == right", _INNER_SIZES_DIFFER),
    Let(product="rows + (B[:1] if transB else B[1:])"),
    Shapes(C="~[*product]"),
    Shapes(when="opset < 7 and not broadcast", C="[*product]"),
    reads_contents="never",
)
define(
    "GroupedMatMul",
    Shapes(input="[tokens, inner]", group_indices="[tokens, selections]"),
    Shapes(when="transB", weights="[groups, columns, inner]"),
    Shapes(when="not transB", weights="[groups, inner, columns]"),
    Shapes(bias="[groups, columns]"),
    Within("group_indices", "0", "groups - 1", "a group", rule=INDEX_OUT_OF_RANGE),
)
define("Einsum", check=_einsum, shape=_broadcast_result, bypasses_onnx=_broadcasts)
define("Det", rank_at_least(2, "X"), Holds("X[-2] == X[-1]", "the matrices must be square"))
