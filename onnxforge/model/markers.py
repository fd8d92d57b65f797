"""The markers that say a weight was stripped, in the format that Polygraphy reads and writes.

A stripped tensor keeps its name, dims and dtype. Its `raw_data` is present and empty, and its
`doc_string` is `TRT_WEIGHTLESS/`, followed by `SPARSE_2_4` if it had that sparsity. The model's
`doc_string` gains `TRT_WEIGHTLESS`, though older files lack that.
"""

from __future__ import annotations

import re

from onnx import AttributeProto, ModelProto, TensorProto

from onnxforge.model.walk import scopes, tensors
from onnxforge.tensors.encoding import TYPED_FIELDS

MARKER = "TRT_WEIGHTLESS"
_DENSE = f"{MARKER}/"

# Polygraphy only knows 2:4; other patterns are spelt the same way.
_SPARSITY = re.compile(rf"{MARKER}/SPARSE_(\d{{1,4}})_(\d{{1,4}})", re.ASCII)
_MODEL_MARKERS = re.compile(rf"(?:^|-){MARKER}(?:-{MARKER})*\Z")


def has_marker(holder: TensorProto | AttributeProto) -> bool:
    """Whether a tensor or a list attribute carries the marker, with or without values."""
    text = holder.doc_string
    return isinstance(text, str) and (text.startswith(_DENSE) or text == MARKER)


def is_stripped(tensor: TensorProto) -> bool:
    """Whether a tensor's values were taken out.

    The marker alone does not tell: Polygraphy leaves it on the weights that it reconstructs. It
    also leaves the typed field of a tensor that it strips, beside an empty `raw_data`.
    """
    if not has_marker(tensor) or tensor.data_location == TensorProto.EXTERNAL:
        return False
    if tensor.HasField("raw_data"):
        return not tensor.raw_data
    return not any(getattr(tensor, field) for field in TYPED_FIELDS)


def is_stripped_model(model: ModelProto) -> bool:
    """Whether any weight of a model is stripped, whatever the model's own `doc_string` says."""
    if any(is_stripped(site.tensor) for site in tensors(model)):
        return True
    # Only we strip list attributes, and we always mark the model.
    if not has_model_marker(model):
        return False
    attributes = [a for function in model.functions for a in function.attribute_proto]
    attributes += [a for scope in scopes(model) for node in scope.body.node for a in node.attribute]
    return any(map(has_marker, attributes))


def recorded_sparsity(holder: TensorProto | AttributeProto) -> tuple[int, int] | None:
    """The N:M sparsity that a marker records, such as `(2, 4)`, or None for a dense weight."""
    text = holder.doc_string
    match = _SPARSITY.match(text) if isinstance(text, str) else None
    if match is None:
        return None
    kept, group = int(match[1]), int(match[2])
    return (kept, group) if 0 < kept < group else None


def marker(sparsity: tuple[int, int] | None = None) -> str:
    """The `doc_string` of a stripped tensor."""
    if sparsity is None:
        return _DENSE
    return f"{MARKER}/SPARSE_{sparsity[0]}_{sparsity[1]}"


def has_model_marker(model: ModelProto) -> bool:
    """Whether a model's `doc_string` says that it was stripped."""
    text = model.doc_string
    return isinstance(text, str) and _MODEL_MARKERS.search(text) is not None


def mark_model(model: ModelProto) -> None:
    """Add the marker to a model's `doc_string`, once.

    Text that is not UTF-8 cannot be assigned again, so such a model stays unmarked.
    """
    text = model.doc_string
    if isinstance(text, str) and not has_model_marker(model):
        model.doc_string = f"{text}-{MARKER}" if text else MARKER


def unmark_model(model: ModelProto) -> None:
    """Give a model back the `doc_string` that it had before it was stripped."""
    if not has_model_marker(model):
        return
    model.doc_string = _MODEL_MARKERS.sub("", model.doc_string)
    if not model.doc_string:
        model.ClearField("doc_string")
