"""Says what a file is when it is not the model that it should be."""

import re

from google.protobuf.message import DecodeError
from onnx import TensorProto

from onnxforge.system.payloads import Payload
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.encoding import TYPED_FIELDS
from onnxforge.tensors.type_text import describe_tensor

_LFS_POINTER = rb"(\xef\xbb\xbf)?version https://git-lfs"
_LONGEST_LFS_POINTER = 1024
_LARGEST_TENSOR_TO_PARSE = 2**26

_SIGNATURES = (
    (
        _LFS_POINTER,
        "it is a Git LFS pointer; fetch the model itself with 'git lfs pull'",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)",
        "it is an HTML or XML page, perhaps from a failed download or a link to a file's web page",
    ),
    (
        rb"PK(\x03\x04|\x05\x06)",
        "it is a zip archive, as PyTorch checkpoints and .npz files are; unpack or export it first",
    ),
    (rb"\x1f\x8b\x08", "it is compressed with gzip; unpack it first"),
    (rb".{4}ORTM", "it is in onnxruntime's .ort format; use the .onnx file that it was made from"),
    (rb'.{4}\0{4} *\{\s*["}]', "it is a safetensors file, which holds weights but no graph"),
    (rb"GGUF", "it is a GGUF file"),
    (rb".{4}TFL3", "it is a TensorFlow Lite model"),
    (rb"\x93NUMPY", "it is a numpy array (.npy)"),
    (rb"\x89HDF", "it is an HDF5 file"),
    (rb"\x80[\x02-\x05][\x8a\x95c}\]]", "it is a Python pickle"),
)
# Possessive, or a banner of "#" would be split into comments in every possible way.
_TEXT_MODEL = rb'(\xef\xbb\xbf)?\s*(#.*\s*)*+(<\s*ir_version|ir_version\s*:|\{\s*"ir_?[vV]ersion)'


def is_lfs_pointer(content: Payload) -> bool:
    """Tell whether this is the short text that Git LFS leaves in place of a file."""
    return content.size <= _LONGEST_LFS_POINTER and bool(re.match(_LFS_POINTER, content.read()))


def foreign_format(source: Payload) -> str | None:
    """Name the well-known kind of file that `source` is, going by its first bytes."""
    if not source.size:
        return "the file is empty"
    head = bytes(source.read(0, 512))
    for signature, cause in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return cause
    return None


def other_content(source: Payload) -> str | None:
    """Name what a file holds that should be a binary model, if it is text or a lone tensor."""
    head = bytes(source.read(0, 512))
    if re.match(_TEXT_MODEL, head):
        return "it is a model as text; give it the suffix .onnxtxt, .textproto or .json"
    if re.fullmatch(rb"[\t\n\r\x20-\x7e]+", head):
        return f"it is text that starts with {head.strip()[:40].decode()!r}"
    if source.size > _LARGEST_TENSOR_TO_PARSE:
        return None
    try:
        tensor = TensorProto.FromString(bytes(source.read()))
    except DecodeError:
        return None
    has_values = tensor.HasField("raw_data") or any(getattr(tensor, name) for name in TYPED_FIELDS)
    if tensor.data_type in DTYPES and has_values:
        return f"it is a lone TensorProto, {describe_tensor(tensor)}, such as a test's input_0.pb"
    return None
