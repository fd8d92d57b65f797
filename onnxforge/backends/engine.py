"""Loads and runs models in onnxruntime, in a child process. A model's failure is a result."""

import importlib.util
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalDataError, Model, write_model
from onnxforge.model.external import is_external
from onnxforge.model.opsets import opsets
from onnxforge.model.text_formats import text_format_of
from onnxforge.model.walk import scopes, tensors
from onnxforge.operators.table import canonical_domain
from onnxforge.system.child import Child, CrashError, RequestError, TimeLimitError
from onnxforge.tensors.dtypes import DTYPES, DType, dtype_of
from onnxforge.tensors.encoding import decode, encode
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.wording import as_text

DEFAULT_TIME_LIMIT = 60.0

_START_SECONDS = 120
_MAX_PIPED_BYTES = 2**25
_MAX_PROBED_VERSION = 1024
_OLDEST_VERSIONS = {"IR": 3, "": 7}
_NO_KERNEL = ("NotImplemented", "NotImplementedError")

# The parts of onnxruntime's messages that speak of its own source, not of the model.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from .*? failed:"
    r"|Non-zero status code returned while running "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^()]*?onnxruntime::[^()]*\((?:[^()]|\([^()]*\))*\)"
    r"(?: const)?(?: \[with [^\]]*\])?|\w+) "
)
_NODE_NAME = re.compile(
    r"Name:'(.*?)' Status|[Nn]ode \((.*?)\)|node with name '(.*?)'|Node, \(\"(.*?)\", "
)


class Status(StrEnum):
    """How an attempt to run a model ended."""

    OK = "ok"
    TOO_NEW = "too-new"
    UNSUPPORTED = "unsupported"
    LOAD_FAILED = "load-failed"
    RUN_FAILED = "run-failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    NO_INPUTS = "no-inputs"


@dataclass(frozen=True)
class Outcome:
    """What onnxruntime made of a model."""

    status: Status
    message: str = ""
    node: str | None = None
    """The node that onnxruntime blames, if it names one."""
    outputs: tuple[dict[str, RuntimeValue], ...] = ()


class MissingRuntimeError(ForgeError):
    """onnxruntime is not installed, or cannot be imported."""


def has_onnxruntime() -> bool:
    """Tell whether onnxruntime is installed, without importing it."""
    return importlib.util.find_spec("onnxruntime") is not None


def require_onnxruntime(purpose: str = "running a model") -> None:
    """Refuse, with the command that installs it, if onnxruntime is missing."""
    if not has_onnxruntime():
        raise MissingRuntimeError(
            f"{purpose} needs onnxruntime, which is not installed: pip install onnxruntime"
        )


class OnnxRuntime:
    """One child process for any number of models. Close it, or use it in a `with` block."""

    def __init__(self, time_limit: float = DEFAULT_TIME_LIMIT) -> None:
        """`time_limit` is in seconds, for loading a model and for each run."""
        if not time_limit > 0:
            raise ForgeError(f"the time limit must be more than 0 seconds, not {time_limit:g}")
        self.time_limit = time_limit
        self.child = Child()
        self._version = ""
        self._source: str | bytes = b""
        self._accepted: dict[tuple[str, int], bool] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the child process. Another starts if it is needed again."""
        self.child.stop()

    @property
    def version(self) -> str:
        """onnxruntime's version."""
        if not self._version:
            self._start()
        return self._version

    def run(
        self, model: Model, feeds: Sequence[Mapping[str, RuntimeValue]], *, fetch: bool = True
    ) -> Outcome:
        """Load a model and run it on each set of inputs, as far as the first failure."""
        outputs: list[dict[str, RuntimeValue]] = []
        with self.loaded(model) as outcome:
            for values in feeds:
                if outcome.status is Status.OK:
                    outcome = self.run_loaded(model, values, fetch=fetch)
                    outputs += outcome.outputs
        return Outcome(outcome.status, outcome.message, outcome.node, tuple(outputs))

    @contextmanager
    def loaded(self, model: Model, *, from_file: bool = False) -> Iterator[Outcome]:
        """Hold a model in the child for `run_loaded`, and yield how loading it went.

        `from_file` says that the model is unedited, so onnxruntime may be given its own file.
        """
        self._start()
        try:
            with _source(model, from_file) as source:
                yield self._load(model, source)
        finally:
            if self.child.running:
                with suppress(CrashError, TimeLimitError):
                    self.child.request("unload", seconds=_START_SECONDS)

    def reload(self) -> bool:
        """Load the model anew after a crash, and tell whether that worked."""
        self._start()
        try:
            self.child.request("load", self._source, seconds=self.time_limit)
        except (RequestError, CrashError, TimeLimitError):
            return False
        return True

    def run_loaded(
        self, model: Model, values: Mapping[str, RuntimeValue], *, fetch: bool
    ) -> Outcome:
        """Run the model that is loaded, once."""
        outputs = model.proto.graph.output
        dtypes = {info.name: DTYPES.get(info.type.tensor_type.elem_type) for info in outputs}
        packed = {name: dtype.bits for name, dtype in dtypes.items() if dtype and _is_packed(dtype)}
        feeds = {name: _to_child(value) for name, value in values.items()}
        try:
            results = self.child.request("run", feeds, packed, fetch, seconds=self.time_limit)
        except RequestError as error:
            status = Status.UNSUPPORTED if error.kind in _NO_KERNEL else Status.RUN_FAILED
            return self._refusal(status, "cannot run it", error, model)
        except (CrashError, TimeLimitError) as error:
            return self._ending(error, "running")
        fetched = {name: _from_child(results[name]) for name in dtypes if name in results}
        return Outcome(Status.OK, outputs=(fetched,) if fetch else ())

    def _start(self) -> None:
        """Import onnxruntime in the child, so that this does not count against a model's time."""
        require_onnxruntime()
        try:
            self._version = self.child.request("version", seconds=_START_SECONDS)
        except (RequestError, CrashError, TimeLimitError) as error:
            raise MissingRuntimeError(
                f"onnxruntime is installed, but importing it fails ({str(error) or 'it hangs'}): "
                "pip install --force-reinstall onnxruntime"
            ) from error

    def _load(self, model: Model, source: str | bytes | ForgeError) -> Outcome:
        if isinstance(source, ForgeError):
            cause = str(source).removeprefix(f"{model.label}: ")
            return Outcome(Status.LOAD_FAILED, f"it cannot be loaded: {cause}")
        self._source = source
        try:
            self.child.request("load", source, seconds=self.time_limit)
        except RequestError as error:
            if too_new := self._too_new(model.proto):
                return Outcome(Status.TOO_NEW, too_new)
            lacking = error.kind in _NO_KERNEL or self._lacks_operator(model.proto)
            status = Status.UNSUPPORTED if lacking else Status.LOAD_FAILED
            return self._refusal(status, "cannot load it", error, model)
        except (CrashError, TimeLimitError) as error:
            return self._ending(error, "loading")
        return Outcome(Status.OK)

    def _too_new(self, proto: ModelProto) -> str | None:
        """Say which version is past this runtime, having tried it on a model of one node."""
        versions = [("IR", proto.ir_version), *opsets(proto).items()]
        for function in proto.functions:
            versions += opsets(function).items()
        for what, version in versions:
            low, high = _OLDEST_VERSIONS.get(what, 1), min(version, _MAX_PROBED_VERSION)
            if high <= low or self._accepts(what, high) or not self._accepts(what, low):
                continue
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self._accepts(what, middle) else (low, middle)
            noun = "IR version" if what == "IR" else f"{what} opset".strip()
            return (
                f"{noun} {version} is too new for onnxruntime {self.version}, "
                f"which takes {noun} {low} at most"
            )
        return None

    def _accepts(self, what: str, version: int) -> bool:
        if (what, version) not in self._accepted:
            try:
                self.child.request("load", _probe(what, version), seconds=_START_SECONDS)
                self._accepted[what, version] = True
            except (RequestError, CrashError, TimeLimitError):
                self._accepted[what, version] = False
        return self._accepted[what, version]

    def _lacks_operator(self, proto: ModelProto) -> bool:
        """Tell whether the model has a standard or custom operator that this runtime has not."""
        try:
            known = self.child.request("operators", seconds=_START_SECONDS)
        except (RequestError, CrashError, TimeLimitError):
            return False  # Not every build lists its operators.
        known |= {(canonical_domain(f.domain), f.name) for f in proto.functions}
        used = {
            (canonical_domain(node.domain), as_text(node.op_type))
            for scope in scopes(proto)
            for node in scope.body.node
        }
        return any(domain or onnx.defs.has(name) for domain, name in used - known)

    def _refusal(self, status: Status, verdict: str, error: Exception, model: Model) -> Outcome:
        names = {node.name for scope in scopes(model.proto) for node in scope.body.node}
        named = [name for found in _NODE_NAME.findall(str(error)) for name in found if name]
        # A failure in a subgraph names the outer nodes first.
        node = next((name for name in reversed(named) if name in names), None)
        words = " ".join(_NOISE.sub("", str(error)).split())
        return Outcome(status, f"onnxruntime {self.version} {verdict}: {words}", node)

    def _ending(self, error: Exception, activity: str) -> Outcome:
        runtime = f"onnxruntime {self.version}"
        if isinstance(error, CrashError):
            return Outcome(Status.CRASHED, f"{runtime} crashed while {activity} it ({error})")
        message = f"{runtime} was still {activity} it after {self.time_limit:g} s"
        return Outcome(Status.TIMED_OUT, message)


@contextmanager
def _source(model: Model, from_file: bool) -> Iterator[str | bytes | ForgeError]:
    """Yield the model as onnxruntime takes it, a path or bytes, or why it cannot be had."""
    external = [site.tensor for site in tensors(model.proto) if is_external(site.tensor)]
    try:
        # Our own reader decides which data files a model may name.
        for tensor in external:
            model.payload(tensor)
    except ExternalDataError as error:
        yield error
        return
    if from_file and _is_loadable_file(model):
        yield str(model.path)
    elif not external and (content := model.serialized()).size <= _MAX_PIPED_BYTES:
        yield bytes(content.read())
    else:
        with tempfile.TemporaryDirectory(prefix="onnxforge-") as folder:
            write_model(model, Path(folder, "model.onnx"))
            yield str(Path(folder, "model.onnx"))


def _is_loadable_file(model: Model) -> bool:
    path = model.path
    if path is None or model.external_data_dir is not None or text_format_of(path) is not None:
        return False
    # A name such as /dev/stdin means another file in the child; onnxruntime wants names in UTF-8.
    return path.suffix != "" and path.is_file() and str(path).isprintable()


def _probe(what: str, version: int) -> bytes:
    """Return the simplest model with this IR version, or with this opset of a domain."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y])
    versions = {**_OLDEST_VERSIONS, what: version}
    ir_version = versions.pop("IR")
    imports = [helper.make_opsetid(domain, number) for domain, number in versions.items()]
    return ModelProto(ir_version=ir_version, opset_import=imports, graph=graph).SerializeToString()


def _is_packed(dtype: DType) -> bool:
    """Tell whether onnxruntime's Python interface has no arrays of this type."""
    return dtype.number > TensorProto.COMPLEX128


def _to_child(value: RuntimeValue) -> Any:
    if isinstance(value, dict):
        return {key: np.asarray(item).ravel()[0].item() for key, item in value.items()}
    if isinstance(value, np.ndarray) and _is_packed(dtype := dtype_of(value.dtype)):
        return dtype.number, value.shape, bytes(encode(value))
    return value


def _from_child(value: Any) -> RuntimeValue:
    if isinstance(value, tuple):
        number, shape, data = value
        return decode(data, DTYPES[number], shape)
    if isinstance(value, list):
        return [_from_child(item) for item in value]
    if isinstance(value, dict):
        return {key: np.asarray(item, np.float32) for key, item in value.items()}
    return value if isinstance(value, np.ndarray) else None
