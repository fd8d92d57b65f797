"""A user's runtime in Python: a `load` function, or a backend of `onnx.backend`."""

from __future__ import annotations

import inspect
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module, util
from pathlib import Path
from typing import Any

import numpy as np

from onnxforge.backends.protocol import BackendError, LoadedModel
from onnxforge.errors import ForgeError
from onnxforge.wording import suggest


class PythonBackend:
    """Its options are the keyword arguments of `load`, or of `prepare`."""

    module: str | None = None
    requirement: str | None = None

    def __init__(self, source: Any, name: str | None = None, version: str = "") -> None:
        """`source` is "FILE.py::NAME" or "MODULE::NAME", to import in the worker, or an object."""
        self.options: Mapping[str, Sequence[str]] = {}
        self.required_options: Sequence[str] = ()
        """The options that no other runtime of the command takes."""
        self.needs_fork = not isinstance(source, str)
        self._source = source
        self._version = version
        self._folder = os.getcwd()
        self._runtime: Any = None
        self._parameters: set[str] | None = None  # None if it takes any.
        if isinstance(source, str):
            self.name = name or source
            place = source.rpartition("::")[0]
            if place.endswith(".py") and not Path(place).is_file():
                raise ForgeError(f"{place}: there is no such file")
        else:
            self.name = name or getattr(source, "__name__", type(source).__name__)

    @property
    def import_name(self) -> str:
        """The runtime as "FILE.py::NAME" or "MODULE::NAME". An object may have no true one."""
        source = self._source
        if isinstance(source, str):
            return source
        if inspect.ismodule(source):
            return f"{source.__name__}::"
        named = source if hasattr(source, "__qualname__") else type(source)
        file = getattr(sys.modules.get(named.__module__), "__file__", None) or ""
        is_alone = "." not in named.__module__ and not file.endswith("__init__.py")
        place = file if is_alone and file.endswith(".py") else named.__module__
        return f"{place}::{named.__qualname__}"

    def version(self) -> str:
        """Import the user's code. The version is its `__version__`, if it has one."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        module, runtime = (
            self._imported() if isinstance(self._source, str) else (None, self._source)
        )
        entry = getattr(runtime, "prepare", runtime)
        if not callable(entry):
            raise ForgeError(
                f"{self.name} is neither a function load(path) nor a backend with prepare(model)"
            )
        if inspect.isclass(runtime) and _needs_instance(runtime):
            instance: Any = runtime()
            runtime, entry = instance, instance.prepare
        self._runtime, self._parameters = runtime, _keywords(entry)
        found = getattr(runtime, "__version__", None) or getattr(module, "__version__", "")
        return self._version or str(found)

    def check_options(self, options: Mapping[str, str]) -> None:
        """Refuse an option that neither the function nor another runtime takes."""
        for key in self.required_options:
            if self._parameters is not None and key not in self._parameters:
                raise ForgeError(
                    f"'{key}' is not an option of {self.name}, which has no such parameter."
                    + suggest(key, self._parameters)
                )

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Call the user's code, and turn what it returns into plain arrays."""
        taken = options.keys() if self._parameters is None else self._parameters
        keywords = {key: value for key, value in options.items() if key in taken}
        if hasattr(self._runtime, "prepare"):
            run = _prepared(self._runtime, path, keywords)
        elif not callable(run := self._runtime(path, **keywords)):
            raise BackendError(f"load returned {type(run).__name__}, not a function run(inputs)")
        return lambda inputs: _outputs(run(_writable(inputs)), path)

    def _imported(self) -> tuple[Any, Any]:
        place, _, name = self._source.rpartition("::")
        try:
            if place.endswith(".py"):
                module = _run_file(Path(self._folder, place))
            else:
                sys.path.append(self._folder)
                module = import_module(place)
        except (Exception, SystemExit) as error:
            raise ForgeError(f"{place}: cannot import: {type(error).__name__}: {error}") from error
        try:
            if not name:
                return module, module
            separator = ":" if hasattr(module, name.partition(".")[0]) else "."
            return module, pkgutil.resolve_name(module.__name__ + separator + name)
        except (AttributeError, ImportError, ValueError) as error:
            names = [each for each in vars(module) if not each.startswith("_")]
            raise ForgeError(f"{place} has no '{name}'.{suggest(name, names)}") from error


def _run_file(path: Path) -> Any:
    """Import a file as Python runs a script: it may import its neighbours."""
    from onnxforge.system.text_files import read_text

    spec = util.spec_from_file_location("_onnxforge_runtime", path)
    assert spec is not None
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    exec(compile(read_text(path), path, "exec", dont_inherit=True), vars(module))
    return module


def _needs_instance(runtime: type) -> bool:
    return inspect.isfunction(inspect.getattr_static(runtime, "prepare", None))


def _keywords(function: Any) -> set[str] | None:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A compiled function may not say.
        return None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return {parameter.name for parameter in parameters[1:]}


def _prepared(backend: Any, path: str, keywords: Mapping[str, str]) -> Any:
    """Use a backend as onnx's own test runner does."""
    from unittest import SkipTest

    import onnx

    model = onnx.load(path, format="protobuf")
    try:
        if hasattr(backend, "is_compatible") and not backend.is_compatible(model):
            raise NotImplementedError("is_compatible() says no")
        prepared = backend.prepare(model, **keywords)
    except SkipTest as error:
        raise BackendError(str(error), "unsupported") from error

    def run(inputs: Mapping[str, Any]) -> Any:
        try:
            return prepared.run([inputs[i.name] for i in model.graph.input if i.name in inputs])
        except SkipTest as error:
            raise BackendError(str(error), "unsupported") from error

    return run


def _writable(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Many bindings refuse an array that is read-only."""
    return {
        name: np.require(value, requirements=["C", "W"]) if isinstance(value, np.ndarray) else value
        for name, value in inputs.items()
    }


def _outputs(returned: Any, path: str) -> list[Any]:
    if isinstance(returned, Mapping):
        from onnxforge.model import load_model

        names = [info.name for info in load_model(path).proto.graph.output]
        if missing := [name for name in names if name not in returned]:
            raise BackendError(f"run returned a dict without the output '{missing[0]}'")
        returned = [returned[name] for name in names]
    if not isinstance(returned, list | tuple):
        raise BackendError(f"run returned {type(returned).__name__}, not a list of outputs")
    return [_plain(value) for value in returned]


def _plain(value: Any) -> Any:
    """Keep the runtime's own types in the worker: unpickling one would import the runtime."""
    from onnxforge.tensors.dtypes import dtype_of

    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        # A map of ZipMap holds float32, which bindings give as Python's floats.
        return {
            np.asarray(key).item(): _plain(np.float32(item) if type(item) is float else item)
            for key, item in value.items()
        }
    array = np.asarray(value).copy()  # Its memory may be freed with the model.
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        raise BackendError(f"run returned {type(value).__name__} with what is not a tensor's data")
    try:
        dtype_of(array.dtype)
    except ForgeError as error:
        raise BackendError(f"run returned an array of {array.dtype}, which ONNX lacks") from error
    return array
