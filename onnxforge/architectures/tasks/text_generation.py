"""Tasks of one model file that continues a text, with or without a cache."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import FolderFiles, Task
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import KeyValue, KeyValueCache, LayerState, Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Axes, ModelBuild, Net
from onnxforge.architectures.tasks.text import TOKENS, TextModel, text_of, token_input
from onnxforge.graph import Value

# Output name -> its value and its axes.
NamedOutputs = dict[str, tuple[Value, Axes]]

CACHE = "past_key_values"
_PAST = "past_sequence_length"
_TOTAL = "past_sequence_length + sequence_length"

_SPECIAL_TOKENS = ("bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id")
# Older checkpoints keep these in config.json, which a generation_config.json overrules.
_SEARCH_SETTINGS = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "do_sample",
    "early_stopping",
    "encoder_no_repeat_ngram_size",
    "exponential_decay_length_penalty",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "length_penalty",
    "max_length",
    "min_length",
    "no_repeat_ngram_size",
    "num_beams",
    "num_return_sequences",
    "repetition_penalty",
    "suppress_tokens",
    "temperature",
    "top_k",
    "top_p",
    "typical_p",
)


def text_generation(model: TextModel) -> dict[str, Task]:
    """`text-generation-with-past` and `text-generation`."""
    return {
        "text-generation-with-past": partial(_generation, model, True),
        "text-generation": partial(_generation, model, False),
    }


def causal_features(model: TextModel) -> dict[str, Task]:
    """`feature-extraction` and `feature-extraction-with-past`."""
    return {
        "feature-extraction": partial(_features, model, False),
        "feature-extraction-with-past": partial(_features, model, True),
    }


def generation_config(config: Config) -> dict[str, Any]:
    """The `generation_config.json` that names the model's special tokens, and how it searches."""
    settings = {name: config.stated(name) for name in (*_SPECIAL_TOKENS, *_SEARCH_SETTINGS)}
    return {name: value for name, value in settings.items() if value is not None}


def cache_input(net: Net, name: str, axes: Axes) -> KeyValue:
    """Add the inputs `<name>.key` and `<name>.value`. Loaders bind them in this order."""
    return KeyValue(*(net.input(f"{name}.{part}", net.dtype, axes) for part in KeyValue._fields))


def cache_outputs(name: str, pair: KeyValue, tokens: str) -> NamedOutputs:
    """The outputs `<name>.key` and `<name>.value`, which hold `tokens` tokens."""
    return {
        f"{name}.{part}": (value, ["batch_size", width(value, 1), tokens, width(value)])
        for part, value in pair._asdict().items()
    }


def add_outputs(net: Net, outputs: NamedOutputs) -> None:
    """Add these graph outputs in order."""
    for name, (value, axes) in outputs.items():
        net.output(name, value, axes)


def _generation(model: TextModel, with_past: bool, job: ModelBuild) -> FolderFiles:
    net = job.net()
    text = _inputs(net, model, with_past)
    logits = model.token_logits(net, text)
    net.output("logits", logits, [*TOKENS, width(logits)])
    _add_present(net, text)
    return {"model.onnx": net.g, "generation_config.json": generation_config(job.config)}


def _features(model: TextModel, with_past: bool, job: ModelBuild) -> FolderFiles:
    net = job.net()
    text = _inputs(net, model, with_past)
    hidden = model.hidden_states(net, text)
    net.output("last_hidden_state", hidden, [*TOKENS, width(hidden)])
    _add_present(net, text)
    return {"model.onnx": net.g}


def _inputs(net: Net, model: TextModel, with_past: bool) -> Text:
    layers = range(net.config.size("num_hidden_layers")) if with_past else ()
    shapes = [model.states(net.config, layer) for layer in layers]
    inputs, past, states = {}, [], {}
    for name in model.inputs:
        if name == CACHE:
            for layer, own in enumerate(shapes):
                if own:
                    states[layer] = _state_inputs(net, layer, own)
                else:
                    past.append(_cache_inputs(net, model, layer))
        elif name == "attention_mask" and not all(shapes):
            inputs[name] = token_input(net, name, ["batch_size", _TOTAL])
        else:
            inputs[name] = token_input(net, name, TOKENS)
    return text_of(inputs, cache=KeyValueCache(past), states=states)


def _state_inputs(
    net: Net, layer: int, shapes: Mapping[str, Sequence[int]]
) -> dict[str, LayerState]:
    return {
        name: LayerState(net.input(f"{CACHE}.{layer}.{name}", net.dtype, ["batch_size", *shape]))
        for name, shape in shapes.items()
    }


def _cache_inputs(net: Net, model: TextModel, layer: int) -> KeyValue:
    axes = ("batch_size", model.cache_heads(net.config), _PAST)
    parts = zip(KeyValue._fields, model.cache_widths(net.config), strict=True)
    return KeyValue(
        *(net.input(f"{CACHE}.{layer}.{part}", net.dtype, [*axes, size]) for part, size in parts)
    )


def _add_present(net: Net, text: Text) -> None:
    """Each layer's outputs, in the order of its inputs."""
    pairs = iter(text.cache.present)
    for layer in range(len(text.cache.past) + len(text.states)):
        if layer not in text.states:
            add_outputs(net, cache_outputs(f"present.{layer}", next(pairs), _TOTAL))
        for name, state in text.states.get(layer, {}).items():
            if state.present is None:
                raise ValueError(f"layer {layer} has not set its state '{name}'")
            net.output(f"present.{layer}.{name}", state.present, state.past.shape)
