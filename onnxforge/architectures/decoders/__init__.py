"""Decoders: language models that continue a text."""

# The module of each architecture that is not in one of its own name.
DEFINED_IN = {
    "bloom": "bloom_mpt_falcon",
    "codegen": "gpt_neox",
    "falcon": "bloom_mpt_falcon",
    "gemma": "llama",
    "gemma3_text": "gemma2",
    "gpt_bigcode": "gpt2",
    "gpt_neo": "gpt2",
    "gptj": "gpt_neox",
    "mistral": "llama",
    "mpt": "bloom_mpt_falcon",
    "phi": "gpt_neox",
    "qwen2": "llama",
    "qwen3_moe": "qwen3",
}
