"""Operators on strings and n-grams."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, kernel

# What Python's `re` lacks, or reads in another way than RE2.
_RE2_ONLY = re.compile(r"\[:\^?\w+:\]|\\[pPQCz]|\\x\{|\(\?\w*U|\{,")
_CASES: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}


@kernel("StringConcat")
def _concat(node: KernelNode, x: Array, y: Array) -> Any:
    return np.asarray(np.add(x, y, dtype=object), object)


@kernel("StringSplit")
def _split(node: KernelNode, x: Array) -> tuple[Array, Array]:
    delimiter, limit = node.get("delimiter") or None, node.get("maxsplit", -1)
    if delimiter and "" in x:
        raise NotImplementedError("the spec does not say whether an empty string has one part")
    rows = [(text if delimiter else text.strip()).split(delimiter, limit) for text in x.ravel()]
    width = max(map(len, rows), default=0)
    parts = np.array([row + [""] * (width - len(row)) for row in rows], object)
    return parts.reshape(*x.shape, width), np.reshape([len(row) for row in rows], x.shape)


@kernel("StringNormalizer")
def _normalize(node: KernelNode, x: Array) -> Array:
    fold = str if node["is_case_sensitive"] else str.lower
    change = _CASES[node["case_change_action"]]
    dropped = set(map(fold, node.get("stopwords", ())))
    kept = [text for text in x.ravel() if fold(text) not in dropped]
    if any(len(change(text)) != len(text) for text in kept):
        raise NotImplementedError("the case of one of its letters depends on the locale")
    return np.array([change(text) for text in kept] or [""], object).reshape(*x.shape[:-1], -1)


@kernel("RegexFullMatch")
def _match(node: KernelNode, x: Array) -> Array:
    pattern, texts = node["pattern"], x.ravel().tolist()
    folds_unicode = re.search(r"\(\?\w*i", pattern) and not pattern.isascii()
    if folds_unicode or _RE2_ONLY.search(pattern):
        raise NotImplementedError("its pattern needs RE2")
    try:
        compiled = re.compile(pattern, re.ASCII)
    except re.error as error:
        raise NotImplementedError(f"Python cannot read its pattern ({error})") from error
    return np.reshape([compiled.fullmatch(text) is not None for text in texts], x.shape)


@kernel("TfIdfVectorizer")
def _count_grams(node: KernelNode, x: Array) -> Array:
    pool, starts = node.get("pool_strings") or node["pool_int64s"], node["ngram_counts"]
    grams = [
        tuple(pool[at : at + size])
        for size, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1)
        for at in range(start, end, size)
    ]
    numbers = {gram: number for number, gram in enumerate(grams)}
    rows = np.atleast_2d(x).tolist()
    counts = np.zeros((len(rows), len(grams)))
    for size in range(node["min_gram_length"], node["max_gram_length"] + 1):
        for step in range(1, 2 if size == 1 else node["max_skip_count"] + 2):
            for row, words in zip(counts, rows, strict=True):
                for at in range(len(words) - (size - 1) * step):
                    if (gram := tuple(words[at : at + size * step : step])) in numbers:
                        row[numbers[gram]] += 1
    if node["mode"] != "TF":
        counts = (counts > 0 if node["mode"] == "IDF" else counts) * np.array(
            node.get("weights", 1)
        )
    result = np.zeros((len(rows), max(node["ngram_indexes"]) + 1))
    np.add.at(result.T, node["ngram_indexes"], counts.T)
    return result.reshape(*x.shape[:-1], result.shape[1])
