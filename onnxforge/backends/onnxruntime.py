"""onnxruntime as a backend."""

from __future__ import annotations

import ctypes
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from onnxforge.backends.protocol import BackendError, LoadedModel, says_unsupported
from onnxforge.errors import ForgeError
from onnxforge.wording import listed

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_FATAL_ONLY = 4
_NO_KERNEL = ("NotImplemented", "NotImplementedError")
# The types for which onnxruntime's Python interface has no arrays: those that numpy lacks.
_PACKED_TYPE = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")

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


class OnnxRuntimeBackend:
    """Checks a model. The optimiser is off, since its errors name nodes that are not in the file.

    The option `disable` names passes of the optimiser, with commas; `provider` takes a list too.
    """

    name = "onnxruntime"
    module: str | None = "onnxruntime"
    requirement: str | None = "onnxruntime"

    def __init__(self) -> None:
        self.options: Mapping[str, Sequence[str]] = {
            "optimize": tuple(_LEVELS),
            "provider": (),
            "disable": (),
        }

    def check_options(self, options: Mapping[str, str]) -> None:
        """Refuse a missing provider, in place of which onnxruntime would use the CPU."""
        import onnxruntime

        available = onnxruntime.get_available_providers()
        for provider in _providers(options):
            if provider not in available:
                raise ForgeError(
                    f"this onnxruntime has no provider '{provider}', only {listed(available)}"
                )

    def version(self) -> str:
        """Import onnxruntime, without its telemetry, and return its version."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        return str(onnxruntime.__version__)

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Open a session, or say whether it is the model or onnxruntime that falls short."""
        try:
            return partial(_run, _open_session(path, options))
        except Exception as error:
            from onnxforge.backends.onnxruntime_support import check_support

            refusal = _refusal(error)
            check_support(path, refusal, _open_session)
            raise refusal from error


class OnnxRuntimeUnderTest(OnnxRuntimeBackend):
    """onnxruntime as its users run it, with the optimiser on. Here the model is not in doubt."""

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Open a session. What onnxruntime calls unsupported in words is unsupported."""
        with _taken_at_its_word():
            run = super().load(path, {"optimize": "all", **options})
        return _taken_at_its_word()(run)


@contextmanager
def _taken_at_its_word() -> Iterator[None]:
    try:
        yield
    except BackendError as error:
        if error.status == "error" and says_unsupported(str(error)):
            error.status = "unsupported"
        raise


def _providers(options: Mapping[str, str]) -> list[str]:
    return [name.strip() for name in options.get("provider", "CPUExecutionProvider").split(",")]


def _open_session(model: str | bytes, options: Mapping[str, str] | None = None) -> Any:
    import onnxruntime

    options = options or {}
    settings = onnxruntime.SessionOptions()
    level = _LEVELS[options.get("optimize", "none")]
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    settings.log_severity_level = _FATAL_ONLY
    settings.add_session_config_entry("session.load_model_format", "ONNX")
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = _providers(options)
    disabled = {name.strip() for name in options.get("disable", "").split(",")} - {""}
    session = onnxruntime.InferenceSession(
        model, settings, providers=providers, disabled_optimizers=disabled or None
    )
    # A provider that fails is silently replaced by the CPU, which would be scored in its name.
    session.disable_fallback()
    if providers[0] not in session.get_providers():
        raise RuntimeError(f"{providers[0]} could not be started")
    return session


def _refusal(error: Exception) -> BackendError:
    words = " ".join(_NOISE.sub("", str(error)).split())
    words = words or " ".join(str(error).split()) or type(error).__name__
    nodes = [name for found in _NODE_NAME.findall(str(error)) for name in found if name]
    is_lacking = type(error).__name__ in _NO_KERNEL
    return BackendError(words, "unsupported" if is_lacking else "error", nodes)


def _run(session: Any, inputs: Mapping[str, Any]) -> list[Any]:
    try:
        feeds = {name: _to_runtime(value) for name, value in inputs.items()}
        declared = session.get_outputs()
        packed = [info.name for info in declared if _PACKED_TYPE.fullmatch(info.type)]
        plain = [info.name for info in declared if info.name not in packed]
        outputs: dict[str, Any] = {}
        if plain:
            outputs.update(zip(plain, map(_from_runtime, session.run(plain, feeds)), strict=True))
        if packed:
            results = session.run_with_ort_values(packed, _as_ort_values(feeds))
            outputs.update(zip(packed, map(_unpacked, results), strict=True))
        return [outputs[info.name] for info in declared]
    except Exception as error:
        raise _refusal(error) from error


def _as_ort_values(feeds: Mapping[str, Any]) -> dict[str, Any]:
    from onnxruntime import OrtValue

    try:
        return {
            name: value if isinstance(value, OrtValue) else OrtValue.ortvalue_from_numpy(value)
            for name, value in feeds.items()
        }
    except (RuntimeError, TypeError) as error:
        raise NotImplementedError(
            "its Python interface cannot return these outputs for these inputs"
        ) from error


def _to_runtime(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: np.asarray(item).ravel()[0].item() for key, item in value.items()}
    is_packed = isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes"
    return _packed(value) if is_packed else value


def _from_runtime(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_runtime(item) for item in value]
    if isinstance(value, dict):
        return {key: np.asarray(item, np.float32) for key, item in value.items()}
    return value if isinstance(value, np.ndarray) else None


def _packed(array: Any) -> Any:
    from onnxruntime import OrtValue

    from onnxforge.tensors.dtypes import dtype_of
    from onnxforge.tensors.encoding import encode

    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), dtype_of(array.dtype).number)
    if data := bytes(encode(array)):
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _unpacked(value: Any) -> Any:
    from onnxforge.tensors.dtypes import DTYPES
    from onnxforge.tensors.encoding import decode

    dtype, shape = DTYPES[value.element_type()], tuple(value.shape())
    size = (math.prod(shape) * dtype.bits + 7) // 8
    return decode(ctypes.string_at(value.data_ptr(), size) if size else b"", dtype, shape)
