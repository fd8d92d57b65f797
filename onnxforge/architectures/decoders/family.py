"""What all decoders share: the stack around their layers, their tasks and their tiny settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnxforge.architectures.architecture import Task, TinySizes
from onnxforge.architectures.blocks.attention import Heads, attend
from onnxforge.architectures.blocks.heads import last_token
from onnxforge.architectures.blocks.layers import Block, embedding, linear_unbiased
from onnxforge.architectures.blocks.masks import causal_bias, padding_bias
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.rotary_scaling import configured_rotation
from onnxforge.architectures.blocks.rotation import Rotary
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net, check_layers
from onnxforge.architectures.preprocessors import Tokenizer
from onnxforge.architectures.tasks import text as tasks
from onnxforge.architectures.tasks import text_generation
from onnxforge.graph import Value

# optimum orders the inputs as each model's own forward method does.
CACHE_FIRST = ("input_ids", text_generation.CACHE, "attention_mask", "position_ids")
CACHE_LAST = ("input_ids", "attention_mask", "position_ids", text_generation.CACHE)
WITHOUT_POSITIONS = ("input_ids", "attention_mask", text_generation.CACHE)

TOKENIZER = Tokenizer(padding_side="left")
# Short enough that the texts of a test run past it.
TINY_WINDOW = 6
WIDE_AND_BACK = ("dense_h_to_4h", "dense_4h_to_h")


@dataclass(frozen=True)
class Positions:
    """How attention learns of positions: by rotating heads, by a bias, or not at all.

    `window_rotation` takes the place of `rotation` in the layers that have a window.
    """

    rotation: Rotary | None = None
    bias: Value | None = None
    window_rotation: Rotary | None = None


@dataclass(frozen=True)
class LayerContext:
    """What one layer needs besides its input."""

    index: int
    text: Text
    rotation: Rotary | None
    bias: Value
    memory_bias: Value | None

    def attend(
        self,
        net: Net,
        heads: Heads,
        scale: float | None = None,
        *,
        softcap: float | None = None,
        sinks: Value | None = None,
    ) -> Value:
        """Causal attention of these queries, keys and values, with positions and the cache."""
        query, key, value = heads
        if self.rotation is not None:
            query, key = self.rotation(net, query), self.rotation(net, key)
        cache = self.text.cache
        return attend(
            net, query, key, value, self.bias, scale, softcap=softcap, sinks=sinks, cache=cache
        )


def rotary_positions(net: Net, text: Text) -> Positions:
    """Rotation by halves of a head, as the settings ask."""
    return Positions(rotation=configured_rotation(net, text.position_ids(net)))


@dataclass(frozen=True)
class DecoderStack:
    """A decoder's base model: an embedding, layers and a last norm.

    Attributes:
        names: The modules of the embedding, the list of layers and the last norm.
        layer: One layer.
        norm: The last norm.
        after_embedding: What happens to the token vectors before the first layer.
        positions: How attention learns of positions.
        window: How many tokens a layer sees, given its index. None is all.
    """

    names: tuple[str, str, str]
    layer: Callable[[Net, Value, LayerContext], Value]
    norm: Block = layer_norm
    after_embedding: Callable[[Net, Value, Text], Value] = lambda net, x, text: x
    positions: Callable[[Net, Text], Positions] = lambda net, text: Positions()
    window: Callable[[Config, int], int | None] = lambda config, index: None

    def __call__(self, net: Net, text: Text) -> Value:
        """The hidden states."""
        config = net.config
        table, layers, last_norm = self.names
        check_layers(config.size("num_hidden_layers"), net.job.limits)
        x = embedding(net[table], text.ids, config.size("vocab_size"), config.size("hidden_size"))
        x = self.after_embedding(net, x, text)
        positions = self.positions(net, text)
        windows = [self.window(config, index) for index in range(config.size("num_hidden_layers"))]
        biases = {
            size: causal_bias(net, text, size, positions.bias) for size in dict.fromkeys(windows)
        }
        memory_bias = padding_bias(net, text.memory.mask) if text.memory else None
        for index, window in enumerate(windows):
            rotation = (positions.window_rotation if window else None) or positions.rotation
            step = LayerContext(index, text, rotation, biases[window], memory_bias)
            x = self.layer(net[layers][index], x, step)
        return self.norm(net[last_norm], x)


def language_model(
    base: str,
    stack: DecoderStack,
    inputs: tuple[str, ...],
    head: str = "lm_head",
    head_bias: bool = False,
) -> tasks.TextModel:
    """A stack under the prefix `base`, with a linear head that may be tied to its embedding."""
    embeddings = (f"{base}.{stack.names[0]}.weight", f"{head}.weight")
    return tasks.TextModel(base, stack, tasks.vocabulary_head(head, head_bias), embeddings, inputs)


def decoder_tasks(
    model: tasks.TextModel, *others: str, tagger: str = "classifier"
) -> dict[str, Task]:
    """Generation and features, then the other tasks named. `tagger` classifies tokens."""
    whole = replace(model, inputs=("input_ids", "attention_mask"))
    optional: Mapping[str, Task] = {
        "question-answering": tasks.question_answering(whole, tasks.span_head()),
        "text-classification": tasks.text_classification(whole, _last_token_head),
        "token-classification": tasks.token_classification(whole, tasks.label_head(tagger)),
    }
    return {
        **text_generation.text_generation(model),
        **text_generation.causal_features(model),
        **{name: optional[name] for name in others},
    }


def tiny(sizes: TinySizes) -> dict[str, Any]:
    """The settings that every tiny decoder has."""
    return {
        "vocab_size": sizes.vocab_size,
        "hidden_size": sizes.hidden_size,
        "num_hidden_layers": sizes.layers,
        "num_attention_heads": sizes.heads,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def tiny_head(sizes: TinySizes) -> dict[str, int | None]:
    """`head_dim`. Where the heads do not divide the hidden size, null leads to the refusal."""
    size, rest = divmod(sizes.hidden_size, sizes.heads)
    return {"head_dim": None if rest else size}


def _last_token_head(net: Net, hidden: Value, text: Text) -> Value:
    """Classify by the last token that is no padding, which alone has seen the whole text."""
    g, config = net.g, net.config
    if config.get("pad_token_id") is None:
        last = g.Gather(hidden, -1, axis=1)
    else:
        last = last_token(net, hidden, g.Not(g.Equal(text.ids, config.integer("pad_token_id"))))
    return linear_unbiased(net["score"], last, config.labels)
