"""Writes `repro.py`, which shows a failure with numpy, onnx and the runtime alone."""

import os
from collections.abc import Iterable

from onnx import ValueInfoProto

from onnxforge.backends.choice import ChosenRuntime
from onnxforge.backends.command import CommandBackend, split_command
from onnxforge.backends.python_runtime import PythonBackend
from onnxforge.reduce import repro_parts
from onnxforge.reduce.failing_command import FailingCommand
from onnxforge.reduce.shrinking import FailingCase
from onnxforge.tensors.dtypes import DTYPES, is_foreign_to_numpy
from onnxforge.wording import as_text

_HEAD = '''\
"""Runs model.onnx on test_data_set_0. It exits with 0 only if the failure is gone."""

{imports}
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).absolute().parent
MODEL = str(HERE / "model.onnx")
'''


def repro_script(found: FailingCase, runtime: ChosenRuntime) -> str:
    """Return the script. Every name, path and message is in it as a literal."""
    graph, backend = found.model.proto.graph, runtime.backend
    settings: dict[str, object] = {
        "FAILURE": f"{found.verdict.status}: {found.verdict.message}",
        "INPUTS": _kinds(info for info in graph.input if info.name in found.data_set.inputs),
    }
    imports = ["os", "sys"]
    parts = [repro_parts.READ]
    if isinstance(backend, FailingCommand | CommandBackend):
        imports += ["re", "shutil", "subprocess", "tempfile"]
        is_exec = isinstance(backend, CommandBackend)
        words = split_command(backend.command, "--exec" if is_exec else "--fails")
        settings |= {"COMMAND": words, "FOLDER": os.getcwd(), "TIME_LIMIT": runtime.time_limit}
        parts.append(repro_parts.EXEC if is_exec else repro_parts.FAILS)
    else:
        settings["OPTIONS"] = dict(runtime.options)
        if isinstance(backend, PythonBackend):
            settings |= {"RUNTIME": backend.import_name, "FOLDER": os.getcwd()}
            parts.append(repro_parts.PYTHON)
        elif backend.name == "onnxruntime" and _has_foreign_dtypes([*graph.input, *graph.output]):
            parts.append(repro_parts.ONNXRUNTIME_PACKED)
        else:
            parts.append(repro_parts.BUILT_IN[backend.name])
        if found.verdict.status == "timeout":
            imports.append("faulthandler")
            settings["TIME_LIMIT"] = runtime.time_limit
            parts.append("\nfaulthandler.dump_traceback_later(TIME_LIMIT, exit=True)\n")
    if not isinstance(backend, FailingCommand):
        settings |= {
            "OUTPUTS": _kinds(graph.output),
            "HAS_EXPECTED": bool(found.data_set.outputs),
            "RTOL": found.case.rtol,
            "ATOL": found.case.atol,
            "RANDOM": found.case.random,
        }
        parts.append(repro_parts.COMPARE)
    head = _HEAD.format(imports="\n".join(f"import {name}" for name in sorted(imports)))
    literals = "".join(f"{name} = {_literal(value)}\n" for name, value in settings.items())
    return "\n".join([head + literals, *parts])


def _literal(value: object) -> str:
    return "None" if value == float("inf") else ascii(value)


def _kinds(infos: Iterable[ValueInfoProto]) -> list[tuple[str, str | None]]:
    return [(as_text(info.name), info.type.WhichOneof("value")) for info in infos]


def _has_foreign_dtypes(infos: Iterable[ValueInfoProto]) -> bool:
    dtypes = (DTYPES.get(info.type.tensor_type.elem_type) for info in infos)
    return any(dtype and is_foreign_to_numpy(dtype.numpy) for dtype in dtypes)
