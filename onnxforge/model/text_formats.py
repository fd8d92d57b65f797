"""The text forms of a model, chosen by the file's suffix."""

import re
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, helper, parser, printer

from onnxforge.errors import ForgeError
from onnxforge.model import walk
from onnxforge.model.lazy_model import Model
from onnxforge.model.markers import is_stripped_model
from onnxforge.system.limits import MAX_MESSAGE_DEPTH
from onnxforge.tensors.dtypes import DTYPES, DType
from onnxforge.tensors.encoding import TYPED_FIELDS, fill_typed_field, make_tensor

TEXT_SUFFIXES = {
    ".onnxtxt": "onnxtxt",
    ".onnxtext": "onnxtxt",
    ".textproto": "textproto",
    ".txtpb": "textproto",
    ".pbtxt": "textproto",
    ".prototxt": "textproto",
    ".json": "json",
    ".onnxjson": "json",
}

_STRING_COMMENT_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*|[({\[]|[)}\]]', re.DOTALL)


class TextError(Exception):
    """The text is not a model in the format of its suffix."""


def text_format_of(path: Path) -> str | None:
    """Return "onnxtxt", "textproto" or "json", or None for a binary model."""
    return TEXT_SUFFIXES.get(path.suffix.lower())


def parse_text(text: str, form: str) -> ModelProto:
    """Return the model that `text` describes, or raise TextError."""
    try:
        if form == "json":
            return json_format.Parse(text, ModelProto())
        _check_nesting(text)
        if form == "textproto":
            return text_format.Parse(text, ModelProto())
        if "\0" in text:  # onnx's parser would stop there, and drop the rest in silence.
            raise TextError("it holds a zero byte")
        return parser.parse_model(text)
    except (parser.ParseError, json_format.ParseError, text_format.ParseError) as error:
        cause = error.args[0]
        detail = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        raise TextError(" ".join(detail.split())[:400]) from error
    except (DecodeError, ValueError, IndexError, TypeError, RuntimeError, OverflowError) as error:
        # The parsers let these through for numbers out of range and the like.
        raise TextError(f"a value cannot be read ({error})") from error


def _check_nesting(text: str) -> None:
    """onnx's parser recurses in C++, where deep nesting would crash the process."""
    depth = 0
    for match in _STRING_COMMENT_OR_BRACKET.finditer(text):
        depth += (match[0] in "({[") - (match[0] in ")}]")
        if depth > MAX_MESSAGE_DEPTH:
            raise TextError(f"it nests more than {MAX_MESSAGE_DEPTH} deep")


def print_text(model: Model, path: Path) -> tuple[bytes, tuple[str, ...]]:
    """Return the model in the text format of `path`, and warnings about what that loses.

    Tensors that are external in `model.proto` stay so. Text that could not be read back is refused.
    """
    form = text_format_of(path) or ""
    text, lost = print_as(model, form, str(path))
    notes = (f"{path}: the {form} format loses or changes: {lost}",) if lost else ()
    return text.encode() + b"\n", notes


def print_as(model: Model, form: str, label: str) -> tuple[str, str]:
    """Return the model in a text format, and the fields that this loses. Errors name `label`."""
    proto = ModelProto.FromString(b"".join(model.serialized().chunks()))
    try:
        if form == "onnxtxt":
            _refuse_unprintable_values(proto, label)
            _move_to_typed_fields(proto)
        text = _print(proto, form)
        reread = parse_text(text, form)
    except (TextError, ValueError, TypeError, json_format.Error) as error:
        raise ForgeError(
            f"{label}: the {form} format cannot hold this model ({error}); write it as .onnx"
        ) from error
    lost = ", ".join(sorted(set(_lost_fields(proto, reread))))
    if lost and is_stripped_model(proto) and not is_stripped_model(reread):
        lost += "; without these marks, the stripped weights cannot be restored"
    return text.removesuffix("\n"), lost


def _print(proto: ModelProto, form: str | None) -> str:
    if form == "json":
        return json_format.MessageToJson(proto, preserving_proto_field_name=True)
    if form == "textproto":
        return text_format.MessageToString(proto, as_utf8=True)
    with warnings.catch_warnings(action="ignore"):
        return printer.to_text(proto)


def _refuse_unprintable_values(proto: ModelProto, label: str) -> None:
    for site in walk.tensors(proto):
        dtype = DTYPES.get(site.tensor.data_type)
        has_values = any(len(getattr(site.tensor, name)) for name in ("raw_data", *TYPED_FIELDS))
        if dtype is not None and has_values and not _fits_onnxtxt(dtype):
            raise ForgeError(
                f"{label}: .onnxtxt cannot hold tensor '{site.name}', which is {dtype.name}; "
                "write .onnx or .textproto"
            )


@cache
def _fits_onnxtxt(dtype: DType) -> bool:
    """Ask the installed onnx, whose printer leaves out the values of some types."""
    sample = np.full(2, "" if dtype.kind == "string" else 1, dtype.numpy)
    tensor = make_tensor("t", sample, typed_field=True)
    text = printer.to_text(helper.make_graph([], "sample", [], [], [tensor]))
    try:
        return list(parser.parse_graph(text).initializer) == [tensor]
    except parser.ParseError:
        return False


def _move_to_typed_fields(proto: ModelProto) -> None:
    """onnx's printer knows more dtypes there than in `raw_data`, and its parser fills those."""
    for site in walk.tensors(proto):
        tensor = site.tensor
        dtype = DTYPES.get(tensor.data_type)
        if dtype is not None and dtype.bits and tensor.HasField("raw_data"):
            fill_typed_field(tensor, tensor.raw_data)
            tensor.ClearField("raw_data")


def _lost_fields(before: Message, after: Message) -> Iterator[str]:
    """Name each kind of field that differs between a message and what was read back."""
    if before.SerializeToString() == after.SerializeToString():
        return
    kind = before.DESCRIPTOR.name.removesuffix("Proto").lower()
    if _has_unknown_fields(before):
        yield "unknown fields"
    for descriptor, old in before.ListFields():
        new = getattr(after, descriptor.name)
        if isinstance(old, Message):
            yield from _lost_fields(old, new)
        elif descriptor.message_type is not None and len(old) == len(new):
            for old_item, new_item in zip(old, new, strict=True):
                yield from _lost_fields(old_item, new_item)
        elif old != new and repr(old) != repr(new):  # NaN equals nothing, but prints alike.
            yield f"{kind} {descriptor.name}"


def _has_unknown_fields(message: Message) -> bool:
    from google.protobuf.unknown_fields import UnknownFieldSet

    return len(UnknownFieldSet(message)) > 0
