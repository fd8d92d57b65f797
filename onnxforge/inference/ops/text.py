"""Operators on strings and tokens."""

import re

from onnxforge.inference.attribute_values import NOT_NEGATIVE, POSITIVE, words
from onnxforge.inference.call import Call
from onnxforge.inference.facts import ValueFacts
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import open_size_in
from onnxforge.inference.problems import ATTRIBUTE_VALUE
from onnxforge.inference.rows import Holds, Shapes

# Quoted text, an escape, a class of characters, a look-around, or any one character.
_PATTERN_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*+\]|\(\?<?[=!]|.", re.DOTALL
)
_NOT_IN_RE2 = ("(?=", "(?!", "(?<=", "(?<!")


def _one_row(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx refuses a symbol for the size that must be 1."""
    shape = value.shape or ()
    return value._replace(shape=(1, shape[1])) if len(shape) == 2 else value


def _unbalanced(call: Call) -> str | None:
    """Find the faults of a pattern that do not depend on the dialect."""
    pattern, depth = call.attributes.get("pattern") or "", 0
    for token in _PATTERN_TOKEN.findall(pattern):
        depth += {"(": 1, ")": -1}.get(token, 0)
        if depth < 0 or token in ("[", "\\"):
            return f"{call.quote('pattern')}: it has a stray {token}"
        if token in _NOT_IN_RE2:
            return f"{call.quote('pattern')}: RE2, whose syntax the spec asks for, has no {token}"
    return f"{call.quote('pattern')}: a ( is not closed" if depth else None


define("RegexFullMatch", doubts=_unbalanced)
define(
    "StringNormalizer",
    Shapes(X="[words] | [1, words]"),
    attributes={"case_change_action": words("LOWER UPPER NONE")},
    adapters={0: _one_row},
    misjudged=open_size_in(0),
)
define(
    "TfIdfVectorizer",
    Shapes(X="[tokens] | [batch, tokens]"),
    Holds("min_gram_length <= max_gram_length", "the range is empty", rule=ATTRIBUTE_VALUE),
    attributes={
        "mode": words("TF IDF TFIDF"),
        "min_gram_length": POSITIVE,
        "max_gram_length": POSITIVE,
        "max_skip_count": NOT_NEGATIVE,
        "ngram_counts": NOT_NEGATIVE,
        "ngram_indexes": NOT_NEGATIVE,
    },
)
