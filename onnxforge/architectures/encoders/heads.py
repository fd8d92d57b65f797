"""The heads of encoders: those that fill a mask, and those that judge a whole text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onnxforge.architectures.blocks.activations import ACTIVATIONS, activation, gelu
from onnxforge.architectures.blocks.heads import first_token
from onnxforge.architectures.blocks.layers import Block, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders.embeddings import embedding_size
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# Takes the root module and the hidden states, and gives this many values for each text.
Classifier = Callable[[Net, Value, int], Value]


@dataclass(frozen=True)
class WordHead:
    """A dense layer to the width of a word's vector, a norm, and the map to the vocabulary.

    Attributes:
        names: The modules of those three.
        bias: The name under which checkpoints keep the last bias, if not with its module.
        act: What follows the dense layer.
        norm: The norm.
    """

    names: tuple[str, str, str]
    bias: str | None = None
    act: Block = activation
    norm: Block = layer_norm

    @property
    def decoder(self) -> str:
        """The module that maps to the vocabulary."""
        return self.names[2]

    def __call__(self, net: Net, hidden: Value, text: Text) -> Value:
        """The logits of the vocabulary."""
        return self.decode(net, self.transform(net, hidden, embedding_size(net.config)))

    def transform(self, net: Net, hidden: Value, size: int) -> Value:
        """The dense layer and the norm."""
        dense, norm, _ = self.names
        return self.norm(net[norm], self.act(net[dense], linear(net[dense], hidden, size)))

    def decode(self, net: Net, x: Value) -> Value:
        """The map to the vocabulary."""
        own = f"{self.decoder}.bias"
        # Where a checkpoint has both, as ALBERT's do, they may differ, and the module's own counts.
        if self.bias is not None and not (net.stores(self.bias) and net.stores(own)):
            net.tie(self.bias, own)
        return linear(net[self.decoder], x, net.config.size("vocab_size"))


def word_head(module: str, dense: str, norm: str, act: Block = activation) -> WordHead:
    """The `WordHead` that lies in one module, beside its `decoder` and its `bias`."""
    names = (f"{module}.{dense}", f"{module}.{norm}", f"{module}.decoder")
    return WordHead(names, f"{module}.bias", act)


PREDICTIONS = word_head("cls.predictions", "transform.dense", "transform.LayerNorm")
GENERATOR = WordHead(
    ("generator_predictions.dense", "generator_predictions.LayerNorm", "generator_lm_head"),
    act=gelu,
)


def pooled(dense: str, act: Block = ACTIVATIONS["tanh"], last: str = "classifier") -> Classifier:
    """The first token's state through the modules `dense` and `last`, with `act` between."""

    def classify(net: Net, hidden: Value, size: int) -> Value:
        x = linear(net[dense], first_token(net, hidden), width(hidden))
        return linear(net[last], act(net[dense], x), size)

    return classify


def two_layers(act: Block) -> Classifier:
    """The classifier that has a dense layer of its own, in place of the base model's pooler."""
    return pooled("classifier.dense", act, "classifier.out_proj")


def _last_position(net: Net, hidden: Value) -> Value:
    """Even if it is padding."""
    return net.g.Gather(hidden, -1, axis=1)


_SUMMARIES: Mapping[str, Block] = {
    "first": first_token,
    "last": _last_position,
    "cls_index": _last_position,
    "mean": lambda net, hidden: net.g.ReduceMean(hidden, axes=[1], keepdims=0),
}
# What transformers assumes where a model type does not have these settings.
PLAIN_SUMMARY = {
    "summary_type": "last",
    "summary_use_proj": False,
    "summary_proj_to_labels": False,
    "summary_activation": None,
}


def summary(net: Net, hidden: Value) -> Value:
    """One vector for each text, as the settings `summary_*` describe it."""
    config, module = net.config, net["sequence_summary"]
    x = config.choice("summary_type", _SUMMARIES)(net, hidden)
    if config.flag("summary_use_proj"):
        size = config.labels if config.flag("summary_proj_to_labels") else width(hidden)
        x = linear(module["summary"], x, size)
    return activation(module, x, "summary_activation") if config.get("summary_activation") else x


def summarised(last: str = "classifier") -> Classifier:
    """The `summary` through the module `last`."""
    return lambda net, hidden, size: linear(net[last], summary(net, hidden), size)
