"""Reads from an Einsum's equation which axes are summed over."""

from __future__ import annotations

from onnxforge.weights.dataflow import FlatNode
from onnxforge.wording import as_text


def operand_terms(node: FlatNode) -> tuple[list[str], str]:
    """The labels of each operand, with one dot for an ellipsis, and the labels that are summed."""
    equation = as_text(node.attributes["equation"].s) if "equation" in node.attributes else ""
    operands, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    shared = {label for label in operands if label.isalpha() and operands.count(label) > 1}
    return operands.split(","), "".join(shared - set(result) if arrow else shared)


def axis_of(label: str, term: str) -> int:
    """The axis that has a label, counted from the end if it follows an ellipsis."""
    place = term.index(label)
    return place - len(term) if "." in term[:place] else place


def contracted_axis(node: FlatNode, position: int) -> int | None:
    """The last axis of an operand that is multiplied with another operand's and summed."""
    terms, summed = operand_terms(node)
    term = terms[position] if position < len(terms) else ""
    labels = [label for label in term if label in summed and term.count(label) == 1]
    return axis_of(labels[-1], term) if labels else None
