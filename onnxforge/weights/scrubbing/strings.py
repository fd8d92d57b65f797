"""The text that a model computes with: labels, vocabularies and string tensors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from onnx import AttributeProto, TensorProto

from onnxforge.operators import OperatorKey
from onnxforge.operators.schemas import Operator, find_onnxruntime_operator, find_operator
from onnxforge.operators.table import LATEST
from onnxforge.weights.analysis import Analysis
from onnxforge.weights.scrubbing.name_map import NameMap
from onnxforge.weights.scrubbing.notes import attributes_in

# A known operator's other string attributes choose what it does, as `mode` and `equation` do.
_DATA = re.compile(r".*strings?|string_vocabulary|stopwords")
_PATTERNS = ("pattern", "delimiter", "separators", "tokenexp", "pad_value")
# They wrap a compiled model, and their attributes are its bytes and paths.
_OPAQUE_OPERATORS = ("EPContext", "Snpe")
# The parts of a regular expression that have letters or digits and spell no word.
_SYNTAX = re.compile(rb"\\[bBdDsSwWnrt]|a-z|A-Z|0-9|\{\d,?\d?\}|\(\?[imsu]\)")
_WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]")
_STRING_TYPES = (AttributeProto.STRING, AttributeProto.STRINGS, AttributeProto.UNDEFINED)


def is_custom(key: OperatorKey) -> bool:
    """Whether neither onnx nor onnxruntime defines an operator."""
    return not _versions(key)


@lru_cache(maxsize=4096)
def _versions(key: OperatorKey) -> list[Operator]:
    """An operator's newest version and its first, which may have other settings."""
    found = [find_operator(key.name, key.domain, opset) for opset in (LATEST, 1)]
    if not any(found):
        found = [find_onnxruntime_operator(key.name, key.domain, LATEST)]
    return [operator for operator in found if operator]


def find_text(analysis: Analysis) -> Iterator[bytes]:
    """Yield each string of the model that is data, and not a setting."""
    for attribute in _data_attributes(analysis):
        yield from (attribute.s, *attribute.strings)
    for tensor in _tensors(analysis):
        yield from tensor.string_data


def scrub_text(analysis: Analysis, names: NameMap) -> None:
    """Replace what `find_text` finds. Equal strings stay equal, and others stay apart."""
    for attribute in _data_attributes(analysis):
        attribute.strings[:] = [names.text(text) for text in attribute.strings]
        if attribute.s:
            attribute.s = names.text(attribute.s)
    for tensor in _tensors(analysis):
        tensor.string_data[:] = [names.text(text) for text in tensor.string_data]
        if tensor.data_type == TensorProto.STRING and tensor.raw_data:
            tensor.ClearField("raw_data")  # No reader takes strings from there.


def _tensors(analysis: Analysis) -> Iterator[TensorProto]:
    tensors = (site.tensor for body in analysis.outline.all_bodies for site in body.tensors)
    return (t for t in tensors if t.string_data or t.data_type == TensorProto.STRING)


def _data_attributes(analysis: Analysis) -> Iterator[AttributeProto]:
    # The flat nodes have the attributes of calls bound, so a setting is found where it is written.
    settings = {
        id(attribute)
        for node in analysis.nodes
        for name, attribute in node.attributes.items()
        if attribute.type in _STRING_TYPES and _is_setting(node.key, name, attribute)
    }
    for body in analysis.outline.all_bodies:
        for attribute in attributes_in(body):
            if (attribute.s or attribute.strings) and id(attribute) not in settings:
                yield attribute


def _is_setting(key: OperatorKey, name: str, attribute: AttributeProto) -> bool:
    if is_custom(key) or key.name in _OPAQUE_OPERATORS or _DATA.fullmatch(str(name)):
        return False
    if name in _PATTERNS:
        return not any(_WORD.search(_SYNTAX.sub(b"", s)) for s in (attribute.s, *attribute.strings))
    return any(name in operator.attribute_types for operator in _versions(key))
