"""Holds our readers against protobuf's own, on mutated files.

The tests run a short slice. For a longer run: `python -m tests.model.fuzzing SECONDS [FIRST_SEED]`.
"""

import itertools
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, printer

from onnxforge.errors import ForgeError
from onnxforge.model import load_model, walk
from onnxforge.model.compare import differences
from tests.model.helpers import adder, tensors_everywhere

BINARY = tensors_everywhere().SerializeToString()
SMALL = adder(count=2)
TEXTS = {
    ".json": (json_format.MessageToJson(SMALL), json_format.Parse),
    ".textproto": (text_format.MessageToString(SMALL), text_format.Parse),
    ".onnxtxt": (printer.to_text(SMALL), None),
}
FRAGMENTS = [
    '"',
    "{",
    "}",
    "[",
    "(",
    "<",
    "\\",
    "-",
    "1e999",
    "9" * 30,
    "null",
    "\0",
    "é",
    "#",
    ",",
]


def varint(value, padding=0):
    """Encode a number, with needless bytes after it as a writer may leave them."""
    digits = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    digits += [0] * padding
    return bytes([digit | 0x80 for digit in digits[:-1]] + digits[-1:])


def read_varint(data, position):
    end = next(index for index in range(position, len(data)) if data[index] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data[position:end])), end


def split_fields(data):
    """Return (number, wire type, content) for each field of a message that protobuf wrote."""
    position = 0
    while position < len(data):
        tag, position = read_varint(data, position)
        if tag & 7 == 2:
            size, position = read_varint(data, position)
        elif tag & 7 == 0:
            size = read_varint(data, position)[1] - position
        else:
            size = {1: 8, 5: 4}[tag & 7]
        yield tag >> 3, tag & 7, data[position : position + size]
        position += size


def reencode(data, descriptor, rng, chance):
    """Write a message again as other writers might: repeated, split, unpacked, with extras."""

    def field(number, wire_type, content):
        length = varint(len(content), rng.random() < chance) if wire_type == 2 else b""
        return varint(number << 3 | wire_type, rng.random() < chance) + length + content

    pieces = []
    for number, wire_type, content in split_fields(data):
        known = descriptor.fields_by_number[number]
        if known.message_type is not None:
            content = reencode(content, known.message_type, rng, chance)
        pieces.append(field(number, wire_type, content))
        if rng.random() >= chance:
            continue
        if known.name == "float_data":
            pieces.append(field(number, 5, content[:4]))
        elif rng.random() < 0.5:
            pieces.append(pieces[-1])
        else:
            extras = [
                field(99, 2, rng.randbytes(rng.choice([0, 2000]))),
                field(number, 3, pieces[-1] + varint(number << 3 | 4)),
                field(number, 1, bytes(8)),
                field(number, wire_type, b"" if wire_type == 2 else content),
            ]
            pieces.append(rng.choice(extras))
    if rng.random() < chance:
        rng.shuffle(pieces)
    return b"".join(pieces)


def damage(data, rng):
    """Change a few bytes, mostly in the headers just before a tensor's name or values."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        anchor = data.find(rng.choice([b"\x4a\x80\x10", b"\x22\x80\x10"]), rng.randrange(len(data)))
        at = max(anchor + rng.randint(-40, 3), 0)
        data[at : at + rng.choice([0, 1, 1, 1, 2])] = rng.randbytes(rng.choice([0, 1, 1, 1, 2]))
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def check_binary(seed):
    """Return whether protobuf took the mutant, having checked that we did just the same."""
    rng = random.Random(seed)
    data = reencode(BINARY, ModelProto.DESCRIPTOR, rng, rng.choice([0, 0.01, 0.1]))
    if rng.random() < 0.5:
        data = damage(data, rng)
    try:
        expected = ModelProto.FromString(data)
    except DecodeError:
        expected = None
    try:
        model = load_model(data)
    except ForgeError:
        assert expected is None or not (expected.opset_import and expected.HasField("graph")), seed
        return False
    assert expected is not None, seed
    assert bytes(model.serialized().read()) == data, seed
    # An edit takes the other way out, through protobuf's own writer.
    model.proto.model_version = expected.model_version = 7
    assert bytes(model.serialized().read()) == expected.SerializeToString(), seed
    for ours, theirs in zip(walk.tensors(model.proto), walk.tensors(expected), strict=True):
        if theirs.tensor.raw_data and theirs.tensor.data_type == TensorProto.FLOAT:
            with suppress(ForgeError):
                assert bytes(model.payload(ours.tensor).read()) == theirs.tensor.raw_data, seed
    with suppress(ForgeError):
        assert differences(model, load_model(expected)) == [], seed
    return True


def check_text(seed, folder):
    """Return whether we took the mutant, having checked that protobuf's parser agrees."""
    rng = random.Random(seed)
    suffix = rng.choice(sorted(TEXTS))
    text, parse = TEXTS[suffix]
    at = rng.randrange(len(text))
    text = text[:at] + rng.choice([*FRAGMENTS, " ", ""]) + text[at + rng.choice([0, 1, 5]) :]
    path = Path(folder, f"m{suffix}")
    path.write_text(text, "utf-8")
    try:
        ours = load_model(path).to_proto()
    except ForgeError:
        ours = None
    if parse is not None:
        theirs = ModelProto()
        try:
            parse(text, theirs)
        except Exception:
            theirs.Clear()
        assert ours == (theirs if theirs.HasField("graph") else None), seed
    return ours is not None


def main(seconds, first_seed=0):
    deadline = time.monotonic() + seconds
    accepted = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.count(first_seed):
            accepted += check_binary(seed) + check_text(seed, folder)
            if time.monotonic() > deadline:
                break
    print(f"{2 * (seed + 1 - first_seed):,} files, {accepted:,} of them models: no disagreement")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or [600]))
