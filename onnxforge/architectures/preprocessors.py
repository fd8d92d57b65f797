"""The side files that `pipeline()` needs: a tiny tokenizer."""

import itertools
import json
import re
import string
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxforge.architectures.architecture import FolderFiles
from onnxforge.architectures.config import Config

# The special tokens as fairseq numbers them.
FAIRSEQ_IDS: Mapping[str, Any] = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}

_SPECIAL_TOKENS = {"pad": "<pad>", "bos": "<s>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_SPACE = "\u0120"  # how a byte-level vocabulary spells it
# Printable Latin-1 stands for itself, and the 68 other bytes take the characters after it.
BYTE_CHARACTERS = "".join(
    map(chr, [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100 + 68)])
)


@dataclass(frozen=True)
class TokenizerFile:
    """A `tokenizer.json` that is made only if it is kept, since its cost follows its tokens."""

    tokens: int
    make: Callable[[], str]

    def __call__(self) -> str:
        """The text of the file."""
        return self.make()


@dataclass(frozen=True)
class Tokenizer:
    """A byte-level BPE tokenizer in which every id of the model's vocabulary is a token.

    Attributes:
        single: The template of one text. `bos` and `eos` stand for those tokens, and `:1` after
            a piece gives it that token type.
        pair: The template of two texts.
        inputs: The tensors that it makes.
        padding_side: "left" for a model that continues its input.
        class_name: The class of transformers that loads it.
        controls: Further special tokens, which take the last ids.
    """

    single: str = "$A"
    pair: str = "$A $B"
    inputs: tuple[str, ...] = ("input_ids", "attention_mask")
    padding_side: str = "right"
    class_name: str = "PreTrainedTokenizerFast"
    controls: tuple[str, ...] = ()

    def __call__(self, config: Config) -> FolderFiles:
        """The files `tokenizer.json` and `tokenizer_config.json`."""
        ids = _special_ids(config)
        # Roles that share an id, as bos and eos often do, share a token.
        by_id = {number: _SPECIAL_TOKENS[role] for role, number in ids.items()}
        tokens = {role: by_id[number] for role, number in ids.items()}
        settings: dict[str, Any] = {
            "tokenizer_class": self.class_name,
            "model_input_names": list(self.inputs),
            "padding_side": self.padding_side,
            "cls_token": tokens["bos"],
            "sep_token": tokens["eos"],
            **{f"{role}_token": token for role, token in tokens.items()},
        }
        if self.controls:
            free = (n for n in reversed(range(config.size("vocab_size"))) if n not in by_id)
            by_id.update(zip(free, reversed(self.controls), strict=False))
            settings["additional_special_tokens"] = list(self.controls)
        if config.knows("max_position_embeddings"):
            # Some models keep two positions for padding.
            settings["model_max_length"] = config.size("max_position_embeddings") - 2
        size = config.size("vocab_size")
        document = TokenizerFile(size, partial(self._document, size, by_id, ids, tokens))
        return {"tokenizer.json": document, "tokenizer_config.json": settings}

    def _document(
        self, size: int, by_id: Mapping[int, str], ids: Mapping[str, int], tokens: Mapping[str, str]
    ) -> str:
        document = {
            "version": "1.0",
            "added_tokens": [_added_token(number, by_id[number]) for number in sorted(by_id)],
            "pre_tokenizer": _BYTE_LEVEL,
            "post_processor": self._templates(ids, tokens),
            "decoder": _BYTE_LEVEL,
            "model": _byte_pairs(size, by_id, tokens["unk"]),
        }
        return json.dumps(document, ensure_ascii=False, separators=(",", ":")) + "\n"

    def _templates(self, ids: Mapping[str, int], tokens: Mapping[str, str]) -> dict[str, Any]:
        def piece(text: str) -> dict[str, Any]:
            name, _, token_type = text.partition(":")
            kind = "Sequence" if name.startswith("$") else "SpecialToken"
            return {kind: {"id": name.removeprefix("$"), "type_id": int(token_type or 0)}}

        roles = sorted(set(re.findall("[a-z]+", f"{self.single} {self.pair}")))
        return {
            "type": "TemplateProcessing",
            "single": [piece(text) for text in self.single.split()],
            "pair": [piece(text) for text in self.pair.split()],
            "special_tokens": {
                role: {"id": role, "ids": [ids[role]], "tokens": [tokens[role]]} for role in roles
            },
        }


def _special_ids(config: Config) -> dict[str, int]:
    """The id of each special token: what the settings say, or else the lowest that is free."""
    size = config.size("vocab_size")
    if size <= len(_SPECIAL_TOKENS):
        config.refuse("vocab_size", "it leaves no room for the special tokens")
    stated = {}
    for role in ("pad", "bos", "eos"):
        number = config.get(f"{role}_token_id")
        number = number[0] if isinstance(number, list) and number else number
        if type(number) is int and 0 <= number < size:
            stated[role] = number
    free = (number for number in range(size) if number not in stated.values())
    return {role: stated[role] if role in stated else next(free) for role in _SPECIAL_TOKENS}


def _added_token(number: int, content: str) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": content, **flags, "special": True}


def _byte_pairs(size: int, special: Mapping[int, str], unknown: str) -> dict[str, Any]:
    pieces = _pieces()
    vocabulary = {special.get(number) or next(pieces): number for number in range(size)}
    merges = [
        f"{piece[:-1]} {piece[-1]}"
        for piece, number in vocabulary.items()
        if len(piece) > 1 and number not in special
    ]
    return {"type": "BPE", "unk_token": unknown, "vocab": vocabulary, "merges": merges}


def _pieces() -> Iterator[str]:
    """Tokens without end, the most useful first: the 256 bytes, then ever longer words."""
    common = _SPACE + string.ascii_letters + string.digits + string.punctuation
    yield from common
    yield from (character for character in BYTE_CHARACTERS if character not in common)
    letters = string.ascii_lowercase
    for length in itertools.count(1):
        yield from map("".join, itertools.product(_SPACE + letters, *[letters] * length))
