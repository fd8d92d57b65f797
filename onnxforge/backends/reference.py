"""onnx's reference evaluator as a backend."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx

from onnxforge.backends.protocol import BackendError, LoadedModel
from onnxforge.errors import ForgeError
from onnxforge.model import load_model


class ReferenceBackend:
    """It takes no options."""

    name = "reference"
    module: str | None = None
    requirement: str | None = None

    def version(self) -> str:
        """Import the evaluator, and return onnx's version."""
        import onnx.reference

        warnings.simplefilter("ignore")
        np.seterr(all="ignore")
        return onnx.__version__

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """Load a model, and find an implementation for each of its nodes."""
        try:
            proto = load_model(path).to_proto()
        except ForgeError as error:
            raise BackendError(str(error).removeprefix(f"{path}: ")) from error
        unused = [onnx.reference.ReferenceEvaluator(proto)]

        def run(inputs: Mapping[str, Any]) -> list[Any]:
            # Some operators write into their operands, which may be inputs or initializers.
            evaluator = unused.pop() if unused else onnx.reference.ReferenceEvaluator(proto)
            return list(evaluator.run(None, deepcopy(dict(inputs))))

        return run
