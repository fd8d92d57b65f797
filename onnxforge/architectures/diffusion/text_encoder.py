"""CLIP's tower of text as a model of its own, and the tiny tokenizer that feeds it."""

import json
from dataclasses import replace
from functools import partial

from onnxforge.architectures.architecture import Component, FolderFiles
from onnxforge.architectures.blocks.heads import token_at
from onnxforge.architectures.blocks.layers import linear_unbiased
from onnxforge.architectures.blocks.norms import layer_norm
from onnxforge.architectures.blocks.shapes import width
from onnxforge.architectures.multimodal import clip
from onnxforge.architectures.net import ModelBuild
from onnxforge.architectures.preprocessors import BYTE_CHARACTERS
from onnxforge.architectures.tasks.text import TOKENS, text_inputs

SCHEMA = replace(
    clip.TEXT_SCHEMA.derive(clip.TEXT_SCHEMA.model_type, projection_dim=512),
    only={"use_attention_mask": (False, None)},
)

_START, _END = "<|startoftext|>", "<|endoftext|>"
# Each byte inside a word and at its end. With no merges, they spell any text.
VOCABULARY = (*BYTE_CHARACTERS, *(f"{byte}</w>" for byte in BYTE_CHARACTERS), _START, _END)


def _build(folder: str, projected: bool, every_layer: bool, job: ModelBuild) -> FolderFiles:
    root = job.net()
    net, text = root.base("text_model"), text_inputs(root, ["input_ids"])
    states = clip.text_states(net, text)
    last = layer_norm(net["final_layer_norm"], states[-1])
    summary = token_at(net, last, clip.end_of_text(net, text))
    axes = (*TOKENS, width(last))
    if projected:
        size = job.config.size("projection_dim")
        embeds = linear_unbiased(root["text_projection"], summary, size)
        net.output("text_embeds", embeds, ["batch_size", size])
    net.output("last_hidden_state", last, axes)
    if not projected:
        net.output("pooler_output", summary, ["batch_size", width(summary)])
    for index, state in enumerate(states if every_layer else ()):
        net.output(f"hidden_states.{index}", state, axes)
    return {f"{folder}/model.onnx": net.g}


def text_encoder(folder: str, projected: bool = False, every_layer: bool = False) -> Component:
    """The encoder in this subfolder. It may project its summary, and give every layer's states."""
    class_name = "CLIPTextModelWithProjection" if projected else "CLIPTextModel"
    build = partial(_build, folder, projected, every_layer)
    return Component("transformers", class_name, SCHEMA, build)


def tokenizer(folder: str) -> FolderFiles:
    """The files of a tiny `CLIPTokenizer` in this subfolder."""
    special = {"bos_token": _START, "eos_token": _END, "pad_token": _END, "unk_token": _END}
    numbers = {token: number for number, token in enumerate(VOCABULARY)}
    return {
        f"{folder}/vocab.json": json.dumps(numbers, ensure_ascii=False, separators=(",", ":"))
        + "\n",
        f"{folder}/merges.txt": "#version: 0.2\n",
        f"{folder}/special_tokens_map.json": special,
        f"{folder}/tokenizer_config.json": {
            "tokenizer_class": "CLIPTokenizer",
            "model_max_length": SCHEMA.defaults["max_position_embeddings"],
            **special,
        },
    }
