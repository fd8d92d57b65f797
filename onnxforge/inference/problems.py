"""What inference says about a node."""

from __future__ import annotations

from dataclasses import dataclass

from onnxforge.inference.facts import ValueFacts

UNKNOWN_OPERATOR = "unknown-operator"
DEPRECATED_OPERATOR = "deprecated-operator"
INPUT_COUNT = "wrong-input-count"
OUTPUT_COUNT = "wrong-output-count"
MISSING_ATTRIBUTE = "missing-attribute"
UNKNOWN_ATTRIBUTE = "unknown-attribute"
ATTRIBUTE_TYPE = "wrong-attribute-type"
ATTRIBUTE_VALUE = "bad-attribute-value"
TYPE_MISMATCH = "type-mismatch"
SHAPE_MISMATCH = "shape-mismatch"
INDEX_OUT_OF_RANGE = "index-out-of-range"
OPERAND_VALUE = "bad-operand-value"

RULES = (
    UNKNOWN_OPERATOR,
    DEPRECATED_OPERATOR,
    INPUT_COUNT,
    OUTPUT_COUNT,
    MISSING_ATTRIBUTE,
    UNKNOWN_ATTRIBUTE,
    ATTRIBUTE_TYPE,
    ATTRIBUTE_VALUE,
    TYPE_MISMATCH,
    SHAPE_MISMATCH,
    INDEX_OUT_OF_RANGE,
    OPERAND_VALUE,
)


@dataclass(frozen=True, slots=True)
class Problem:
    """One fault of a node. The message leaves the node's name and place to the caller."""

    rule: str
    message: str


@dataclass(frozen=True, slots=True)
class Inference:
    """A node's outputs, which are unknown if it has problems.

    `checked` is false when there is no schema to check the node against, as for a custom operator.
    """

    outputs: tuple[ValueFacts, ...]
    problems: tuple[Problem, ...] = ()
    checked: bool = True
