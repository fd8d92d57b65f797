"""The program of the child process, which answers one request after another.

It is run by its path and imports nothing of ours, so that it starts without the cost of onnx.
Messages are pickles of plain data, and pass only between this process and the one that started it.
"""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from typing import Any

# A tensor of a type that numpy lacks travels as (dtype number, shape, raw bytes).
Packed = tuple[int, tuple[int, ...], bytes]

_FATAL_ONLY = 4
_PARENT_CHECK_SECONDS = 1


def evaluate_reference(model: bytes, feeds: dict[str, Any]) -> list[Any]:
    """Return the outputs that onnx's reference evaluator computes."""
    import numpy as np
    from onnx import ModelProto
    from onnx.reference import ReferenceEvaluator

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return list(ReferenceEvaluator(ModelProto.FromString(model)).run(None, feeds))


class _Worker:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._session: Any = None

    def version(self) -> str:
        import onnxruntime

        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        return str(onnxruntime.__version__)

    def operators(self) -> set[tuple[str, str]]:
        from onnxruntime.capi import _pybind_state

        schemas = _pybind_state.get_all_operator_schema()
        return {(schema.domain, schema.name) for schema in schemas}

    def load(self, model: str | bytes) -> None:
        import onnxruntime

        self._session = None
        options = onnxruntime.SessionOptions()
        # The optimiser's errors name nodes that are not in the file.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"]
        )

    def unload(self) -> None:
        self._session = None

    def run(self, feeds: dict[str, Any], packed: dict[str, int], fetch: bool) -> dict[str, Any]:
        """`packed` gives the bits in an element of each output whose type numpy lacks."""
        import onnxruntime

        feeds = {name: _unpack(v) if isinstance(v, tuple) else v for name, v in feeds.items()}
        plain = [info.name for info in self._session.get_outputs() if info.name not in packed]
        outputs: dict[str, Any] = {}
        if plain:
            outputs.update(zip(plain, self._session.run(plain, feeds), strict=True))
        if packed:
            wrap = onnxruntime.OrtValue.ortvalue_from_numpy
            try:
                values = {
                    name: value if isinstance(value, onnxruntime.OrtValue) else wrap(value)
                    for name, value in feeds.items()
                }
            except (RuntimeError, TypeError) as error:
                raise NotImplementedError(
                    "its Python interface cannot return these outputs for these inputs"
                ) from error
            results = self._session.run_with_ort_values(list(packed), values)
            outputs.update((n, _pack(v, packed[n])) for n, v in zip(packed, results, strict=True))
        return outputs if fetch else {}

    def reference(self, model: bytes, feeds: dict[str, Any]) -> list[Any]:
        return evaluate_reference(model, feeds)


def _unpack(tensor: Packed) -> Any:
    import onnxruntime

    dtype, shape, data = tensor
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(shape), dtype)
    if data:
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _pack(value: Any, bits: int) -> Packed:
    count = 1
    for size in value.shape():
        count *= size
    data = ctypes.string_at(value.data_ptr(), (count * bits + 7) // 8) if count else b""
    return value.element_type(), tuple(value.shape()), data


def _exit_with_parent(parent: int) -> None:
    """A model may run for ever, and a parent that is killed cannot stop it."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)


def main() -> None:
    """Answer with (None, result), or with the name and the text of the exception."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # Libraries print to standard output, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    worker = _Worker()
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = pickle.dumps((None, getattr(worker, method)(*arguments)), protocol=5)
        except Exception as error:
            answer = pickle.dumps((type(error).__name__, str(error)))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    main()
