"""A tiny decoder that is the same in transformers 4 and 5, and its caches.

`python -m tests.interop.tiny_decoder` writes the bundle of caches for the installed version.
"""

import inspect
from pathlib import Path

import numpy as np
import torch
import transformers

from onnxforge.bundle import pack

CACHES = ("dynamic", "static", "dynamic sliding", "static sliding")


def make_decoder(kind):
    config = transformers.MistralConfig(
        vocab_size=16,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=4,
        sliding_window=4 if "sliding" in kind else None,
    )
    decoder = transformers.MistralForCausalLM(config).eval()
    random = np.random.RandomState(0)
    for _, weight in sorted(decoder.state_dict().items()):
        weight.copy_(torch.from_numpy(random.uniform(-1, 1, weight.shape)))
    return decoder


def make_cache(decoder, kind, seen):
    """Return a cache that the decoder has filled with `seen` tokens."""
    if "static" in kind:
        cache = transformers.StaticCache(config=decoder.config, max_cache_len=10)
    else:
        cache = transformers.DynamicCache(config=decoder.config)
    for position in range(seen):
        next_logits(decoder, cache, position)
    return cache


@torch.no_grad()
def next_logits(decoder, cache, token):
    """Feed one token. Its position is left to the cache, which must so know its own length."""
    # Version 5 is renaming this argument.
    name = (
        "cache" if "cache" in inspect.signature(decoder.forward).parameters else "past_key_values"
    )
    return decoder(torch.tensor([[token]]), use_cache=True, **{name: cache}).logits


if __name__ == "__main__":
    version = transformers.__version__.partition(".")[0]
    caches = {kind: make_cache(make_decoder(kind), kind, 6) for kind in CACHES}
    pack(caches, Path(__file__).with_name(f"caches_of_transformers_{version}.onnx"))
