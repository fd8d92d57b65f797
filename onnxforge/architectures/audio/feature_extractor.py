"""The side files of a model of waveforms: a feature extractor, and a tokenizer for CTC."""

import itertools
import json
import string
from collections.abc import Iterator
from functools import partial

from onnxforge.architectures.architecture import FolderFiles
from onnxforge.architectures.config import Config

SAMPLING_RATE = 16000

_BLANK = "<pad>"
_MARKS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "word_delimiter_token": "|",
}
_IDEOGRAPHS = range(0x4E00, 0xA000)


def _feature_extractor(config: Config) -> FolderFiles:
    settings = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "processor_class": "Wav2Vec2Processor",
        "feature_size": 1,
        "sampling_rate": SAMPLING_RATE,
        "padding_value": 0.0,
        "do_normalize": True,
        "return_attention_mask": False,
    }
    return {"preprocessor_config.json": settings}


def _tokenizer(config: Config) -> FolderFiles:
    """A token for every id. A checkpoint that does not transcribe may have no vocabulary."""
    size, blank = config.optional_size("vocab_size"), config.get("pad_token_id")
    if size is None or size <= len(_MARKS):
        return {}
    if type(blank) is not int or not 0 <= blank < size:
        blank = 0
    settings = {"tokenizer_class": "Wav2Vec2CTCTokenizer", "pad_token": _BLANK, **_MARKS}
    return {"vocab.json": partial(_vocabulary, size, blank), "tokenizer_config.json": settings}


def _vocabulary(size: int, blank: int) -> str:
    tokens = _tokens()
    numbers = {_BLANK if number == blank else next(tokens): number for number in range(size)}
    return json.dumps(numbers, ensure_ascii=False, separators=(",", ":")) + "\n"


def _tokens() -> Iterator[str]:
    """Tokens without end. The tokenizer cuts a text into single characters, so those come first."""
    yield from _MARKS.values()
    yield from string.ascii_uppercase + "'" + string.ascii_lowercase + string.digits + ".,?!-"
    yield from map(chr, _IDEOGRAPHS)
    yield from (f"<{number}>" for number in itertools.count())


PROCESSOR = (_feature_extractor, _tokenizer)
