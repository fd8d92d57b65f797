"""Record what transformers computes, for the tests in `tests/architectures/test_values.py`.

    python -m tests.parity.record [NAME...]

An architecture's values are those of its first parity case that has the default task and no
settings. Our models give only their weights and the names and shapes of their tensors. A module of
cases whose reference is not called as transformers is defines its own `reference_runs`.
"""

import importlib
import json
import re
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from transformers.modeling_outputs import BaseModelOutput

from onnxforge.architectures.registry import all_architectures
from tests.architectures import values
from tests.architectures.helpers import TIMM_NETS
from tests.parity import harness, seq2seq


@cache
def all_cases():
    """Each case in the `CASES` of a parity test, with its module."""
    paths = sorted(Path(__file__).parent.glob("test_*.py"))
    modules = [importlib.import_module(f"tests.parity.{path.stem}") for path in paths]
    return [(case, module) for module in modules for case in getattr(module, "CASES", ())]


def compute(name, scratch):
    """The content of an architecture's file of values."""
    case, module = _default_case("default-timm-config" if name in TIMM_NETS else name)
    parameters = harness.recipe_parameters(case)
    case = replace(case, key=name)
    runs = getattr(module, "reference_runs", reference_runs)(case, scratch)
    models = {
        file: {
            "inputs": {tensor: _describe_input(tensor, x) for tensor, x in inputs.items()},
            "outputs": {tensor: _describe_output(tensor, x) for tensor, x in outputs.items()},
        }
        for file, (inputs, outputs) in runs.items()
    }
    return {"parameters": parameters, "models": models}


def reference_runs(case, scratch):
    """By model file, inputs and the reference's outputs, which are NaN where undefined.

    A decoder reads its whole text at once here, and ours must give the same from cached steps.
    """
    pair = harness.prepare(case, scratch)
    if (pair.folder / "encoder_model.onnx").exists():
        return _encoder_and_decoder(pair)
    session = harness.open_session(pair.folder / "model.onnx")
    causal = case.task_name.startswith("text-generation")
    axes = {**harness.input_axes(pair), "past_sequence_length": 0}
    inputs = _with_noise(harness.make_inputs(session, pair.config, axes, pad_left=causal))
    if hasattr(pair.config, "text_config") and "attention_mask" in inputs:
        # CLIP answers from the token that ends a text.
        for ids, length in zip(inputs["input_ids"], inputs["attention_mask"].sum(1), strict=True):
            ids[length - 1] = pair.config.text_config.eos_token_id
    expected = harness.run_reference(pair.reference, inputs)
    names = [value.name for value in session.get_outputs() if not value.name.startswith("present")]
    outputs = {name: expected[name].numpy() for name in names}
    if causal:
        outputs["logits"][inputs["attention_mask"] == 0] = np.nan
    return {"model.onnx": (inputs, outputs)}


def _encoder_and_decoder(pair):
    session = harness.open_session(pair.folder / "encoder_model.onnx")
    source = _with_noise(seq2seq.source_inputs(pair, session))
    states = harness.run_reference(pair.reference.get_encoder(), source).last_hidden_state.numpy()
    memory = values.noise("encoder_hidden_states", states.shape)
    masks = {name: value for name, value in source.items() if name == "attention_mask"}
    # No padding, which some positions count differently with a cache.
    ids = seq2seq.target_ids(pair, len(states)).clip(min=5)
    own_mask = seq2seq.target_mask(harness.open_session(pair.folder / "decoder_model.onnx"), ids)
    own = {} if own_mask is None else {"attention_mask": own_mask}
    decoded = harness.run_reference(
        pair.reference,
        {**masks, "decoder_input_ids": ids, **{f"decoder_{name}": x for name, x in own.items()}},
        encoder_outputs=BaseModelOutput(torch.tensor(memory)),
    )
    target = {"input_ids": ids, "encoder_hidden_states": memory, **own}
    target |= {f"encoder_{name}": value for name, value in masks.items()}
    return {
        "encoder_model.onnx": (source, {session.get_outputs()[0].name: states}),
        "decoder_model.onnx": (target, {"logits": decoded.logits.numpy()}),
    }


def _default_case(name):
    default_task = next(iter(all_architectures()[name].tasks))
    for case, module in all_cases():
        if (case.key, case.task_name) == (name, default_task) and not case.settings:
            return case, module
    raise LookupError(f"{name} needs a parity case of its default task, without settings")


def _with_noise(inputs):
    """The inputs without the cache, and with floats that any version of numpy makes again."""
    return {
        name: values.noise(name, array.shape).copy() if array.dtype.kind == "f" else array
        for name, array in inputs.items()
        if not name.startswith("past_key_values")
    }


def _describe_input(name, array):
    entry = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if np.array_equal(array, values.noise(name, array.shape)):
        return entry
    return {**entry, "values": array.ravel().tolist()}


def _describe_output(name, array):
    sample = values.sample(array)
    assert np.nanstd(sample) > 0.005, f"{name} is too uniform to show a mistake"
    rounded = [None if np.isnan(value) else round(value, 6) for value in sample.tolist()]
    return {"shape": list(array.shape), "values": rounded}


def rewrite(name):
    with tempfile.TemporaryDirectory() as scratch:
        text = json.dumps(compute(name, Path(scratch)), indent=2)
    one_line_lists = re.sub(r"\[[^]]*\]", lambda match: json.dumps(json.loads(match[0])), text)
    values.path_of(name).write_text(one_line_lists + "\n")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or [*all_architectures(), *TIMM_NETS]:
        rewrite(name)
