"""Turns what a user says about runtimes into backends, each with its options and limits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from onnxforge.backends.command import CommandBackend
from onnxforge.backends.protocol import Backend, TakesOptions
from onnxforge.backends.python_runtime import PythonBackend
from onnxforge.backends.runner import (
    DEFAULT_TIME_LIMIT,
    Runner,
    check_time_limit,
    require_installed,
)
from onnxforge.errors import ForgeError
from onnxforge.wording import listed, suggest

DEFAULT_RUNTIME = "onnxruntime"
ENTRY_POINT_GROUP = "onnxforge.runtimes"

# Each runtime's class, in the file of the runtime's name.
_BUILT_IN = {
    "onnxruntime": "OnnxRuntimeUnderTest",
    "reference": "ReferenceBackend",
    "tract": "TractBackend",
    "openvino": "OpenVinoBackend",
    "opencv": "OpenCvBackend",
    "tinygrad": "TinygradBackend",
}


@dataclass(frozen=True)
class ChosenRuntime:
    """A runtime as the user asked for it. No process has started yet."""

    backend: Backend
    options: Mapping[str, str] = field(default_factory=dict)
    time_limit: float = DEFAULT_TIME_LIMIT
    memory_limit: int | None = None

    @property
    def name(self) -> str:
        """The name in reports."""
        return self.backend.name

    @property
    def arguments(self) -> list[str]:
        """The words of a command line that choose this runtime again. They are not quoted."""
        if isinstance(self.backend, CommandBackend):
            words = ["--exec", self.backend.command]
        else:
            words = ["--runtime", self.name]
        for key, value in self.options.items():
            words += ["--option", f"{key}={value}"]
        if self.time_limit != DEFAULT_TIME_LIMIT:
            words += ["--time-limit", f"{self.time_limit:g}"]
        if self.memory_limit is not None:
            words += ["--memory-limit", str(self.memory_limit)]
        return words

    def runner(self, scratch: str | None = None) -> Runner:
        """Return a runner, for a `with` block. Its `version` raises if the runtime cannot start."""
        return Runner(self.backend, self.options, self.time_limit, scratch, self.memory_limit)


def choose_runtimes(
    runtimes: Iterable[Any] | None = None,
    commands: Iterable[str] | str | None = None,
    options: Mapping[str, str] | Iterable[str] | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory_limit: int | None = None,
) -> list[ChosenRuntime]:
    """Resolve `--runtime`, `--exec` and `--option`; with neither of the first two, onnxruntime.

    A runtime is a name or, from Python, a `load` function or a backend of `onnx.backend`.
    An option goes to each runtime that knows it, and is refused if none does.
    """
    check_time_limit(time_limit)
    if memory_limit is not None and memory_limit <= 0:
        raise ForgeError("the memory limit must be more than 0")
    backends = [_backend(runtime) for runtime in _each_once(runtimes)]
    backends += [CommandBackend(command) for command in _each_once(commands)]
    backends = backends or [_backend(DEFAULT_RUNTIME)]
    _tell_apart(backends)
    for backend in backends:
        require_installed(backend, f"--runtime {backend.name}")
    shares = _share_out(_parse_options(options), backends)
    return [
        ChosenRuntime(backend, share, time_limit, memory_limit)
        for backend, share in zip(backends, shares, strict=True)
    ]


def choose_runtime(
    runtime: Any = None,
    command: str | None = None,
    options: Mapping[str, str] | Iterable[str] | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory_limit: int | None = None,
) -> ChosenRuntime:
    """As `choose_runtimes`, for a command that takes one runtime."""
    chosen = choose_runtimes(runtime, command, options, time_limit, memory_limit)
    if len(chosen) > 1:
        raise ForgeError("name one runtime, with either --runtime or --exec")
    return chosen[0]


def _each_once(given: Any) -> list[Any]:
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(dict.fromkeys(given)) if is_several else [given]


def _backend(runtime: Any) -> Backend:
    if not isinstance(runtime, str) or "::" in runtime:
        return PythonBackend(runtime)
    if runtime in _BUILT_IN:
        module = import_module(f"onnxforge.backends.{runtime}")
        backend: Backend = getattr(module, _BUILT_IN[runtime])()
        return backend
    from importlib.metadata import entry_points

    installed = {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}
    if point := installed.get(runtime):
        version = point.dist.version if point.dist else ""
        return PythonBackend(f"{point.module}::{point.attr or ''}", runtime, version)
    if runtime.partition(".py:")[1] or runtime.endswith(".py"):
        file = runtime.rpartition(".py")[0]
        raise ForgeError(f"{runtime}: name the function after two colons, as in {file}.py::load")
    names = [*_BUILT_IN, *installed]
    raise ForgeError(
        f"there is no runtime '{runtime}'.{suggest(runtime, names)} "
        f"Give {', '.join(names)}, FILE.py::NAME or MODULE::NAME."
    )


def _tell_apart(backends: list[Backend]) -> None:
    """Reports and baselines know a runtime by its name alone."""
    names = [backend.name for backend in backends]
    for position, backend in enumerate(backends):
        if earlier := names[:position].count(backend.name):
            backend.name += f"-{earlier + 1}"


def _parse_options(options: Mapping[str, str] | Iterable[str] | None) -> dict[str, str]:
    if isinstance(options, Mapping):
        return {key: str(value) for key, value in options.items()}
    parsed: dict[str, str] = {}
    for text in _each_once(options):
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise ForgeError(f"--option {text}: write it as KEY=VALUE")
        if parsed.setdefault(key, value) != value:
            raise ForgeError(f"--option {key} is given twice, as '{parsed[key]}' and '{value}'")
    return parsed


def _share_out(options: dict[str, str], backends: list[Backend]) -> list[dict[str, str]]:
    tables = [backend.options if isinstance(backend, TakesOptions) else {} for backend in backends]
    known = list(dict.fromkeys(key for table in tables for key in table))
    unknown = [key for key in options if key not in known]
    if unknown and not any(isinstance(backend, PythonBackend) for backend in backends):
        names = listed([backend.name for backend in backends], "or")
        offer = f"the options are {listed(known)}" if known else "there are none"
        raise ForgeError(f"'{unknown[0]}' is not an option of {names}: {offer}")
    shares = []
    for backend, table in zip(backends, tables, strict=True):
        if isinstance(backend, PythonBackend):
            # What its function takes is known only in the worker.
            backend.required_options = unknown
            shares.append(dict(options))
            continue
        shares.append({key: value for key, value in options.items() if key in table})
        for key, value in shares[-1].items():
            if table[key] and value not in table[key]:
                values = listed(table[key], "or")
                raise ForgeError(f"--option {key}={value}: {backend.name} takes {values}")
    return shares
