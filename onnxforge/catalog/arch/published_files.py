"""A checkpoint's own tokenizer and preprocessor, which take the place of the tiny ones."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnxforge.architectures.architecture import FolderFiles
from onnxforge.architectures.checkpoint import Checkpoint
from onnxforge.errors import UnsupportedError
from onnxforge.recipes import Context

_VOCABULARY_FILES = (
    "bpe.codes",
    "prophetnet.tokenizer",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "spiece.model",
    "spm.model",
    "tekken.json",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
)
_TOKENIZER_SETTINGS = "tokenizer_config.json"
TOKENIZER_FILES = (
    *_VOCABULARY_FILES,
    _TOKENIZER_SETTINGS,
    "added_tokens.json",
    "chat_template.jinja",
    "merges.txt",
    "normalizer.json",
    "source.spm",
    "special_tokens_map.json",
    "target.spm",
    "target_vocab.json",
)
# A token of these is a byte, so their settings are the whole tokenizer.
_WITHOUT_VOCABULARY = (b"ByT5Tokenizer", b"PerceiverTokenizer")
PREPROCESSOR = "preprocessor_config.json"
_PROCESSOR_FILES = (PREPROCESSOR, "processor_config.json")


def read_present(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    """The content of each of these files that the folder has."""
    try:
        return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    except OSError as error:
        raise UnsupportedError(f"{error.filename or folder}: {error.strerror}") from error


def read_tokenizer(folder: Path) -> dict[str, bytes]:
    """The files of the folder's tokenizer, or none if it has no whole one."""
    files = read_present(folder, TOKENIZER_FILES)
    of_bytes = any(name in files.get(_TOKENIZER_SETTINGS, b"") for name in _WITHOUT_VOCABULARY)
    return files if of_bytes or files.keys() & _VOCABULARY_FILES else {}


def with_published_files(ctx: Context, files: FolderFiles, stored: Checkpoint) -> dict[str, Any]:
    """The files of a build, with a checkpoint's own side files in place of the tiny ones.

    The tiny tokenizer's ids mean nothing to real weights, so it stays only beside seeded ones.
    """
    folder, is_real = stored.folder, stored.tensors is not None
    tokenizer, kept = read_tokenizer(folder), dict(files)
    if tokenizer or is_real:
        kept = {name: content for name, content in files.items() if name not in TOKENIZER_FILES}
    if len(kept) < len(files) and not tokenizer:
        ctx.warn(f"{folder} has no tokenizer, so none is written; add the model's own files there")
    published = read_present(folder, _PROCESSOR_FILES)
    if is_real and PREPROCESSOR in files and not published:
        ctx.warn(
            f"{folder} has no {PREPROCESSOR}, so the one that is written has default settings, "
            "which may not be those that the model was trained with"
        )
    generation = read_present(folder, files.keys() & {"generation_config.json"})
    return {**kept, **published, **generation, **tokenizer}
