"""Runs models in any backend, in a worker. A crash, a hang or a refusal is a result.

No worker, program or temporary file outlives this process, even if it is killed. To run many
cases at once, give each worker of `system.pool.run_tasks` a runner as its session.
"""

import importlib.util
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from onnxforge.backends.protocol import LOADED_NOTE, Backend, RunResult, RunStage, hosting
from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import ExternalDataError, Model, write_model
from onnxforge.model.external import is_external
from onnxforge.model.text_formats import text_format_of
from onnxforge.model.walk import tensors
from onnxforge.system.guard import CleanupGuard
from onnxforge.system.worker import (
    CrashError,
    MemoryLimitError,
    TimeLimitError,
    Worker,
    WorkerLostError,
)
from onnxforge.testdata.runtime_values import RuntimeValue

DEFAULT_TIME_LIMIT = 60.0

_START_SECONDS = 120
_MAX_BYTES_IN_MEMORY = 2**25


class MissingRuntimeError(ForgeError):
    """A runtime is not installed, or cannot be imported."""


def is_installed(backend: Backend) -> bool:
    """Tell whether a runtime is installed, without importing it."""
    return backend.module is None or importlib.util.find_spec(backend.module) is not None


def require_installed(backend: Backend, purpose: str = "running a model") -> None:
    """Refuse, with the command that installs it, if a runtime is missing."""
    if not is_installed(backend):
        raise MissingRuntimeError(
            f"{purpose} needs {backend.name}, which is not installed: "
            f"pip install {backend.requirement}"
        )


def check_time_limit(seconds: float) -> None:
    """Refuse a time limit that nothing could meet."""
    if not seconds > 0:
        raise ForgeError(f"the time limit must be more than 0 seconds, not {seconds:g}")


class Runner:
    """One worker for any number of models, one at a time. Use it in a `with` block."""

    def __init__(
        self,
        backend: Backend,
        options: Mapping[str, str] | None = None,
        time_limit: float = DEFAULT_TIME_LIMIT,
        scratch: str | None = None,
        memory_limit: int | None = None,
    ) -> None:
        """`time_limit` is in seconds, for loading a model and for each run.

        Temporary files go in a folder of their own, under `scratch` if that is given.
        `memory_limit` is in bytes, by default most of what is free.
        """
        check_time_limit(time_limit)
        self.backend = backend
        self.time_limit = time_limit
        self._options = dict(options or {})
        self._memory_limit = memory_limit
        self._worker = self._new_worker(None)
        self._guard: CleanupGuard | None = None
        self._is_loaded = False
        self._requests = 0
        self._scratch = scratch
        self._version: str | None = None
        self._path: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.stop()
        if self._guard is not None:
            self._guard.close()
            self._guard = None

    @property
    def version(self) -> str:
        """The runtime's version."""
        if self._version is None:
            self._start()
        return self._version or ""

    def load(self, path: str | os.PathLike[str]) -> RunResult:
        """Load a binary model for `run`, in place of the last one."""
        self.load_with_next_run(path)
        result = self._request("load", self._path)
        self._is_loaded = result.ok
        return result

    def load_with_next_run(self, path: str | os.PathLike[str]) -> None:
        """As `load`, but in one request with the next run, and under one time limit.

        For a small model, a request costs as much as a run.
        """
        self.unload()
        if self._worker.is_bloated:
            self._worker.stop()
        self._start()
        # The worker keeps its first working folder.
        self._path = os.fspath(path if os.path.isabs(path) else Path(path).absolute())

    def run(
        self, inputs: Mapping[str, RuntimeValue], *, fetch: bool = True, last: bool = False
    ) -> RunResult:
        """Run the loaded model once. After a crash or a timeout, it is first loaded again.

        The `last` run also frees the model, so a crash in that is not blamed on the next one.
        """
        arguments = dict(inputs), fetch, last
        if self._is_loaded and self._worker.process is not None:
            result = self._request("run", *arguments)
        else:
            result = self._load_and_run(arguments)
        self._is_loaded = result.stage == "run" and not last
        return result

    def _load_and_run(self, arguments: tuple[object, ...]) -> RunResult:
        self._start()
        assert self._path is not None and self._guard is not None
        if self._guard.folder is None:
            loading = self.load(self._path)
            return self._request("run", *arguments) if loading.ok else loading
        self._requests += 1
        result = self._request(
            "load", self._path, self._requests, *arguments, method="load_and_run"
        )
        if self._worker.process is None:
            with suppress(FileNotFoundError):  # The runtime may have emptied its folder.
                if Path(self._guard.folder, LOADED_NOTE).read_text() == str(self._requests):
                    return replace(result, stage="run")
        return result

    def unload(self) -> None:
        """Free the loaded model, if there is one."""
        if self._is_loaded and self._worker.process is not None:
            self._request("load", method="unload")  # The model has had its verdict.
        self._is_loaded = False

    @contextmanager
    def loaded(self, model: Model, *, from_file: bool = False) -> Iterator[RunResult]:
        """Hold a model in the worker for `run`, and yield how loading it went.

        `from_file` says that the model is unedited, so the runtime may be given its own file.
        """
        self._start()
        assert self._guard is not None
        with ExitStack() as stack:
            try:
                path = stack.enter_context(_as_file(model, from_file, self._guard.folder))
            except ExternalDataError as error:
                yield RunResult("error", "read", str(error).removeprefix(f"{model.label}: "))
                return
            stack.callback(self.unload)
            yield self.load(path)

    @contextmanager
    def options_changed(self, changes: Mapping[str, str]) -> Iterator[None]:
        """Load the models of this block with some other options, in the same worker."""
        before = self._options
        self._set_options({**before, **changes})
        try:
            yield
        finally:
            self._set_options(before)

    def _set_options(self, options: dict[str, str]) -> None:
        self._options = options
        if self._worker.process is not None:
            self._request("load", options, method="set_options")

    def describe(self, result: RunResult) -> str:
        """Say how a model failed, such as "onnxruntime 1.32.0 cannot load it: ..."."""
        runtime = f"{self.backend.name} {self.version}".strip()
        activity = "loading" if result.stage == "load" else "running"
        if result.stage == "read":
            return f"it cannot be loaded: {result.cause}"
        if result.status == "too-new":
            return result.cause
        if result.status == "crash":
            return f"{runtime} crashed while {activity} it ({result.cause})"
        if result.status == "timeout":
            return f"{runtime} was still {activity} it after {result.cause}"
        return f"{runtime} cannot {result.stage} it: {result.cause}"

    def _request(self, stage: RunStage, *arguments: object, method: str = "") -> RunResult:
        try:
            result: RunResult = self._worker.call((method or stage, *arguments), self.time_limit)
        except (CrashError, MemoryLimitError) as error:
            return RunResult("crash", stage, str(error))
        except TimeLimitError:
            return RunResult("timeout", stage, f"{self.time_limit:g} s")
        finally:
            if self._worker.process is None and self._guard is not None:
                self._guard.watch(None)  # Its number may be given to another process.
        return result

    def _new_worker(self, scratch: str | None) -> Worker:
        session = partial(hosting, self.backend, self._options, scratch)
        return Worker(session, isolated=True, memory_limit=self._memory_limit)

    def _start(self) -> None:
        """Import the runtime in the worker, so that this does not count against a model's time."""
        if self._worker.process is not None and self._worker.process.poll() is None:
            return
        self._worker.stop()
        self._is_loaded = False
        require_installed(self.backend)
        self._guard = self._guard or CleanupGuard(self._scratch)
        self._worker = self._new_worker(self._guard.folder)
        self._worker.start(fork=_is_safe_to_fork(self.backend))
        assert self._worker.process is not None
        self._guard.watch(self._worker.process.pid)
        try:
            answer = self._worker.call(("version",), _START_SECONDS)
        except ForgeError:
            self._worker.stop()
            raise
        except MemoryLimitError as error:
            raise ForgeError(f"{self.backend.name} cannot even start: {error}") from error
        except WorkerLostError as error:
            answer = RunResult("error", "load", str(error) or "it hangs")
        if isinstance(answer, RunResult):
            self._worker.stop()
            requirement = self.backend.requirement
            advice = f": pip install --force-reinstall {requirement}" if requirement else ""
            raise MissingRuntimeError(
                f"{self.backend.name} is installed, but importing it fails ({answer.cause}){advice}"
            )
        self._version = answer


def _is_safe_to_fork(backend: Backend) -> bool:
    """A fork saves importing onnx again, but loses all other threads, a runtime's own included."""
    if getattr(backend, "needs_fork", False):
        return hasattr(os, "fork")
    is_alone = threading.active_count() == 1 and backend.module not in sys.modules
    return is_alone and sys.platform == "linux"


@contextmanager
def _as_file(model: Model, from_file: bool, scratch: str | None) -> Iterator[Path]:
    """Yield the path of a binary file that holds the model: its own, or a temporary one."""
    external = [site.tensor for site in tensors(model.proto) if is_external(site.tensor)]
    for tensor in external:
        model.payload(tensor)  # Our own reader decides which data files a model may name.
    if from_file and model.path is not None and _is_loadable_file(model, model.path):
        yield model.path
        return
    with tempfile.TemporaryDirectory(prefix="onnxforge-", dir=scratch) as folder:
        path = Path(folder, "model.onnx")
        if not external and (content := model.serialized()).size <= _MAX_BYTES_IN_MEMORY:
            with file_errors("write", path):
                path.write_bytes(content.read())
        else:
            write_model(model, path)
        yield path


def _is_loadable_file(model: Model, path: Path) -> bool:
    if model.external_data_dir is not None or text_format_of(path) is not None:
        return False
    # A name such as /dev/stdin means another file in the worker; onnxruntime wants names in UTF-8.
    return path.suffix != "" and path.is_file() and str(path.absolute()).isprintable()
