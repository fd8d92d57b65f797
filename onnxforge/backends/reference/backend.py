"""The reference as a backend, for a worker."""

from collections.abc import Mapping

import onnx

from onnxforge.backends.protocol import BackendError, LoadedModel
from onnxforge.backends.reference.evaluator import Evaluator
from onnxforge.errors import ForgeError
from onnxforge.model import load_model


class ReferenceBackend:
    """It takes no options."""

    name = "reference"
    module: str | None = None
    requirement: str | None = None

    def version(self) -> str:
        """Return onnx's version, which decides the opsets that can be run."""
        return onnx.__version__

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Load a model, and find an implementation for each of its nodes."""
        try:
            return Evaluator(load_model(path)).run
        except ForgeError as error:
            raise BackendError(str(error).removeprefix(f"{path}: ")) from error
