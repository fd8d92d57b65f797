"""Mixtral: Mistral with a mixture of experts in place of each feed-forward."""

from dataclasses import replace

from onnxforge.architectures.architecture import Architecture, tiny_with
from onnxforge.architectures.blocks.experts import mixture, softmax_shares
from onnxforge.architectures.blocks.layers import gated_feed_forward, linear_unbiased
from onnxforge.architectures.decoders import family, llama
from onnxforge.architectures.net import Net
from onnxforge.graph import Value

TINY_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}


def gated_experts(net: Net, x: Value, shares: Value, names: tuple[str, str, str]) -> Value:
    """The mixture of the gated feed-forwards that are numbered under `experts`."""
    return mixture(
        net, shares, lambda n: gated_feed_forward(net["experts"][n], x, names, linear_unbiased)
    )


def routed(net: Net, x: Value, names: tuple[str, str, str], normalise: bool = True) -> Value:
    """`gated_experts`, chosen by the softmax of the linear map `gate`."""
    logits = linear_unbiased(net["gate"], x, net.config.size("num_local_experts"))
    return gated_experts(net, x, softmax_shares(net, logits, normalise), names)


def _feed_forward(net: Net, x: Value, index: int) -> Value:
    return routed(net["block_sparse_moe"], x, ("w1", "w3", "w2"))


MIXTRAL = Architecture(
    name="mixtral",
    summary="Mixtral: Mistral in which each token goes to the top two of several experts.",
    schema=llama.MISTRAL.schema.derive(
        "mixtral",
        rms_norm_eps=1e-5,
        rope_theta=1000000.0,
        sliding_window=None,
        num_local_experts=8,
        num_experts_per_tok=2,
    ),
    tiny=tiny_with(llama.tiny, **TINY_EXPERTS),
    tasks=llama.tasks(
        replace(
            llama.STACK,
            layer=llama.LlamaLayer(feed_forward=_feed_forward),
            window=llama.same_window,
        )
    ),
    preprocessors=[family.TOKENIZER],
)

ARCHITECTURES = [MIXTRAL]
