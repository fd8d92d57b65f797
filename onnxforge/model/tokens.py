"""Tokens: the short stand-ins that a proto holds where a large payload belongs.

A token sits in the very field that held the payload, so it moves and is copied with its tensor, and
putting the payload back restores the file byte for byte. It is printable ASCII, which is never a
NaN when `float_data` or `double_data` holds it. Tokens never reach a file.
"""

import itertools
import os
import struct

from onnx import TensorProto

LAZY_SIZE = 1024
"""Payloads of this many bytes or more stay out of the proto."""

SMALL_TENSOR_BYTES = 2**14
"""Below this, a payload stays in the proto all the same where that saves much work."""

MAX_KEPT_BYTES = 2**26
"""The most that such payloads may take together."""

TOKEN_SIZE = 32

# Random, so that no file can hold a token by chance or by design.
TOKEN_PREFIX = os.urandom(10).hex().encode()

LAZY_FIELDS = {"raw_data": "", "float_data": "<8f", "double_data": "<4d"}
"""The fields whose bytes on the wire are those of `raw_data`, with the layout of a token there."""

_serial_numbers = itertools.count()


def new_token() -> bytes:
    """Return a token that no other model in this process uses."""
    return b"%s%012x" % (TOKEN_PREFIX, next(_serial_numbers))


def put_token(tensor: TensorProto, field: str, token: bytes) -> None:
    """Make an empty field of the tensor hold `token`."""
    if field == "raw_data":
        tensor.raw_data = token
    else:
        getattr(tensor, field).extend(struct.unpack(LAZY_FIELDS[field], token))


def token_in(tensor: TensorProto, field: str) -> bytes | None:
    """Return the token that this field of the tensor holds, if it holds one."""
    if field not in LAZY_FIELDS:
        return None
    content = getattr(tensor, field)
    if field != "raw_data":
        if len(content) != int(LAZY_FIELDS[field][1]):
            return None
        content = struct.pack(LAZY_FIELDS[field], *content)
    return content if len(content) == TOKEN_SIZE and content.startswith(TOKEN_PREFIX) else None
