"""Reads and describes one case in the layout of ONNX's backend tests.

A folder holds `model.onnx`, any number of `test_data_set_<n>/` with `input_<i>.pb` and
`output_<i>.pb`, and a `data.json` with the tolerances.
"""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from onnx import TypeProto, ValueInfoProto

from onnxforge.errors import ForgeError, file_errors, labelled
from onnxforge.model import Model
from onnxforge.model.descriptions import operator_names
from onnxforge.model.index import Case, parse_case
from onnxforge.model.opsets import opsets
from onnxforge.model.walk import tensors
from onnxforge.system.text_files import read_text
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.testdata.runtime_values import (
    DataSet,
    RuntimeValue,
    decode_value,
    message_type_of,
)
from onnxforge.wording import as_text, count_of

MODEL_FILE = "model.onnx"
TOLERANCES_FILE = "data.json"

_DATA_SET = re.compile(r"test_data_set_?(\d*)")


def data_set_names(count: int) -> tuple[str, ...]:
    """Return the folders that `data_files` puts this many data sets in."""
    return tuple(f"test_data_set_{number}" for number in range(count))


def described(case: Case, model: Model) -> Case:
    """Return the case with the operators, dtypes and opset of its model."""
    proto = model.proto
    numbers = {site.tensor.data_type for site in tensors(proto)}
    numbers |= {_element_dtype(info.type) for info in (*proto.graph.input, *proto.graph.output)}
    return replace(
        case,
        operators=tuple(sorted(operator_names(proto))),
        dtypes=tuple(sorted(DTYPES[number].name for number in numbers if number in DTYPES)),
        opset=opsets(proto).get(""),
    )


def _element_dtype(declared: TypeProto) -> int:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _element_dtype(getattr(declared, kind).elem_type)
    if kind == "map_type":
        return _element_dtype(declared.map_type.value_type)
    return declared.tensor_type.elem_type or declared.sparse_tensor_type.elem_type


def tolerances_file(case: Case) -> bytes:
    """Return the content of `data.json`. onnx's runner reads `rtol` and `atol` from it."""
    stored = {"rtol": case.rtol, "atol": case.atol, "random": case.random}
    return (json.dumps(stored, indent=2) + "\n").encode()


def data_sets_in(folder: Path) -> tuple[str, ...]:
    """Return the names of the data sets in a folder, by their numbers."""
    with file_errors("read", folder):
        found = [_DATA_SET.fullmatch(path.name) for path in folder.iterdir() if path.is_dir()]
    return tuple(name for _, name in sorted((int(m[1] or 0), m[0]) for m in found if m))


def read_case(folder: Path) -> Case:
    """Return the case in a folder, with its paths relative to it. The model is not opened.

    It is `model.onnx`, or else the only `.onnx` file.
    """
    data = data_sets_in(folder)
    models = sorted(path.name for path in folder.glob("*.onnx") if not path.name.startswith("."))
    if MODEL_FILE not in models and len(models) != 1:
        among = f", but {count_of(len(models), 'other model')}" if models else ""
        raise ForgeError(f"{folder}: it holds no {MODEL_FILE}{among}")
    case = Case(MODEL_FILE if MODEL_FILE in models else models[0], data)
    path = folder / TOLERANCES_FILE
    return with_stored_tolerances(case, path) if path.is_file() else case


def with_stored_tolerances(case: Case, path: Path) -> Case:
    """Return the case with the tolerances and `random` of a `data.json`, or else onnx's own."""
    try:
        fields = json.loads(read_text(path))
        if not isinstance(fields, dict):
            raise ValueError("the top level must be an object")
        ours = {name: fields[name] for name in ("rtol", "atol", "random") if name in fields}
        stored = parse_case(path.parent.name, {"model": case.model, **ours})
    except (ValueError, RecursionError) as error:
        raise ForgeError(f"{path} is not valid: {error}") from error
    return replace(case, rtol=stored.rtol, atol=stored.atol, random=stored.random)


def read_data_set(model: Model, folder: Path) -> DataSet:
    """Read one `test_data_set_<n>`. Its outputs may be missing, in part or all.

    A file belongs to the input or output whose name it stores, and otherwise to the one at its
    position, where inputs with an initializer come last.
    """
    graph = model.proto.graph
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(sparse.values.name for sparse in graph.sparse_initializer)
    fed_first = sorted(graph.input, key=lambda info: info.name in stored)
    inputs = _read_side(folder, "input", fed_first)
    for info in graph.input:
        if info.name not in inputs and info.name not in stored:
            raise ForgeError(f"{folder}: it has no file for the input '{as_text(info.name)}'")
    outputs = _read_side(folder, "output", graph.output)
    return DataSet(
        {info.name: inputs[info.name] for info in graph.input if info.name in inputs},
        {info.name: outputs[info.name] for info in graph.output if info.name in outputs},
    )


def _read_side(folder: Path, side: str, infos: Sequence[ValueInfoProto]) -> dict[str, RuntimeValue]:
    with file_errors("read", folder):
        found = [re.fullmatch(rf"{side}_(\d+)\.pb", name) for name in os.listdir(folder)]
    by_kind: dict[Any, dict[str, ValueInfoProto]] = {}
    for info in infos:
        by_kind.setdefault(message_type_of(info.type), {})[info.name] = info
    values: dict[str, RuntimeValue] = {}
    for position, name in sorted((int(match[1]), match[0]) for match in found if match):
        path = os.path.join(folder, name)  # pathlib would double the cost of a small file.
        with file_errors("read", path), open(path, "rb", buffering=0) as file:
            content = file.read()
        with labelled(path):
            at_position = infos[position] if position < len(infos) else None
            if (owner := _named_in(content, by_kind) or at_position) is None:
                raise ForgeError(f"the model has only {count_of(len(infos), side)}")
            if owner.name in values and (at_position is None or at_position.name != owner.name):
                raise ForgeError(f"it is a second file for the {side} '{as_text(owner.name)}'")
            values[owner.name] = decode_value(content, owner.type)
    return values


def _named_in(
    content: bytes, by_kind: dict[Any, dict[str, ValueInfoProto]]
) -> ValueInfoProto | None:
    """Return the input or output that a file names. A file does not say its own kind."""
    for message_type, infos in by_kind.items():
        with suppress(DecodeError):
            if infos and (info := infos.get(message_type.FromString(content).name)):
                return info
    return None
