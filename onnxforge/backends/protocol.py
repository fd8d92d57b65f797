"""What a runtime must provide, and what can become of a model in it.

A worker that is not forked imports this and the runtime's file, so neither imports onnx at the top.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from onnxforge.errors import ForgeError, os_cause

if TYPE_CHECKING:
    from onnxforge.testdata.runtime_values import DataSet, RuntimeValue

RunStatus = Literal["ok", "unsupported", "too-new", "error", "crash", "timeout"]
"""With "too-new", what is unsupported is the model's opset or IR version."""

RunStage = Literal["read", "load", "run"]
"""At "read" we refused the model's external data, and the runtime never saw the model."""

LoadedModel = Callable[[Mapping[str, "RuntimeValue"]], Sequence["RuntimeValue"]]
"""From the inputs by name to the outputs, in the order of the graph."""

LOADED_NOTE = "loaded"
"""A file with the number of the last request that got past loading. It survives a crash."""

_SAYS_UNSUPPORTED = re.compile(
    r"\b(?:unsupported|unimplemented"
    r"|not (?:yet |currently )?(?:registered or )?(?:supported|implemented)"
    r"|only supports?|supports? only|only .{1,80} supported|supported only)\b"
    r"|(?:n't|not) (?:yet |currently )?support\b",
    re.IGNORECASE,
)


class Backend(Protocol):
    """A runtime. Its methods are called in a worker, where they may crash, hang or print.

    `NotImplementedError` means unsupported, and any other exception is an error. Raise
    `BackendError` to choose the status or the words. With a true attribute `needs_fork` it is
    never pickled, and with `loads_when_run` its `load` says nothing of the model.
    """

    name: str
    module: str | None
    """The module to import, if it may be missing. Once we have imported it, we are not forked."""
    requirement: str | None
    """What to give `pip install` to get that module."""

    def version(self) -> str:
        """Import the runtime, and return its version. Each worker calls this first."""

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Load a binary model, whose external data lies beside it."""


@runtime_checkable
class TakesOptions(Protocol):
    """A backend that `--option` can configure. Any other takes no options."""

    options: Mapping[str, Sequence[str]]
    """Each option's possible values; none where `check_options` decides."""

    def check_options(self, options: Mapping[str, str]) -> None:
        """Raise `ForgeError` for a value that the runtime, now imported, does not take."""


@runtime_checkable
class NarrowsDtypes(Protocol):
    """A backend whose runtime says that it computes some dtypes in narrower ones."""

    def lacks_precision(self, data_set: DataSet, outputs: Sequence[RuntimeValue]) -> str | None:
        """Say so if that explains these wrong outputs. It is called outside the worker."""


class BackendError(Exception):
    """A runtime's failure, as its backend has read it."""

    def __init__(self, cause: str, status: RunStatus = "error", nodes: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.status = status
        self.nodes = tuple(nodes)


class ScratchError(ForgeError):
    """Our temporary files cannot be written, which is no verdict on the runtime."""


@contextmanager
def writing_scratch() -> Iterator[None]:
    """Raise `ScratchError` for a failure to write temporary files in this block."""
    try:
        yield
    except OSError as error:
        raise ScratchError(
            f"cannot write temporary files: {os_cause(error)}; set TMPDIR to another folder"
        ) from error


def says_unsupported(message: str) -> bool:
    """Tell a gap from a fault by its words, for a runtime that raises one type for both."""
    return _SAYS_UNSUPPORTED.search(message) is not None


@dataclass(frozen=True)
class RunResult:
    """What became of loading a model, or of running it once."""

    status: RunStatus
    stage: RunStage
    cause: str = ""
    """The runtime's words; for a crash, such as "SIGSEGV"; for a timeout, such as "60 s"."""
    nodes: tuple[str, ...] = ()
    """What may be the names of the nodes that the runtime blames, the outermost first."""
    outputs: tuple[RuntimeValue, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether it went well."""
        return self.status == "ok"


@contextmanager
def hosting(
    backend: Backend, options: Mapping[str, str], scratch: str | None
) -> Iterator[Callable[[Any], Any]]:
    """The worker's side of a `Runner`. A request is the name of a method, and its arguments."""
    if scratch is not None:  # A crash would leave the runtime's temporary files behind.
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
    host = _Host(backend, options, scratch)
    yield lambda request: getattr(host, request[0])(*request[1:])


class _Host:
    def __init__(self, backend: Backend, options: Mapping[str, str], scratch: str | None) -> None:
        self._backend = backend
        self._note = None
        if scratch is not None:
            self._note = os.open(os.path.join(scratch, LOADED_NOTE), os.O_WRONLY | os.O_CREAT)
        self._options = options
        self._model: LoadedModel | None = None

    def version(self) -> str | RunResult:
        try:
            version = self._backend.version()
            if isinstance(self._backend, TakesOptions):
                self._backend.check_options(self._options)
            return version
        except ForgeError:
            raise
        except BaseException as error:
            return RunResult("error", "load", str(error))

    def load(self, path: str) -> RunResult:
        self.unload()
        try:
            self._model = self._backend.load(path, self._options)
        except BaseException as error:  # Such as SystemExit, and a panic of Rust.
            return _failure("load", error)
        return RunResult("ok", "load")

    def run(self, inputs: Mapping[str, RuntimeValue], fetch: bool, last: bool) -> RunResult:
        assert self._model is not None
        try:
            outputs = tuple(self._model(inputs))
        except BaseException as error:
            return _failure("run", error)
        finally:
            if last:
                self.unload()
        return RunResult("ok", "run", outputs=outputs if fetch else ())

    def load_and_run(self, path: str, number: int, *arguments: Any) -> RunResult:
        if not (loading := self.load(path)).ok:
            return loading
        assert self._note is not None
        os.lseek(self._note, 0, os.SEEK_SET)
        with writing_scratch():
            os.write(self._note, str(number).encode())
        return self.run(*arguments)

    def set_options(self, options: Mapping[str, str]) -> None:
        self._options = options

    def unload(self) -> None:
        self._model = None


def _failure(stage: RunStage, error: BaseException) -> RunResult:
    if isinstance(error, ScratchError):
        raise error
    if isinstance(error, BackendError):
        return RunResult(error.status, stage, str(error), error.nodes)
    status: RunStatus = "unsupported" if isinstance(error, NotImplementedError) else "error"
    return RunResult(status, stage, f"{type(error).__name__}: {error}".removesuffix(": "))
