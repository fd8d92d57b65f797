"""Tasks of one model file that reads a text whole."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.architectures.architecture import FolderFiles, Task
from onnxforge.architectures.blocks.attention import key_value_heads
from onnxforge.architectures.blocks.layers import linear
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Axes, Example, ModelBuild, Net
from onnxforge.graph import Value

# Takes the base model's module, and gives the hidden states.
TextBody = Callable[[Net, Text], Value]
# Takes the root module and the hidden states, and gives the logits.
Head = Callable[[Net, Value, Text], Value]

TOKENS = ("batch_size", "sequence_length")
_CHOICES = ("batch_size", "num_choices", "sequence_length")

# The field of `Text` that each input fills.
_FIELDS = {
    "input_ids": "ids",
    "attention_mask": "mask",
    "position_ids": "positions",
    "token_type_ids": "token_types",
    "bbox": "boxes",
}


@dataclass(frozen=True)
class TextModel:
    """A model of text, apart from the heads of its classifiers.

    Attributes:
        base: The prefix of the base model's weights.
        body: Gives the hidden states.
        lm_head: Gives the logits of the vocabulary.
        embeddings: The full names of the weights that `tie_word_embeddings` makes one, with the
            input's table first.
        inputs: The inputs in order. `past_key_values` marks the place of a decoder's cache.
        cache_heads: The number of heads in a decoder's cache.
        cache_widths: The sizes of a head of keys and of a head of values there.
        states: For the index of a layer that keeps states in place of a cache, the shape of each
            by its name, without the batch.
    """

    base: str
    body: TextBody
    lm_head: Head
    embeddings: tuple[str, ...]
    inputs: tuple[str, ...] = ("input_ids", "attention_mask")
    cache_heads: Callable[[Config], int] = key_value_heads
    cache_widths: Callable[[Config], tuple[int, int]] = lambda config: (config.head_size,) * 2
    states: Callable[[Config, int], Mapping[str, Sequence[int]]] = lambda config, index: {}

    def hidden_states(self, net: Net, text: Text) -> Value:
        """Run the base model under the root module `net`."""
        return self.body(net.base(self.base), text)

    def token_logits(self, net: Net, text: Text) -> Value:
        """Run the base model and the head of the vocabulary."""
        if self.embeddings and net.config.flag("tie_word_embeddings"):
            net.tie(*self.embeddings)
        return self.lm_head(net, self.hidden_states(net, text), text)


def token_input(net: Net, name: str, axes: Axes) -> Value:
    """Add an int64 input, with test data that suits the way its name ends."""
    examples: Mapping[str, Example] = {
        "input_ids": lambda shape: _example_ids(net.config.size("vocab_size"), shape),
        "attention_mask": _example_mask,
        "position_ids": lambda shape: np.broadcast_to(np.arange(shape[-1], dtype=np.int64), shape),
        "token_type_ids": partial(np.zeros, dtype=np.int64),
        "bbox": _example_boxes,
    }
    example = next(examples[ending] for ending in examples if name.endswith(ending))
    return net.input(name, np.int64, [*axes, 4] if name == "bbox" else axes, example)


def text_of(inputs: Mapping[str, Value], **others: Any) -> Text:
    """The `Text` that graph inputs make, given by their names."""
    fields: dict[str, Any] = {_FIELDS[name]: value for name, value in inputs.items()}
    return Text(**fields, **others)


def text_inputs(net: Net, names: Sequence[str], axes: Axes = TOKENS) -> Text:
    """Add these inputs in order."""
    return text_of({name: token_input(net, name, axes) for name in names})


def feature_extraction(model: TextModel) -> Task:
    """`last_hidden_state` for each token."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        hidden = model.hidden_states(net, text_inputs(net, model.inputs))
        net.output("last_hidden_state", hidden, [*TOKENS, width(hidden)])
        return {"model.onnx": net.g}

    return build


def fill_mask(model: TextModel) -> Task:
    """`logits` of the vocabulary for each token."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        logits = model.token_logits(net, text_inputs(net, model.inputs))
        net.output("logits", logits, [*TOKENS, width(logits)])
        return {"model.onnx": net.g}

    return build


def text_classification(model: TextModel, head: Head) -> Task:
    """`logits` of the labels for each text."""
    return _classification(model, head, TOKENS[:1])


def token_classification(model: TextModel, head: Head) -> Task:
    """`logits` of the labels for each token."""
    return _classification(model, head, TOKENS)


def question_answering(model: TextModel, head: Head) -> Task:
    """`start_logits` and `end_logits`, from a head that gives two values for each token."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        text = text_inputs(net, model.inputs)
        logits = head(net, model.hidden_states(net, text), text)
        for index, name in enumerate(("start_logits", "end_logits")):
            net.output(name, net.g.Gather(logits, index, axis=2), TOKENS)
        return {"model.onnx": net.g}

    return build


def multiple_choice(model: TextModel, head: Head) -> Task:
    """`logits` of the choices, from a head that gives one value for each text."""

    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        g = net.g
        inputs = {name: token_input(net, name, _CHOICES) for name in model.inputs}
        text = text_of({name: g.Flatten(value, axis=2) for name, value in inputs.items()})
        logits = head(net, model.hidden_states(net, text), text)
        questions = g.Gather(g.Shape(inputs["input_ids"]), [0, 1], axis=0)
        net.output("logits", g.Reshape(logits, questions), _CHOICES[:2])
        return {"model.onnx": g}

    return build


def label_head(name: str = "classifier") -> Head:
    """The head that is one linear module, to the labels."""
    return lambda net, hidden, text: linear(net[name], hidden, net.config.labels)


def span_head(name: str = "qa_outputs") -> Head:
    """The head that is one linear module, to the start and the end of an answer."""
    return lambda net, hidden, text: linear(net[name], hidden, 2)


def vocabulary_head(name: str = "lm_head", bias: bool = False) -> Head:
    """The head that is one linear module, to the vocabulary."""
    return lambda net, hidden, text: linear(net[name], hidden, net.config.size("vocab_size"), bias)


def _classification(model: TextModel, head: Head, axes: Axes) -> Task:
    def build(job: ModelBuild) -> FolderFiles:
        net = job.net()
        text = text_inputs(net, model.inputs)
        logits = head(net, model.hidden_states(net, text), text)
        net.output("logits", logits, [*axes, job.config.labels])
        return {"model.onnx": net.g}

    return build


def _example_ids(vocabulary: int, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Ids spread over the vocabulary, clear of the special tokens at its start."""
    first = min(5, vocabulary - 1)
    steps = np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
    return first + steps * 37 % (vocabulary - first)


def _example_mask(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """The last sequence ends in padding."""
    mask = np.ones(shape, np.int64)
    mask[-1, ..., max(1, shape[-1] - 2) :] = 0
    return mask


def _example_boxes(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Boxes whose second corner lies right of the first and below it."""
    corners = np.arange(math.prod(shape[:-1]), dtype=np.int64).reshape(*shape[:-1], 1) % 8
    return corners + np.array([0, 1, 3, 6], np.int64)
