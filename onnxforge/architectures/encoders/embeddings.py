"""What goes into an encoder's first layer: a normalised sum of vectors for each token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from onnxforge.architectures.blocks.layers import Block, embedding, linear
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.text_inputs import Text
from onnxforge.architectures.config import Config
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

# Takes the module of the embeddings, and gives one vector of this size for each token.
Term = Callable[[Net, Text, int], Value]


def embedding_size(config: Config) -> int:
    """The width of a word's vector, which some models keep below their hidden size."""
    hidden = config.size("hidden_size")
    return config.size("embedding_size", hidden) if config.knows("embedding_size") else hidden


def words(net: Net, text: Text, size: int) -> Value:
    """The vector of each token's id."""
    return embedding(net["word_embeddings"], text.ids, net.config.size("vocab_size"), size)


def token_types(net: Net, text: Text, size: int) -> Value:
    """The vector of each token's type, which is the first type if the model takes none."""
    types = net.g.Mul(text.ids, 0) if text.token_types is None else text.token_types
    return embedding(net["token_type_embeddings"], types, net.config.size("type_vocab_size"), size)


def positions(net: Net, text: Text, size: int) -> Value:
    """The vector of each token's position."""
    return _position_vectors(net, text.position_ids(net), size)


def positions_after_padding(
    net: Net, text: Text, size: int, padding_id: int | None = None
) -> Value:
    """Positions that count on from the id of padding. Padding itself stays at that id."""
    g = net.g
    if padding_id is None:
        padding_id = net.config.integer("pad_token_id")
        if not 0 <= padding_id < net.config.size("max_position_embeddings") - 1:
            net.config.refuse("pad_token_id", "max_position_embeddings has no position after it")
    counted = g.Cast(g.Not(g.Equal(text.ids, padding_id)), to=np.int64)
    ids = g.Add(g.Mul(g.CumSum(counted, np.int64(1)), counted), padding_id)
    return _position_vectors(net, ids, size)


def summed(net: Net, text: Text, terms: Sequence[Term], size: int) -> Value:
    """The sum of these terms."""
    return reduce(net.g.Add, [term(net, text, size) for term in terms])


def zero_padding(net: Net, x: Value, text: Text) -> Value:
    """`x` of [batch, tokens, width], with zeros for the tokens that are padding."""
    if text.mask is None:
        return x
    return net.g.Mul(x, net.g.Unsqueeze(net.g.Cast(text.mask, to=net.dtype), axes=[2]))


@dataclass(frozen=True)
class Embeddings:
    """The module `embeddings`. If it is narrower than the layers, `embeddings_project` follows."""

    terms: tuple[Term, ...] = (words, token_types, positions)
    norm: Block = layer_norm

    def normalised(self, net: Net, text: Text) -> Value:
        """The vectors at their own width, under the base model `net`."""
        x = summed(net["embeddings"], text, self.terms, embedding_size(net.config))
        return self.norm(net["embeddings.LayerNorm"], x)

    def __call__(self, net: Net, text: Text) -> Value:
        """The vectors at the hidden size, under the base model `net`."""
        x, hidden = self.normalised(net, text), net.config.size("hidden_size")
        if embedding_size(net.config) == hidden:
            return x
        return linear(net["embeddings_project"], x, hidden)


def _position_vectors(net: Net, ids: Value, size: int) -> Value:
    rows = net.config.size("max_position_embeddings")
    return embedding(net["position_embeddings"], ids, rows, size)
