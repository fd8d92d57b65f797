"""What the encoder-decoders with BART's names share: settings, embeddings and layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import TinySizes
from onnxforge.architectures.blocks.attention import BART_NAMES, cross_attention, self_attention
from onnxforge.architectures.blocks.layers import Block, Linear, embedding, feed_forward, linear
from onnxforge.architectures.blocks.masks import causal_bias, padding_bias
from onnxforge.architectures.blocks.norms import TORCH_EPSILON, layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.blocks.text_inputs import KeyValueCache, Text
from onnxforge.architectures.config import Config, Schema
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

ALIASES = {"hidden_size": "d_model", "hidden_act": "activation_function"}
# transformers would share every layer between the encoder and the decoder.
UNTIED_HALVES = {"tie_encoder_decoder": (False,)}


def schema(model_type: str, **defaults: Any) -> Schema:
    """The settings of a model type with BART's names."""
    aliases = {**ALIASES, "num_attention_heads": "encoder_attention_heads"}
    shared = {"activation_function": "gelu", "is_encoder_decoder": True}
    return Schema(model_type, {**shared, **defaults}, aliases, UNTIED_HALVES)


def side_config(side: str, config: Config) -> Config:
    """The settings as the "encoder" or the "decoder" reads them."""
    return config.aliased(
        num_hidden_layers=f"{side}_layers",
        num_attention_heads=f"{side}_attention_heads",
        intermediate_size=f"{side}_ffn_dim",
    )


def both_sides(layers: int, heads: int, ffn_dim: int) -> dict[str, int]:
    """The settings that give the encoder and the decoder these sizes."""
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": ffn_dim}
    return {
        f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()
    }


def tiny_inner_size(sizes: TinySizes) -> int:
    """The width of a tiny feed-forward: small, since a folder holds its decoder three times."""
    return sizes.hidden_size + 4


def tiny(sizes: TinySizes) -> dict[str, Any]:
    """The settings that every tiny model with BART's names has."""
    return {
        "vocab_size": sizes.vocab_size,
        "hidden_size": sizes.hidden_size,
        **both_sides(sizes.layers, sizes.heads, tiny_inner_size(sizes)),
    }


def encoder_module(net: Net) -> Net:
    """The encoder under the root module `net`, with its settings."""
    return net.base("model")["encoder"].with_config(side_config("encoder", net.job.config))


def decoder_module(net: Net) -> Net:
    """The decoder under the root module `net`."""
    return net.base("model")["decoder"]


def tie_head(net: Net, head: str) -> None:
    """Share the decoder's embedding with the module `head`, if the settings ask for that."""
    if net.config.flag("tie_word_embeddings"):
        net.tie("model.decoder.embed_tokens.weight", f"{head}.weight")


def norm(net: Net, x: Value) -> Value:
    """A layer norm. No setting gives its epsilon, which is torch's default."""
    return layer_norm(net, x, epsilon=TORCH_EPSILON)


def tokens(net: Net, text: Text) -> Value:
    """The vector of each token."""
    config = net.config
    rows, size = config.size("vocab_size"), config.size("hidden_size")
    return embedding(net["embed_tokens"], text.ids, rows, size)


def scaled(net: Net, x: Value) -> Value:
    """`x` times the root of its width, if `scale_embedding` asks for that."""
    return net.g.Mul(x, math.sqrt(width(x))) if net.config.flag("scale_embedding") else x


def learned_positions(net: Net, text: Text, offset: int = 0) -> Value:
    """The vector of each position, from a table whose first `offset` rows are not used."""
    config, positions = net.config, text.position_ids(net)
    if offset:
        positions = net.g.Add(positions, offset)
    rows = config.size("max_position_embeddings") + offset
    return embedding(net, positions, rows, config.size("hidden_size"))


def embed(positions: Callable[[Net, Text], Value], net: Net, text: Text) -> Value:
    """The scaled vector of each token, plus that which `positions` gives."""
    return net.g.Add(scaled(net, tokens(net, text)), positions(net["embed_positions"], text))


@dataclass(frozen=True)
class BartStack:
    """The layers of an encoder or a decoder.

    Attributes:
        norm_first: Whether a norm comes before each sublayer, and one after the last layer.
            Otherwise one comes after each residual sum.
        project: Makes queries, keys and values.
    """

    norm_first: bool
    project: Linear = linear

    def encode(self, net: Net, x: Value, mask: Value | None) -> Value:
        """The encoder's last states."""
        return self.encoder_states(net, x, mask)[-1]

    def encoder_states(self, net: Net, x: Value, mask: Value | None) -> list[Value]:
        """What goes into each layer, and then the last states."""
        bias, states = padding_bias(net, mask), []
        for layer in net["layers"].layers():
            states.append(x)
            x = self._feed_forward(layer, self._self_attention(layer, x, bias, None))
        return [*states, self._finish(net, x)]

    def decode(self, net: Net, x: Value, text: Text) -> Value:
        """The decoder's last states. Without a memory, it has no cross-attention."""
        bias = causal_bias(net, text)
        memory_bias = padding_bias(net, text.memory.mask) if text.memory else None
        attend_to_memory = partial(
            cross_attention, names=BART_NAMES, bias=memory_bias, text=text, project=self.project
        )
        for layer in net["layers"].layers():
            x = self._self_attention(layer, x, bias, text.cache)
            if text.memory:
                x = self._attention(layer, x, "encoder_attn", attend_to_memory)
            x = self._feed_forward(layer, x)
        return self._finish(net, x)

    def _self_attention(
        self, net: Net, x: Value, bias: Value | None, cache: KeyValueCache | None
    ) -> Value:
        attend = partial(
            self_attention, names=BART_NAMES, bias=bias, cache=cache, project=self.project
        )
        return self._attention(net, x, "self_attn", attend)

    def _attention(self, net: Net, x: Value, name: str, attend: Block) -> Value:
        def update(x: Value) -> Value:
            return linear(net[name]["out_proj"], attend(net[name], x), width(x))

        return self.residual(net[f"{name}_layer_norm"], x, update)

    def _feed_forward(self, net: Net, x: Value) -> Value:
        update = partial(feed_forward, net, names=("fc1", "fc2"))
        return self.residual(net["final_layer_norm"], x, update)

    def residual(self, net: Net, x: Value, update: Callable[[Value], Value]) -> Value:
        """`x` plus its update, with the norm `net` before the update or after the sum."""
        if self.norm_first:
            return net.g.Add(x, update(norm(net, x)))
        return norm(net, net.g.Add(x, update(x)))

    def _finish(self, net: Net, x: Value) -> Value:
        return norm(net["layer_norm"], x) if self.norm_first else x


NORM_FIRST = BartStack(norm_first=True)
NORM_LAST = BartStack(norm_first=False)
