"""An encoder's base model: embeddings, then layers with a norm after each residual sum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from onnxforge.architectures.blocks.attention import BERT_NAMES, Names, self_attention
from onnxforge.architectures.blocks.layers import Block, Linear, feed_forward, linear
from onnxforge.architectures.blocks.masks import causal_bias, padding_bias
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.encoders.embeddings import Embeddings
from onnxforge.architectures.net import Net
from onnxforge.architectures.tasks.text import TextBody
from onnxforge.graph import Value

# Takes the base model and adds what its layers share, such as the mask. Gives the attention that
# each layer then applies, up to but not including the output projection.
Attention = Callable[[Net, Text], Block]


def mask_bias(net: Net, text: Text, bias: Value | None = None) -> Value | None:
    """Hide padding, and with `is_decoder` later tokens too. The other keys get `bias`."""
    if net.config.flag("is_decoder"):
        return causal_bias(net, text, bias=bias)
    return padding_bias(net, text.mask, bias)


def plain_attention(net: Net, text: Text, names: Names = BERT_NAMES) -> Block:
    """Scaled dot-product attention, which knows nothing of positions."""
    return partial(self_attention, names=names, bias=mask_bias(net, text), cache=text.cache)


@dataclass(frozen=True)
class EncoderLayer:
    """Attention and then a feed-forward, each added to its input and normalised.

    Attributes:
        attention: The modules of the attention, its output projection and its norm.
        feed_forward: The modules that widen, narrow and normalise.
        in_feed_forward: The linear map that widens and narrows.
        norm: Both norms.
    """

    attention: Names = ("attention.self", "attention.output.dense", "attention.output.LayerNorm")
    feed_forward: Names = ("intermediate.dense", "output.dense", "output.LayerNorm")
    in_feed_forward: Linear = linear
    norm: Block = layer_norm

    def __call__(self, net: Net, x: Value, attention: Block) -> Value:
        """Both halves of the layer `net`."""
        return self.feed(net, self.attend(net, x, attention))

    def attend(self, net: Net, x: Value, attention: Block) -> Value:
        """The first half."""
        module, output, norm = self.attention
        update = linear(net[output], attention(net[module], x), width(x))
        return self.norm(net[norm], net.g.Add(update, x))

    def feed(self, net: Net, x: Value) -> Value:
        """The second half."""
        up, down, norm = self.feed_forward
        update = feed_forward(net, x, (up, down), self.in_feed_forward)
        return self.norm(net[norm], net.g.Add(update, x))


@dataclass(frozen=True)
class EncoderStack:
    """A base model, which by default is BERT's.

    Attributes:
        embeddings: Gives the input of the first layer.
        attention: How tokens look at each other.
        layer: One layer, given its module, its input and that attention.
        modules: The module of each layer in turn.
    """

    embeddings: TextBody = field(default_factory=Embeddings)
    attention: Attention = plain_attention
    layer: Callable[[Net, Value, Block], Value] = field(default_factory=EncoderLayer)
    modules: Callable[[Net], Sequence[Net]] = lambda net: net["encoder.layer"].layers()

    def __call__(self, net: Net, text: Text) -> Value:
        """The hidden states."""
        x = self.embeddings(net, text)
        attention = self.attention(net, text)
        for module in self.modules(net):
            x = self.layer(module, x, attention)
        return x
