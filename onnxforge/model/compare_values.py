"""Compares the values of two tensors of one type, a block at a time."""

import numpy as np
from onnx import TensorProto

from onnxforge.model.external import is_external
from onnxforge.model.lazy_model import Model
from onnxforge.model.text_formats import text_format_of
from onnxforge.system.payloads import Payload
from onnxforge.tensors.dtypes import DTYPES, DType
from onnxforge.tensors.encoding import decode, element_count
from onnxforge.wording import describe_size

# A whole number of elements of every dtype, 6-bit ones included.
_BLOCK_SIZE = 3 * 2**18


def storage_difference(
    old_model: Model, old: TensorProto, new_model: Model, new: TensorProto
) -> str | None:
    """Say how the place of the values has changed, unless the file format left no choice."""
    before, after = _storage(old_model, old), _storage(new_model, new)
    forced = not (_has_raw_data(old_model) and _has_raw_data(new_model))
    if before == after or (forced and is_external(old) == is_external(new)):
        return None
    return f"stored in {before}, now in {after}"


def _storage(model: Model, tensor: TensorProto) -> str:
    return model.stored_size(tensor)[0].replace("external_data", "external data")


def _has_raw_data(model: Model) -> bool:
    return model.path is None or text_format_of(model.path) != "onnxtxt"


def value_differences(
    old_model: Model, old: TensorProto, new_model: Model, new: TensorProto
) -> str | None:
    """Say how many values differ, by their bits, or return None if none does."""
    dtype = DTYPES.get(old.data_type)
    if dtype is not None and dtype.kind == "string":
        before, after = old.string_data, new.string_data
        if len(before) != len(after):
            return f"{len(before):,} strings, now {len(after):,}"
        changed = sum(was != now for was, now in zip(before, after, strict=True))
        return _changed(changed, len(before))
    old_data, new_data = old_model.payload(old), new_model.payload(new)
    if old_data.size != new_data.size:
        return f"holds {_amount(old_data)}, now {_amount(new_data)}"
    count = element_count(old)
    if dtype is None or count < 0 or dtype.raw_size(count) != old_data.size:
        return None if old_data.sha256() == new_data.sha256() else "its bytes differ"
    return _changed(_count_changed(old_data, new_data, dtype, count), count)


def _amount(data: Payload) -> str:
    if not data.size:
        return "no values"
    return describe_size(data.size) if data.size < 1024 else f"{data.size:,} B"


def _changed(changed: int, count: int) -> str | None:
    if not changed:
        return None
    return f"{changed:,} of {count:,} values differ{'s' if changed == 1 else ''}"


def _count_changed(old: Payload, new: Payload, dtype: DType, count: int) -> int:
    changed = 0
    for before, after in zip(old.blocks(_BLOCK_SIZE), new.blocks(_BLOCK_SIZE), strict=True):
        elements = min(len(before) * 8 // dtype.bits, count)
        count -= elements
        if bytes(before) == bytes(after):
            continue
        word = f"u{min(dtype.numpy.itemsize, 8)}"
        was, now = (decode(block, dtype, [elements, 1]).view(word) for block in (before, after))
        changed += int(np.count_nonzero((was != now).any(axis=1)))
    return changed
