"""Rules on stored tensors: their dims, and whether their values are all there."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import SparseTensorProto, TensorProto

from onnxforge.model import ExternalDataError, Model
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.markers import has_model_marker, is_stripped, is_stripped_model
from onnxforge.model.outline import Body, Node
from onnxforge.model.tokens import TOKEN_PREFIX
from onnxforge.model.walk import TensorSite
from onnxforge.tensors.dtypes import DTYPES, DType, describe_dtype, known_to_onnx
from onnxforge.tensors.encoding import TYPED_FIELDS, element_count
from onnxforge.tensors.type_text import describe_tensor
from onnxforge.validation.checks import CheckContext, Issue, Phase, check, rule
from onnxforge.validation.findings import Rule
from onnxforge.validation.rules.encodings import (
    IRREGULAR_ENCODING,
    bad_bit_pattern,
    irregular_value,
)
from onnxforge.wording import first_few, quoted

_FIELDS = frozenset({"raw_data", *TYPED_FIELDS})
# The bytes of an element, and the top bytes that it has if it is a NaN.
_PLAIN_DTYPES: dict[int, tuple[int, bytes]] = {
    TensorProto.FLOAT: (4, b"\x7f\xff"),
    TensorProto.FLOAT16: (2, b"\x7c\x7d\x7e\x7f\xfc\xfd\xfe\xff"),
    TensorProto.INT8: (1, b""),
    TensorProto.UINT8: (1, b""),
    TensorProto.INT32: (4, b""),
    TensorProto.INT64: (8, b""),
}
_SMALL_ELEMENTS = 1024
_SMALL_RANK = 8

_TensorFault = tuple[Rule, str]


@check(Phase.VALUES, once=True)
def _stored_tensors(main: Body, context: CheckContext) -> Iterator[Issue]:
    """Check every stored tensor. A bad data file is one fault, however many tensors it holds."""
    faults = _TensorFaults(context.model)
    bad_files: dict[tuple[Rule, str], list[Issue]] = {}
    for body in context.outline.bodies:
        nodes: dict[int, Node] = {}
        for site in body.tensors:
            if (fault := faults.of(site)) is None:
                continue
            broken, message = fault
            nodes = nodes or {id(node.proto): node for node in body.nodes}
            at = nodes.get(id(site.node), body)
            issue = Issue(f"{quoted(site.name)} {message}", at, site.name, rule=broken)
            if broken in _EXTERNAL_RULES.values() and broken is not MALFORMED_EXTERNAL_DATA:
                location = external_entries(site.tensor)["location"]
                bad_files.setdefault((broken, location), []).append(issue)
            elif broken.severity == "error":
                yield replace(issue, unsound=site.node.output if site.node else [site.name])
            else:
                yield issue
    for first, *others in bad_files.values():
        names = first_few([quoted(other.tensor or "") for other in others])
        yield replace(first, message=f"{first.message} (so too for {names})") if others else first


class _TensorFaults:
    """Finds the fault of a tensor. Exporters write the same few constants thousands of times."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._known: dict[bytes, _TensorFault | None] = {}

    def of(self, site: TensorSite) -> _TensorFault | None:
        if site.sparse is not None:
            return _fault_of(self._model, site)
        if site.kind != "constant":
            return None if _is_plainly_sound(site.tensor) else _fault_of(self._model, site)
        content = site.tensor.SerializeToString()
        if content not in self._known:
            self._known[content] = _fault_of(self._model, site)
        return self._known[content]


def _is_plainly_sound(tensor: TensorProto) -> bool:
    """Pass the usual small weight at little cost: a graph may have a hundred thousand of them."""
    plain = _PLAIN_DTYPES.get(tensor.data_type)
    data, dims = tensor.raw_data, tensor.dims[:]
    if plain is None or not data or data.startswith(TOKEN_PREFIX) or not tensor.name:
        return False
    # It has a dtype, a name, data and perhaps dims, and must have no other field.
    if len(tensor.ListFields()) != 3 + bool(dims) or len(dims) > _SMALL_RANK:
        return False
    width, nan_bytes = plain
    if len(data) != math.prod(dims) * width or (dims and min(dims) < 0):
        return False
    top_bytes = data[width - 1 :: width] if nan_bytes else b""
    return len(top_bytes.translate(None, nan_bytes)) == len(top_bytes)


MISSING_EXTERNAL_DATA = Rule(
    "missing-external-data",
    "error",
    "file",
    "A tensor's data file does not exist.",
    why="The model file holds only a relative path to the values, so it is of no use when it is "
    "copied or downloaded alone.",
    fix="Put the data file beside the model, or say where it is with `--external-data-dir`.",
)
TRUNCATED_EXTERNAL_DATA = Rule(
    "truncated-external-data",
    "error",
    "file",
    "A data file ends before the values of a tensor do.",
    why="The download or copy was cut short, Git LFS left a pointer in its place, or the file "
    "belongs to another version of the model.",
    fix="Fetch the data file again, or save the model and its data together.",
)
EXTERNAL_DATA_OUTSIDE_FOLDER = Rule(
    "external-data-outside-folder",
    "error",
    "file",
    "A tensor's data lies at an absolute path, or outside the model's folder.",
    why="Such a model could make a reader open any file on its machine, so onnx and onnxruntime "
    "refuse it. Links are fine if they stay under the model's folder, lead to the folder that "
    "the model's own link leads to, or lead to the same repository of a Hugging Face cache.",
    fix="Move the data beside the model, and store a relative location without `..`.",
)
MALFORMED_EXTERNAL_DATA = Rule(
    "malformed-external-data",
    "error",
    "file",
    "An external tensor has no location, or an offset or length that is no number of bytes.",
    why="No reader can tell where its values are.",
    fix="Correct the tensor's `external_data` entries.",
)
_EXTERNAL_RULES = {
    "missing": MISSING_EXTERNAL_DATA,
    "short": TRUNCATED_EXTERNAL_DATA,
    "outside": EXTERNAL_DATA_OUTSIDE_FOLDER,
    "malformed": MALFORMED_EXTERNAL_DATA,
}


def _fault_of(model: Model, site: TensorSite) -> _TensorFault | None:
    try:
        fault = _storage_fault(model, site.tensor)
        if fault is None and site.sparse is not None and not site.is_indices:
            fault = _sparse_fault(model, site.sparse)
        return fault or _encoding_fault(model, site.tensor) or _nan_fault(model, site.tensor)
    except ExternalDataError as error:
        return _EXTERNAL_RULES[error.problem], f"cannot be read: {error.cause}"


PAYLOAD_TOO_SHORT = Rule(
    "payload-too-short",
    "error",
    "file",
    "A tensor holds fewer values than its dims call for.",
    why="A reader that trusts the dims reads past the end of the data. The usual cause is a "
    "dtype or shape that was changed without the values.",
    fix="Store all the values, or correct the dims or the dtype.",
)
PAYLOAD_TOO_LONG = Rule(
    "payload-too-long",
    "error",
    "file",
    "A tensor holds more values than its dims call for.",
    why="onnx's checker lets this pass and onnxruntime refuses it. The usual cause is float64 or "
    "int64 bytes under a narrower dtype, which read as wrong numbers.",
    fix="Convert the values to the tensor's dtype, or correct the dims.",
)


def _size_fault(model: Model, tensor: TensorProto, dtype: DType) -> _TensorFault | None:
    field, held = model.stored_size(tensor)
    count = element_count(tensor)
    typed = field in TYPED_FIELDS
    needed = dtype.field_size(count) if typed else dtype.raw_size(count)
    if held == needed:
        return None
    takes = f"{needed:,}" if needed < 2**64 else "more than 2^64"
    message = (
        f"is {describe_tensor(tensor)}, which takes {takes} {'entries' if typed else 'bytes'}, "
        f"but its {field} holds {held:,}"
    )
    return PAYLOAD_TOO_SHORT if held < needed else PAYLOAD_TOO_LONG, message


NEGATIVE_DIMENSION = Rule(
    "negative-dimension",
    "error",
    "file",
    "A stored tensor or a declared shape has a negative size.",
    why="Some converters write -1 for a size that varies, but ONNX gives it no such meaning. "
    "onnx's inference computes with it as a number.",
    fix="For a size that varies, give a name in `dim_param`, or leave the dimension unset.",
)
MALFORMED_TENSOR = Rule(
    "malformed-tensor",
    "error",
    "file",
    "A tensor has no known dtype, stores its values in the wrong way, or has bad sparse indices.",
    why="Each dtype has one typed field besides `raw_data`, and a tensor uses one place only. "
    "Narrow floats stand in `int32_data` as unsigned bit patterns. "
    "The indices of a sparse tensor are int64, within its dims, and ascending.",
    fix="Make the tensor with `onnx.numpy_helper.from_array`, which picks the right field.",
)


def _storage_fault(model: Model, tensor: TensorProto) -> _TensorFault | None:
    dtype = DTYPES.get(tensor.data_type)
    if dtype is None or not known_to_onnx(dtype):
        kind = describe_dtype(tensor.data_type)
        return MALFORMED_TENSOR, f"has no dtype that the installed onnx knows: it is {kind}"
    if min(tensor.dims, default=0) < 0:
        return NEGATIVE_DIMENSION, f"is {describe_tensor(tensor)}: no size may be negative"
    if is_stripped(tensor):
        return None
    return _field_fault(tensor, dtype) or _size_fault(model, tensor, dtype)


def _encoding_fault(model: Model, tensor: TensorProto) -> _TensorFault | None:
    dtype = DTYPES[tensor.data_type]
    if is_stripped(tensor):
        return None
    if message := bad_bit_pattern(tensor, dtype):
        return MALFORMED_TENSOR, message
    message = irregular_value(model, tensor, dtype)
    return (IRREGULAR_ENCODING, message) if message else None


def _field_fault(tensor: TensorProto, dtype: DType) -> _TensorFault | None:
    used = [f.name for f, content in tensor.ListFields() if f.name in _FIELDS and len(content)]
    # The model layer gives new bytes to an external tensor through its raw_data.
    if is_external(tensor) and (tensor.external_data or not used):
        used.append("external_data")
    if len(used) > 1:
        return MALFORMED_TENSOR, f"has values in {' and in '.join(used)}: it may use only one"
    if used and used[0] != dtype.field and (used[0] in TYPED_FIELDS or dtype.kind == "string"):
        right = dtype.field if dtype.kind == "string" else f"{dtype.field} or raw_data"
        return MALFORMED_TENSOR, f"is {dtype.name}, so its values belong in {right}, not {used[0]}"
    return None


def _sparse_fault(model: Model, sparse: SparseTensorProto) -> _TensorFault | None:
    dims, values, indices = list(sparse.dims), sparse.values, sparse.indices
    if min(dims, default=0) <= 0:
        broken = NEGATIVE_DIMENSION if min(dims, default=0) < 0 else MALFORMED_TENSOR
        return broken, f"is sparse, so it needs dims that are above zero, not {dims}"
    if len(values.dims) != 1:
        return MALFORMED_TENSOR, f"is sparse, so its values need one axis, not {len(values.dims)}"
    count = values.dims[0]
    if not sparse.HasField("indices"):
        return (MALFORMED_TENSOR, "is sparse, but has no indices") if count else None
    if not _is_readable(model, indices):
        return None
    shapes = ([count], [count, len(dims)])
    if indices.data_type != TensorProto.INT64 or list(indices.dims) not in shapes:
        return MALFORMED_TENSOR, (
            f"is sparse with {count} values, so its indices must be int64[{count}] or "
            f"int64[{count},{len(dims)}], not {describe_tensor(indices)}"
        )
    return _index_fault(model, indices, dims) if count else None


def _is_readable(model: Model, tensor: TensorProto) -> bool:
    try:
        return not is_stripped(tensor) and _storage_fault(model, tensor) is None
    except ExternalDataError:
        return False  # The tensor gets a finding of its own.


def _index_fault(model: Model, indices: TensorProto, dims: list[int]) -> _TensorFault | None:
    rows = model.array(indices).reshape(indices.dims[0], -1)
    limits = dims if len(indices.dims) == 2 else [element_count(TensorProto(dims=dims))]
    for column, limit in zip(rows.T, limits, strict=True):
        if int(column.min()) < 0 or int(column.max()) >= limit:
            return MALFORMED_TENSOR, f"has sparse indices outside its dims, {dims}"
    ascending = np.zeros(len(rows) - 1, np.bool_)
    for steps in np.diff(rows, axis=0).T[::-1]:
        ascending = (steps > 0) | ((steps == 0) & ascending)
    if not ascending.all():
        return MALFORMED_TENSOR, "has sparse indices that repeat or are not in ascending order"
    return None


NAN_CONSTANT = Rule(
    "nan-constant",
    "warning",
    "usage",
    "A constant of at most 1,024 elements holds NaN.",
    why="NaN spreads to every result that it touches. In a scale, a bias or a limit it usually "
    "comes from an overflow or a failed calibration. Infinities are common in masks, and pass.",
    fix="Find the step that made the value. Ignore the rule if the NaN is meant.",
)


def _nan_fault(model: Model, tensor: TensorProto) -> _TensorFault | None:
    if DTYPES[tensor.data_type].kind not in ("float", "complex") or len(tensor.dims) > _SMALL_RANK:
        return None
    if not 0 < element_count(tensor) <= _SMALL_ELEMENTS or is_stripped(tensor):
        return None
    values = model.array(tensor)
    with np.errstate(invalid="ignore"):
        count = np.count_nonzero(np.isnan(values))
    if count:
        return NAN_CONSTANT, f"is {describe_tensor(tensor)}, and {count} of its values are NaN"
    return None


@rule(
    "stripped-weights",
    "warning",
    "usage",
    "The model's weights have been stripped.",
    why="It cannot run as it is. Its types, shapes and structure are still checked.",
    fix="Fill the weights in with `onnxforge restore-weights`.",
    phase=Phase.VALUES,
    once=True,
)
def stripped_weights(main: Body, context: CheckContext) -> Iterator[Issue]:
    outline = context.outline
    stripped = sum(is_stripped(site.tensor) for body in outline.bodies for site in body.tensors)
    if stripped or (has_model_marker(outline.proto) and is_stripped_model(outline.proto)):
        count = f"{stripped:,} of its tensors" if stripped else "its weights"
        yield Issue(
            f"the values of {count} are stripped: restore-weights makes the model run again"
        )
