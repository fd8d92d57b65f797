"""Proposers for the operators on strings and tokens."""

from typing import Any

from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.tensors.dtypes import dtype_of


@proposes("RegexFullMatch")
def _match(p: Proposal) -> list[Any]:
    p.set("pattern", p.pick("a|b", "[a-z ]*", ".*[Dd]og.", "(?i)a"))
    return [p.first(0, 3)]


@proposes("StringSplit")
def _split(p: Proposal) -> list[Any]:
    p.vary("delimiter", ",", " ")
    p.vary("maxsplit", 1, 2)
    p.outputs = 2
    # The spec does not say how many parts an empty string has.
    words = p.draft.array("string", p.shape(0, 2))
    words[words == ""] = "a b"
    return [p.given(words, 0.7)]


@proposes("StringNormalizer")
def _normalize(p: Proposal) -> list[Any]:
    p.vary("case_change_action", "LOWER", "UPPER", "NONE")
    p.vary("is_case_sensitive", 0, 1)
    p.vary("stopwords", ["a"], ["b", "the cat"])
    # Other locales need not be installed, and in this one only ASCII has a case.
    p.set("locale", "C")
    words = p.draft.array("string", [*[1] * p.between(0, 1), p.between(1, 5)])
    words[(words == "") | (words == "é")] = "B"
    # onnx's inference wants the 1 of [1, C] stated.
    return [p.draft.input(words, static=True)]


@proposes("TfIdfVectorizer")
def _grams(p: Proposal) -> list[Any]:
    p.vary("min_gram_length", 1, 2)
    p.vary("max_gram_length", 2)
    p.vary("max_skip_count", 0, 1, 2)
    p.vary("mode", "TF", "IDF", "TFIDF")
    p.vary("weights", [0.5, 1.0, 2.0, 3.0])
    p.attributes.update(ngram_counts=[0, 2], ngram_indexes=[0, 1, 2, 3])
    p.set("pool_int64s", [0, 1, 0, 1, 2, 2])
    p.bind(0, dtype_of(p.pick("int32", "int64")))
    return [p.first(1, 2, within=(0, 2))]
