"""Runs a restored model on a few inputs, to see whether its outputs depend on them."""

from __future__ import annotations

import pickle

import numpy as np

from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.protocol import Backend
from onnxforge.backends.reference import ReferenceBackend
from onnxforge.backends.runner import Runner, is_installed
from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.testdata.inputs import InputSpec, input_sets
from onnxforge.testdata.runtime_values import RuntimeValue

PROBES = 3
# Seeded floats lie within 1 of zero. At twice that they are about as large as normalised data.
_SIZES = (1, 2)


def distinct_outputs(model: Model) -> list[int]:
    """Return how many results `PROBES` inputs of each size give, or nothing if it cannot be run.

    The reference goes first, since it is the same on every machine.
    """
    try:
        runs = [input_sets(model, InputSpec(seed))[0].values for seed in range(PROBES)]
    except ForgeError:
        return []
    if len({pickle.dumps(run) for run in runs}) < PROBES:
        return []
    runs = [{name: _enlarged(run[name], size) for name in run} for size in _SIZES for run in runs]
    backends: list[Backend] = [ReferenceBackend(), OnnxRuntimeBackend()]
    for backend in filter(is_installed, backends):
        with Runner(backend) as runner, runner.loaded(model) as loading:
            results = [runner.run(run) for run in runs] if loading.ok else [loading]
        if all(result.ok for result in results):
            outputs = [pickle.dumps(result.outputs) for result in results]
            return [len(set(outputs[at : at + PROBES])) for at in range(0, len(runs), PROBES)]
    return []


def _enlarged(value: RuntimeValue, size: int) -> RuntimeValue:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return np.asarray(np.asarray(value) * size) if is_float else value
