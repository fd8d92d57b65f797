"""The published models that benchmarks and tests download from Hugging Face."""

from pathlib import Path

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def published_model(name: str) -> Path:
    """Return the path of a model in the Hugging Face cache, downloading it if need be."""
    return published_file(*PUBLISHED[name])


def published_file(repository: str, name: str) -> Path:
    """Return the path of any file of a repository, as `published_model` does."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
