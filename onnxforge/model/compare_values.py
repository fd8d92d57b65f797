"""Compares two stored tensors, a block at a time, and measures how far their values are apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxforge.model.differences import contrast
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.lazy_model import Model
from onnxforge.model.text_formats import text_format_of
from onnxforge.model.tokens import token_in
from onnxforge.system.payloads import MemoryPayload, Payload
from onnxforge.tensors.dtypes import DTYPES, DType, DTypeKind
from onnxforge.tensors.encoding import TYPED_FIELDS, decode, element_count
from onnxforge.tensors.type_text import describe_tensor
from onnxforge.wording import describe_size

_BLOCK_ELEMENTS = 2**17  # A whole number of bytes in every dtype.
_MOST_ROUNDING_STEPS = 4
_PLACE_OF_DATA = ("location", "offset", "length", "checksum", "basepath")


def tensor_differences(
    old_model: Model, old: TensorProto, new_model: Model, new: TensorProto
) -> Iterator[str]:
    """Say how the type, the values and the storage of a tensor have changed."""
    pair = (old_model, old, new_model, new)
    values = _value_difference(*pair)
    if (old.data_type, old.dims) != (new.data_type, new.dims):
        types = f"{describe_tensor(old)}, now {describe_tensor(new)}"
        yield f"{types}; {values}" if values else types
    elif values:
        yield values
    if storage := _storage_difference(*pair):
        yield storage
    before, after = _unread_fields(old_model, old), _unread_fields(new_model, new)
    for field in sorted(before.keys() | after.keys()):
        if before.get(field) != after.get(field):
            yield f"its {field} differs, which readers ignore beside its {_storage(new_model, new)}"
    if _other_entries(old) != _other_entries(new):
        yield "the further entries of its external data differ"


def _storage_difference(
    old_model: Model, old: TensorProto, new_model: Model, new: TensorProto
) -> str | None:
    """Say how the place of the values has changed, unless that follows from something else."""
    before, after = _storage(old_model, old), _storage(new_model, new)
    forced = not (_has_raw_data(old_model) and _has_raw_data(new_model))
    forced |= before in TYPED_FIELDS and after in TYPED_FIELDS  # Each dtype has its own.
    forced |= bool(old_model.stored_size(old)[1]) != bool(new_model.stored_size(new)[1])
    if before == after or (forced and is_external(old) == is_external(new)):
        return None
    return f"stored in {before}, now in {after}"


def _storage(model: Model, tensor: TensorProto) -> str:
    return model.stored_size(tensor)[0].replace("external_data", "external data")


def _has_raw_data(model: Model) -> bool:
    return model.path is None or text_format_of(model.path) != "onnxtxt"


def _unread_fields(model: Model, tensor: TensorProto) -> dict[str, object]:
    """Return a digest of each field that holds values besides the one that is read."""
    unread: dict[str, object] = {}
    for field in {"raw_data", *TYPED_FIELDS} - {model.stored_size(tensor)[0]}:
        content, token = getattr(tensor, field), token_in(tensor, field)
        if token is not None:
            # The token of a tensor that is yet to be written to a data file is its own values.
            if tensor.external_data or not is_external(tensor):
                unread[field] = model.payloads[token].sha256()
        elif len(content) and field in ("float_data", "double_data"):
            stored = np.array(content, "<f4" if field == "float_data" else "<f8")
            unread[field] = MemoryPayload(stored.tobytes()).sha256()
        elif len(content):
            unread[field] = MemoryPayload(content).sha256() if field == "raw_data" else content[:]
    return unread


def _other_entries(tensor: TensorProto) -> dict[str, str]:
    ignored = _PLACE_OF_DATA if is_external(tensor) else ()
    return {key: value for key, value in external_entries(tensor).items() if key not in ignored}


def _value_difference(
    old_model: Model, old: TensorProto, new_model: Model, new: TensorProto
) -> str | None:
    """Say how many values differ and by how much, where there are as many as before."""
    count = element_count(old)
    is_same_type = (old.data_type, old.dims) == (new.data_type, new.dims)
    was, now = DTYPES.get(old.data_type), DTYPES.get(new.data_type)
    if count != element_count(new):
        return None
    if TensorProto.STRING in (old.data_type, new.data_type):
        return _string_difference(old, new) if was is now else None
    old_data, new_data = old_model.payload(old), new_model.payload(new)
    if was and now and (old_data.size, new_data.size) == (was.raw_size(count), now.raw_size(count)):
        return _measure(old_data, was, new_data, now, count).describe(count)
    if not is_same_type:
        return None
    if old_data.size != new_data.size:
        return f"holds {_amount(old_data)}, now {_amount(new_data)}"
    return None if old_data.sha256() == new_data.sha256() else "its bytes differ"


def _string_difference(old: TensorProto, new: TensorProto) -> str | None:
    before, after = old.string_data, new.string_data
    if len(before) != len(after):
        return f"{len(before):,} strings, now {len(after):,}"
    changed = [(was, now) for was, now in zip(before, after, strict=True) if was != now]
    if not changed:
        return None
    return f"{_changed(len(changed), len(before))}, first {contrast(*changed[0])}"


def _amount(data: Payload) -> str:
    if not data.size:
        return "no values"
    return describe_size(data.size) if data.size < 1024 else f"{data.size:,} B"


def _changed(changed: int, count: int) -> str:
    return f"{changed:,} of {count:,} values differ{'s' if changed == 1 else ''}"


@dataclass
class _Distance:
    """How far apart the values of two tensors are."""

    changed: int = 0
    not_finite: int = 0
    """Of those, how many were or became NaN or infinite."""
    largest: float = 0
    example: str = ""
    """The two values that are `largest` apart."""
    is_rounding: bool = True
    """Whether each is within a few steps of the coarser of the two types."""

    def add(self, old: NDArray[Any], new: NDArray[Any], kinds: set[DTypeKind]) -> None:
        """Count pairs of values that differ."""
        self.changed += old.size
        if kinds <= {"int", "uint", "bool"}:
            self.is_rounding = False
            # Past 2**53 a float would lose the difference.
            is_wide = 8 in (old.itemsize, new.itemsize)
            before, after = (side.astype(object if is_wide else np.int64) for side in (old, new))
            gaps = np.abs(after - before)
        else:
            before, after = (_widened(side, kinds) for side in (old, new))
            finite = np.isfinite(before) & np.isfinite(after)
            self.not_finite += old.size - int(np.count_nonzero(finite))
            gaps = np.where(finite, np.abs(after - before), 0)
            if self.is_rounding:
                steps = np.maximum(_steps(old, before), _steps(new, after))
                self.is_rounding = bool((gaps <= _MOST_ROUNDING_STEPS * steps).all())
        if gaps.size and gaps[worst := gaps.argmax()] > self.largest:
            self.largest, self.example = gaps[worst], f"{old[worst]!s}, now {new[worst]!s}"

    def describe(self, count: int) -> str | None:
        """Say it in words, or return None if no value differs."""
        if not self.changed:
            return None
        parts = [_changed(self.changed, count)]
        if self.largest:
            size = f"{self.largest:.3g}" if isinstance(self.largest, float) else f"{self.largest:,}"
            rounding = "in the last bits, " if self.is_rounding and not self.not_finite else ""
            parts.append(f"{rounding}by up to {size} ({self.example})")
        elif not self.not_finite:
            parts.append("only in the sign of zero")
        if self.not_finite:
            parts.append(f"{self.not_finite:,} with NaN or infinity")
        return ", ".join(parts)


def _widened(values: NDArray[Any], kinds: set[DTypeKind]) -> NDArray[Any]:
    return values.astype(np.complex128 if "complex" in kinds else np.float64)


def _steps(values: NDArray[Any], wide: NDArray[Any]) -> NDArray[Any] | float:
    """Return about the distance from each value to the next of its type. Coarse types get 0."""
    if values.itemsize < 2 or values.dtype.kind in "iu":
        return 0.0
    limits = ml_dtypes.finfo(values.dtype)  # type: ignore[no-untyped-call]
    steps: NDArray[Any] = np.abs(wide) * float(limits.eps) + float(limits.smallest_subnormal)
    return steps


def _measure(old: Payload, was: DType, new: Payload, now: DType, count: int) -> _Distance:
    distance, kinds = _Distance(), {was.kind, now.kind}
    blocks = old.blocks(was.raw_size(_BLOCK_ELEMENTS)), new.blocks(now.raw_size(_BLOCK_ELEMENTS))
    for old_block, new_block in zip(*blocks, strict=True):
        elements = min(_BLOCK_ELEMENTS, count)
        count -= elements
        if was is now and bytes(old_block) == bytes(new_block):
            continue
        before, after = decode(old_block, was, [elements]), decode(new_block, now, [elements])
        with np.errstate(all="ignore"):
            differs = _differs(before, after, kinds)
            distance.add(before[differs], after[differs], kinds)
    return distance


def _differs(old: NDArray[Any], new: NDArray[Any], kinds: set[DTypeKind]) -> NDArray[Any]:
    """Values of one type go by their bits, and those of two types by the numbers that they are."""
    differs: Any
    if old.dtype == new.dtype:
        word = f"u{min(old.itemsize, 8)}"
        differs = (old[:, None].view(word) != new[:, None].view(word)).any(axis=1)
    else:
        before, after = _widened(old, kinds), _widened(new, kinds)
        differs = (before != after) & ~(np.isnan(before) & np.isnan(after))
    return np.asarray(differs)
