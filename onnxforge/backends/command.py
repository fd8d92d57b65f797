"""A runtime that is a program, in any language: `--exec`."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from onnx import GraphProto, TypeProto

from onnxforge.backends.protocol import BackendError, LoadedModel, writing_scratch
from onnxforge.errors import ForgeError, os_cause
from onnxforge.model import load_model
from onnxforge.system.worker import CrashError
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.testdata.runtime_values import RuntimeValue, decode_value, encode_value

UNSUPPORTED_EXIT_STATUS = 77

_PLACEHOLDER = re.compile(r"\{(model|inputs|outputs)\}")
_KEPT_BYTES = 600
_ALL_BYTES = 2**20
_DRAIN_SECONDS = 1
_PROBE_BYTES = 4096


class CommandBackend:
    """It takes no options: the command has its own."""

    module: str | None = None
    requirement: str | None = None
    loads_when_run = True
    """The program first sees a model when it is run."""

    def __init__(self, command: str) -> None:
        self.command = command
        self._words = split_command(command, "--exec")
        self.name = Path(self._words[0]).name

    def version(self) -> str:
        """A program has no way to tell its version."""
        return ""

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Read the types of the inputs and outputs, which their files do not state."""
        try:
            graph = load_model(path).proto.graph
        except ForgeError:
            graph = GraphProto()  # It is for the program to refuse it.
        return partial(self._run, path, graph)

    def _run(self, path: str, graph: GraphProto, inputs: Mapping[str, Any]) -> list[RuntimeValue]:
        with program_folder() as folder:
            given, written = folder / "inputs", folder / "outputs"
            with writing_scratch():
                written.mkdir()
            write_inputs(given, graph, inputs)
            status, words = run_command(self._words, model=path, inputs=given, outputs=written)
            if status == UNSUPPORTED_EXIT_STATUS:
                raise BackendError(words or f"exit status {status}", "unsupported")
            if status:
                cause = f"{CrashError(status)}: {words}".removesuffix(": ")
                raise BackendError(cause, "crash" if status < 0 else "error")
            return [
                _read_output(written, position, info.type)
                for position, info in enumerate(graph.output)
            ]


@contextmanager
def program_folder() -> Iterator[Path]:
    """Yield a folder for one run. A program that fails on a full disk is not blamed."""
    with writing_scratch():
        temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with temporary as folder:
        try:
            yield Path(folder)
        except BackendError:
            # The runtime may have removed the folder, which is its own affair.
            with writing_scratch(), suppress(FileNotFoundError):
                Path(folder, ".room").write_bytes(bytes(_PROBE_BYTES))
            raise


def split_command(command: str, flag: str, required: Sequence[str] = ()) -> list[str]:
    """Split a command into words, and refuse one that cannot work."""
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise ForgeError(f"{flag}: {str(error).lower()} in: {command}") from error
    if not words:
        raise ForgeError(f"{flag}: the command is empty")
    for name in required:
        if not any(f"{{{name}}}" in word for word in words):
            raise ForgeError(f"{flag}: the command must hold {{{name}}}")
    for word in words:
        if re.fullmatch(r"\{\w+\}", word) and not _PLACEHOLDER.fullmatch(word):
            raise ForgeError(f"{flag}: {word} is none of {{model}}, {{inputs}} and {{outputs}}")
    if shutil.which(words[0]) is None:
        cause = "is not executable" if os.path.isfile(words[0]) else "was not found"
        if os.access(words[0], os.X_OK) and os.path.isfile(words[0]):
            cause = f"is not on the PATH: write ./{words[0]}"
        raise ForgeError(f"{flag}: the program '{words[0]}' {cause}")
    return words


def run_command(
    words: Sequence[str], *, all_output: bool = False, **paths: str | Path
) -> tuple[int, str]:
    """Fill in the placeholders and run a program, in a worker, which has the limits.

    Return its exit status, and the end of its standard error or else of its standard output.
    With `all_output`, that is the last MiB of each, with standard error last.
    """
    filled = [_PLACEHOLDER.sub(lambda m: str(paths.get(m[1], m[0])), word) for word in words]
    try:
        process = subprocess.Popen(filled, 0, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise ForgeError(f"{words[0]}: cannot start: {os_cause(error)}") from error
    tails = [bytearray(), bytearray()]
    kept = _ALL_BYTES if all_output else _KEPT_BYTES
    readers = [
        threading.Thread(target=_keep_tail, args=(stream, tail, kept), daemon=True)
        for stream, tail in zip((process.stderr, process.stdout), tails, strict=True)
    ]
    for reader in readers:
        reader.start()
    status = process.wait()
    for reader in readers if status else ():
        reader.join(_DRAIN_SECONDS)  # A program that it started may hold the pipe open.
    errors, printed = (tail.strip().decode(errors="replace") for tail in tails)
    return status, f"{printed}\n{errors}".strip() if all_output else errors or printed


def _keep_tail(stream: IO[bytes], tail: bytearray, kept: int) -> None:
    with stream:
        while chunk := stream.read(2**16):
            tail[:] = (tail + chunk[-kept:])[-kept:]


@writing_scratch()
def write_inputs(folder: Path, graph: GraphProto, inputs: Mapping[str, RuntimeValue]) -> None:
    """Write each input as `input_N.pb`, and as `input_N.npy` too if that format can hold it."""
    folder.mkdir(exist_ok=True)
    infos = [info for info in graph.input if info.name in inputs]
    for position, info in enumerate(infos):
        value = inputs[info.name]
        (folder / f"input_{position}.pb").write_bytes(encode_value(info.name, value, info.type))
        if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "numpy":
            array = value.astype(str) if value.dtype == object else value
            np.save(folder / f"input_{position}.npy", np.asarray(array, order="C"))


def _read_output(folder: Path, position: int, value_type: TypeProto) -> RuntimeValue:
    as_proto, as_array = (folder / f"output_{position}.{suffix}" for suffix in ("pb", "npy"))
    file = as_proto if as_proto.is_file() else as_array
    if not file.is_file():
        raise BackendError(f"it wrote neither {as_proto.name} nor {as_array.name}")
    try:
        if file is as_proto:
            return decode_value(file.read_bytes(), value_type)
        with file.open("rb") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        dtype_of(array.dtype)
    except Exception as error:  # numpy raises many kinds for a damaged header.
        raise BackendError(f"{file.name} is damaged: {error}") from error
    return array
