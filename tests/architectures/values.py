"""Output values that transformers computed, and how to get the same from our models.

`values/NAME.json` holds the parameters of one build and, for each of its model files, the inputs
and a sample of each output. The weights are the build's own, which are seeded by name. A change
of our mathematics is never a reason to rewrite a file. To add one, run this where torch is:

    python -m tests.parity.record NAME...
"""

import json
import math
from pathlib import Path

import numpy as np

from onnxforge.tensors.seeded import uniform_array
from tests.architectures.helpers import built, contents, open_session

FOLDER = Path(__file__).with_name("values")
# Rounding reaches 8e-6. An epsilon of 1e-5 in place of 1e-12 often stays below 1e-4.
TOLERANCE = 3e-5
SAMPLES = 64
_CACHE = "past_key_values"


def path_of(name):
    return FOLDER / f"{name}.json"


def recorded(name):
    assert path_of(name).exists(), f"{name} has no values: python -m tests.parity.record {name}"
    return json.loads(path_of(name).read_text())


def noise(name, shape):
    """A float input of variance one, which a file of values need not spell out."""
    array = uniform_array(0, name, np.float32, shape, -math.sqrt(3), math.sqrt(3))
    return with_places(array) if name == "flattened_patches" else array


def with_places(patches):
    """Patches of noise whose first two columns are a row and a column below 64."""
    places = np.floor(np.abs(patches[..., :2]) * 30) % 64
    return np.concatenate([places, patches[..., 2:]], axis=-1)


def sample(array):
    """One element from each of `SAMPLES` equal parts, so that every row of a batch has some."""
    parts = np.array_split(array.ravel(), min(SAMPLES, array.size))
    # A prime keeps the choices from all falling in one column.
    return np.array([part[7919 * index % len(part)] for index, part in enumerate(parts)], float)


def assert_near(actual, expected, label):
    """Compare sampled values. An expected null is a place where the output is undefined."""
    expected = np.array(expected, float)
    defined = ~np.isnan(expected)
    np.testing.assert_allclose(
        np.array(actual, float)[defined], expected[defined], rtol=0, atol=TOLERANCE, err_msg=label
    )


def check(name, files=None):
    """Check each model file of an architecture, built unless given, against the recorded values."""
    record = recorded(name)
    files = files or contents(built(name, **record["parameters"]))
    for file, run in record["models"].items():
        inputs = {tensor: _input(tensor, **entry) for tensor, entry in run["inputs"].items()}
        for first, later in _routes(file, files):
            actual = outputs_in_steps(files[first], files[later], inputs, list(run["outputs"]))
            for tensor, expected in run["outputs"].items():
                label = f"{name}: {tensor} of {later} is not what transformers computed"
                assert list(actual[tensor].shape) == expected["shape"], label
                assert_near(sample(actual[tensor]), expected["values"], label)


def _input(name, dtype, shape, values=None):
    return noise(name, shape) if values is None else np.array(values, dtype).reshape(shape)


def _routes(file, files):
    """Each way to compute a file's outputs: the file of the first step, and that of later ones."""
    if file == "decoder_model.onnx" and "decoder_with_past_model.onnx" in files:
        return [(file, "decoder_with_past_model.onnx"), ("decoder_model_merged.onnx",) * 2]
    return [(file, file)]


def steps_of(length):
    """Where each step of a text starts and ends: several tokens, then one, then three."""
    return (0, length - 4), (length - 4, length - 3), (length - 3, length)


def outputs_in_steps(first_model, later_model, inputs, names):
    """The named outputs. A model with a cache or states reads the text in `steps_of` it."""
    first = open_session(first_model)
    later = first if later_model is first_model else open_session(later_model)
    if not any(value.name.startswith(_CACHE) for value in later.get_inputs()):
        return _run(first, inputs)
    batch_size, length = inputs["input_ids"].shape
    # A cache starts with no tokens, and a state as zeros.
    cache = {
        value.name: np.zeros(
            [batch_size, *(size if isinstance(size, int) else 0 for size in value.shape[1:])],
            np.float32,
        )
        for value in first.get_inputs()
        if value.name.startswith(_CACHE)
    }
    # Without keys and values, a model takes the mask of the new tokens only.
    whole = {"attention_mask"} if any(x.name.endswith(".key") for x in later.get_inputs()) else ()
    steps = []
    for start, end in steps_of(length):
        step = {**inputs, **cache, "use_cache_branch": np.array([start > 0])}
        for name in inputs.keys() & {"input_ids", "position_ids", "attention_mask"}:
            step[name] = inputs[name][:, 0 if name in whole else start : end]
        steps.append(_run(later if start else first, step))
        cache |= {name.replace("present", _CACHE): value for name, value in steps[-1].items()}
    return {name: np.concatenate([step[name] for step in steps], axis=1) for name in names}


def _run(session, inputs):
    results = session.run(None, {value.name: inputs[value.name] for value in session.get_inputs()})
    return dict(zip((value.name for value in session.get_outputs()), results, strict=True))
