"""These tests need torch, transformers 4 and optimum-onnx."""

from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

torch.set_num_threads(1)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@pytest.fixture(scope="session")
def checkpoint():
    """Give the folder of a published model: its settings, side files and safetensors."""

    def download(name):
        patterns = ["*.json", "*.txt", "*.model", "model*.safetensors"]
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))

    return download
