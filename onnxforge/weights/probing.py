"""Runs a restored model on a few inputs, to see whether its outputs depend on them."""

from __future__ import annotations

import pickle

from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.protocol import Backend
from onnxforge.backends.reference import ReferenceBackend
from onnxforge.backends.runner import Runner, is_installed
from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.testdata.inputs import InputSpec, input_sets

PROBES = 4


def distinct_outputs(model: Model) -> int | None:
    """Return how many results `PROBES` seeded inputs give, or None if the model cannot be run.

    The reference goes first, since it is the same on every machine.
    """
    try:
        runs = [input_sets(model, InputSpec(seed))[0].values for seed in range(PROBES)]
    except ForgeError:
        return None
    if len({pickle.dumps(run) for run in runs}) < PROBES:
        return None
    backends: list[Backend] = [ReferenceBackend(), OnnxRuntimeBackend()]
    for backend in filter(is_installed, backends):
        with Runner(backend) as runner, runner.loaded(model) as loading:
            results = [runner.run(run) for run in runs] if loading.ok else [loading]
        if all(result.ok for result in results):
            return len({pickle.dumps(result.outputs) for result in results})
    return None
