"""tinygrad as a backend."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from onnxforge.backends.bindings import NUMPY_NUMBERS, ModelInterface
from onnxforge.backends.protocol import LoadedModel
from onnxforge.errors import ForgeError

_NOISE = re.compile(r"\x1b\[\d+m")
_LACKS = re.compile(r"is not a valid (?:Domain|OnnxDataType)|unexpected keyword argument|: 'clang'")


class TinygradBackend:
    """`device` is one of tinygrad's: by default CPU, or without clang the slow PYTHON."""

    name = "tinygrad"
    module: str | None = "tinygrad"
    requirement: str | None = "tinygrad"

    def __init__(self) -> None:
        self.options: Mapping[str, Sequence[str]] = {"device": ()}

    def version(self) -> str:
        """Import tinygrad, and return its version."""
        os.environ.setdefault("CACHELEVEL", "0")  # Or it keeps each kernel in the home folder.
        os.environ.setdefault("DEV", "CPU" if shutil.which("clang") else "PYTHON")
        import tinygrad.nn.onnx  # noqa: F401

        return metadata.version("tinygrad")

    def check_options(self, options: Mapping[str, str]) -> None:
        """Choose the device, and refuse one that does not work."""
        from tinygrad import Tensor
        from tinygrad.helpers import DEV

        device = options.get("device", os.environ["DEV"])
        try:
            DEV.value = device
            (Tensor([1.0]) + 1).numpy()
        except Exception as error:
            raise ForgeError(f"tinygrad cannot use the device '{device}': {error}") from error

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Parse a model."""
        from tinygrad.nn.onnx import OnnxRunner

        interface = ModelInterface(path, NUMPY_NUMBERS, _NOISE, _LACKS)
        with interface.failures():
            unused = [OnnxRunner(path)]

        def run(inputs: Mapping[str, Any]) -> list[Any]:
            interface.check_carried()
            with interface.failures():
                # A runner keeps the sizes, axes and shapes of its first run.
                runner = unused.pop() if unused else OnnxRunner(path)
                results = runner({name: np.array(array) for name, array in inputs.items()})
                return [_to_array(results[info.name]) for info in interface.graph.output]

        return run


def _to_array(value: Any) -> Any:
    return np.array(value.numpy() if hasattr(value, "numpy") else value)
