"""Tasks of an encoder and a decoder, each in a file of its own.

With a cache, the decoder comes three times: for the first step, for the later steps, and as one
model that holds both and picks by `use_cache_branch`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import FolderFiles, Task
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import KeyValue, KeyValueCache, Memory, Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Axes, ModelBuild, Net
from onnxforge.architectures.tasks.text import Head, TextBody, text_inputs, token_input
from onnxforge.architectures.tasks.text_generation import (
    CACHE,
    NamedOutputs,
    add_outputs,
    cache_input,
    cache_outputs,
    generation_config,
)
from onnxforge.graph import Graph, Value

SOURCE = ("batch_size", "encoder_sequence_length")
_TARGET = ("batch_size", "decoder_sequence_length")

# How many tokens `pipeline()` generates unless it is told of a limit.
_PIPELINE_TOKENS = 256


@dataclass(frozen=True)
class Encoded:
    """What an encoder made: its states, the mask of its input, and how many states there are."""

    states: Value
    mask: Value | None
    length: int | str


@dataclass(frozen=True)
class CacheLayout:
    """What the later steps of a decoder are given.

    Attributes:
        caches_memory: Whether the cache holds the keys and values of cross-attention too.
        takes_states: Whether the encoder's states are an input.
    """

    caches_memory: bool
    takes_states: bool

    @property
    def past_axis(self) -> str:
        """The name of the number of cached tokens."""
        return "past_decoder_sequence_length" if self.caches_memory else "past_sequence_length"

    def own_cache(self, prefix: str, layer: int) -> str:
        """The name of one layer's cache of self-attention."""
        return f"{prefix}.{layer}.decoder" if self.caches_memory else f"{prefix}.{layer}"


@dataclass(frozen=True)
class Seq2Seq:
    """An encoder and a decoder. Each function takes the root module.

    Attributes:
        encode: Adds the encoder's inputs, and runs it.
        decoder_config: Picks the settings that `decode` and `lm_head` read.
        decode: Gives the decoder's hidden states.
        lm_head: Gives the logits of the vocabulary.
        tie: Makes the shared weights one.
        layout: The form of the cache.
        decoder_mask: Whether the decoder takes a mask of its own tokens.
    """

    encode: Callable[[Net], Encoded]
    decoder_config: Callable[[Config], Config]
    decode: TextBody
    lm_head: Head
    tie: Callable[[Net], None]
    layout: CacheLayout = CacheLayout(caches_memory=True, takes_states=False)
    decoder_mask: bool = False

    def decoder_net(self, net: Net) -> Net:
        """The root module `net`, reading the decoder's settings."""
        return net.with_config(self.decoder_config(net.job.config))

    def token_logits(self, net: Net, text: Text) -> Value:
        """Run the decoder and the head of the vocabulary."""
        return self.lm_head(net, self.decode(net, text), text)


def encode_text(net: Net, body: TextBody) -> Encoded:
    """Add the inputs of an encoder of text, and run it."""
    text = text_inputs(net, ("input_ids", "attention_mask"), SOURCE)
    return Encoded(body(net, text), text.mask, SOURCE[1])


def generation(name: str, describe: Callable[[Config], Seq2Seq]) -> dict[str, Task]:
    """The task `name` with past and without, for the model that `describe` makes of settings."""

    def build(with_past: bool, job: ModelBuild) -> FolderFiles:
        model = describe(job.config)
        files = _model_files(job, model, "logits", model.token_logits, with_past)
        settings = generation_settings(job.config, model.decoder_config(job.config))
        return {**files, "generation_config.json": settings}

    return {f"{name}-with-past": partial(build, True), name: partial(build, False)}


def features(model: Seq2Seq, encoder_output: bool = False) -> dict[str, Task]:
    """`feature-extraction`, which is one file, and `feature-extraction-with-past`.

    With `encoder_output`, the one file gives the encoder's states too.
    """

    def whole(job: ModelBuild) -> FolderFiles:
        net = job.net()
        model.tie(net)
        encoded = model.encode(net)
        decoder = model.decoder_net(net)
        ids = token_input(decoder, "decoder_input_ids", _TARGET)
        hidden = model.decode(decoder, Text(ids, memory=Memory(encoded.states, encoded.mask)))
        net.output("last_hidden_state", hidden, [*_TARGET, width(hidden)])
        if encoder_output:
            _encoder_output(net, "encoder_last_hidden_state", encoded)
        return {"model.onnx": net.g}

    def with_past(job: ModelBuild) -> FolderFiles:
        return _model_files(job, model, "last_hidden_state", model.decode, with_past=True)

    return {"feature-extraction": whole, "feature-extraction-with-past": with_past}


def _model_files(
    job: ModelBuild, model: Seq2Seq, output: str, run: TextBody, with_past: bool
) -> Mapping[str, Graph]:
    net = job.net()
    model.tie(net)
    encoded = model.encode(net)
    _encoder_output(net, "last_hidden_state", encoded)
    decoders = _Decoders(job, model, encoded, output, run)
    files = {"encoder_model.onnx": net.g, "decoder_model.onnx": decoders.first_step(with_past)}
    if with_past:
        files["decoder_with_past_model.onnx"] = decoders.later_step()
        files["decoder_model_merged.onnx"] = decoders.merged()
    return files


def _encoder_output(net: Net, name: str, encoded: Encoded) -> None:
    net.output(name, encoded.states, ["batch_size", encoded.length, width(encoded.states)])


@dataclass(frozen=True)
class _Decoders:
    """Builds the decoder's files, in which `run` gives the output called `output`."""

    job: ModelBuild
    model: Seq2Seq
    encoded: Encoded
    output: str
    run: TextBody

    def first_step(self, leaves_cache: bool) -> Graph:
        net, text = self._start(states=True, past=False)
        outputs = self._step(net, text, memory_cache=True)
        add_outputs(net, outputs if leaves_cache else {self.output: outputs[self.output]})
        return net.g

    def later_step(self) -> Graph:
        net, text = self._start(states=self.model.layout.takes_states, past=True)
        add_outputs(net, self._step(net, text, memory_cache=False))
        return net.g

    def merged(self) -> Graph:
        net, text = self._start(states=True, past=True)
        # Test data has cached tokens, which only the later steps take in.
        cached = net.input("use_cache_branch", np.bool_, [1], partial(np.ones, dtype=np.bool_))
        later: NamedOutputs = {}

        def first_step(branch: Graph) -> list[Value]:
            outputs = self._step(
                net.on(branch), replace(text, cache=KeyValueCache()), memory_cache=True
            )
            return [value for value, _ in outputs.values()]

        def later_step(branch: Graph) -> list[Value]:
            later.update(self._step(net.on(branch), text, memory_cache=True))
            return [value for value, _ in later.values()]

        chosen = net.g.If(cached, then_branch=later_step, else_branch=first_step)
        for (name, (_, axes)), value in zip(later.items(), chosen, strict=True):
            net.output(name, value, axes)
        return net.g

    def _start(self, states: bool, past: bool) -> tuple[Net, Text]:
        """A new file with its inputs."""
        net = self.model.decoder_net(self.job.net())
        masked = self.encoded.mask is not None
        mask = token_input(net, "encoder_attention_mask", SOURCE) if masked else None
        ids = token_input(net, "input_ids", _TARGET)
        own_mask = self._mask_input(net, past) if self.model.decoder_mask else None
        axes: Axes = [*SOURCE, width(self.encoded.states)]
        memory = net.input("encoder_hidden_states", net.dtype, axes) if states else None
        cache = self._cache_inputs(net) if past else KeyValueCache()
        return net, Text(ids, own_mask, cache=cache, memory=Memory(memory, mask))

    def _mask_input(self, net: Net, past: bool) -> Value:
        cached, tokens = self.model.layout.past_axis, _TARGET[1]
        both = f"{cached} + {tokens}"
        self.job.axes[both] = self.job.axes[cached] + self.job.axes[tokens]
        return token_input(net, "attention_mask", ["batch_size", both if past else tokens])

    def _cache_inputs(self, net: Net) -> KeyValueCache:
        config, layout = net.config, self.model.layout
        own, cross = [], []

        def add(name: str, tokens: str) -> KeyValue:
            heads = config.size("num_attention_heads")
            return cache_input(net, name, ["batch_size", heads, tokens, config.head_size])

        for layer in range(config.size("num_hidden_layers")):
            own.append(add(layout.own_cache(CACHE, layer), layout.past_axis))
            if layout.caches_memory:
                cross.append(add(f"{CACHE}.{layer}.encoder", SOURCE[1]))
        return KeyValueCache(own, cross)

    def _step(self, net: Net, text: Text, memory_cache: bool) -> NamedOutputs:
        """The answer and the cache, with that of cross-attention if `memory_cache` asks for it."""
        layout, cache = self.model.layout, text.cache
        answer = self.run(net, text)
        outputs: NamedOutputs = {self.output: (answer, [*_TARGET, width(answer)])}
        tokens = f"{layout.past_axis} + {_TARGET[1]}" if cache.past else _TARGET[1]
        for layer, pair in enumerate(cache.present):
            outputs.update(cache_outputs(layout.own_cache("present", layer), pair, tokens))
            if memory_cache and layout.caches_memory:
                cross = cache.present_cross[layer]
                outputs.update(cache_outputs(f"present.{layer}.encoder", cross, SOURCE[1]))
        return outputs


def generation_settings(config: Config, decoder: Config) -> dict[str, Any]:
    """The `generation_config.json`, which keeps `pipeline()` within the decoder's positions."""
    settings = {**generation_config(decoder), **generation_config(config)}
    if decoder.knows("max_position_embeddings"):
        positions = decoder.size("max_position_embeddings")
        if positions <= _PIPELINE_TOKENS:
            settings.setdefault("max_length", positions)
    return settings
