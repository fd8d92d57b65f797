"""What all text encoders share: their settings, their tokenizers and their tasks."""

from collections.abc import Collection, Mapping
from typing import Any

from onnxforge.architectures.architecture import Task, TinySizes
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.encoders.heads import Classifier, WordHead
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.tasks import text as tasks

TYPED = ("input_ids", "attention_mask", "token_type_ids")
UNTYPED = ("input_ids", "attention_mask")
TYPED_TOKENIZER = Tokenizer("bos $A eos", "bos $A eos $B:1 eos:1", TYPED)
UNTYPED_TOKENIZER = Tokenizer("bos $A eos", "bos $A eos $B eos", UNTYPED)

ABSOLUTE_POSITIONS = {"position_embedding_type": ("absolute",)}
NEVER_CAUSAL = {"is_decoder": (False,)}
# Short enough that the texts of a test run past it.
TINY_KERNEL = 3

_DEFAULTS = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
    "pad_token_id": 0,
}


def schema(
    model_type: str,
    defaults: Mapping[str, Any] | None = None,
    only: Mapping[str, tuple[Any, ...]] | None = None,
    without: Collection[str] = (),
) -> Schema:
    """The settings of a model type, given how they differ from BERT's."""
    shared = {name: default for name, default in _DEFAULTS.items() if name not in without}
    return Schema(model_type, {**shared, **(defaults or {})}, only=only or {})


def odd_size(config: Config, name: str) -> int:
    """The size of a kernel that is centred on each token."""
    if config.size(name) % 2 == 0:
        config.refuse(name, "it must be odd")
    return config.size(name)


def require_size(config: Config, name: str, size: int, meaning: str) -> None:
    """Refuse a size that a file may state, but that the other sizes decide."""
    if (config.get(name) if config.knows(name) else config.values.get(name, size)) != size:
        config.refuse(name, f"it must be {meaning}, which is {size}")


def tiny_factorised(sizes: TinySizes) -> dict[str, Any]:
    """The settings of a tiny BERT with word vectors of half the hidden size."""
    return {**sizes.text_settings(), "embedding_size": (sizes.hidden_size + 1) // 2}


def masked_model(
    base: str, body: tasks.TextBody, head: WordHead, inputs: tuple[str, ...] = TYPED
) -> tasks.TextModel:
    """A base model under the prefix `base`, with a head that may be tied to its word vectors."""
    embeddings = (f"{base}.embeddings.word_embeddings.weight", f"{head.decoder}.weight")
    return tasks.TextModel(base, body, head, embeddings, inputs)


def encoder_tasks(
    model: tasks.TextModel,
    classifier: Classifier,
    chooser: Classifier | None = None,
    without: Collection[str] = (),
) -> dict[str, Task]:
    """The tasks of an encoder. `chooser` scores a choice, where `classifier` does not."""
    choose = chooser or classifier
    every = {
        "feature-extraction": tasks.feature_extraction(model),
        "fill-mask": tasks.fill_mask(model),
        "multiple-choice": tasks.multiple_choice(
            model, lambda net, hidden, text: choose(net, hidden, 1)
        ),
        "question-answering": tasks.question_answering(model, tasks.span_head()),
        "text-classification": tasks.text_classification(
            model, lambda net, hidden, text: classifier(net, hidden, net.config.labels)
        ),
        "token-classification": tasks.token_classification(model, tasks.label_head()),
    }
    return {name: task for name, task in every.items() if name not in without}
