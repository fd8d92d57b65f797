"""Tell the user where a built model is not the one that the checkpoint holds."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from onnxforge.architectures.architecture import Architecture
from onnxforge.architectures.checkpoint import Checkpoint
from onnxforge.architectures.weight_names import Weights
from onnxforge.recipes import Context
from onnxforge.wording import count_of

WITH_PAST = "-with-past"
_MOST_NAMES = 20

_PICKLES = ("pytorch_model*.bin", "diffusion_pytorch_model*.bin")
_OTHER_FORMATS = ("*.h5", "*.msgpack", "*.gguf", "*.ckpt", "*.pt", "*.pth", "model*.bin")
# It joins shards, and copies each tensor, since safetensors refuses those that share memory.
_CONVERTER = (
    "import sys, torch, safetensors.torch as st; st.save_file({name: x.contiguous().clone() "
    "for path in sys.argv[2:] for name, x in torch.load(path, 'cpu', weights_only=True).items()}, "
    "sys.argv[1], {'format': 'pt'})"
)

_GENERATING = ("text2text-generation", "automatic-speech-recognition", "image-to-text")
# The tasks that fit a class of transformers, by the first of these that ends its name.
_TASKS_OF_CLASSES = {
    "ForMaskedLM|WithLMHeadModel": ("fill-mask",),
    "ForCausalLM|LMHeadModel|DoubleHeadsModel": ("text-generation",),
    "ForConditionalGeneration|MTModel|EncoderDecoderModel": _GENERATING,
    "For(Sequence|Audio)Classification": ("text-classification", "audio-classification"),
    "ForTokenClassification": ("token-classification",),
    "ForQuestionAnswering(Simple)?": ("question-answering",),
    "ForMultipleChoice": ("multiple-choice",),
    "ForCTC": ("automatic-speech-recognition",),
    "ForAudioFrameClassification": ("audio-frame-classification",),
    "ForXVector": ("audio-xvector",),
    "ForImageClassification.*": ("image-classification",),
    "ForObjectDetection": ("object-detection",),
    "For(Semantic)?Segmentation": ("semantic-segmentation", "image-segmentation"),
    "ForMaskedImageModeling": ("masked-im",),
    "ForDepthEstimation": ("depth-estimation",),
    "Model": ("feature-extraction", "zero-shot-image-classification"),
}


def task_warning(architecture: Architecture, stored: Checkpoint, task: str) -> str | None:
    """What to say if the class that `config.json` names is one of another task."""
    classes = stored.config.get("architectures")
    if not isinstance(classes, list) or not classes or not isinstance(classes[0], str):
        return None
    endings = (ending for ending in _TASKS_OF_CLASSES if re.search(f"({ending})$", classes[0]))
    implied = _TASKS_OF_CLASSES.get(next(endings, ""), ())
    if not implied or task.removesuffix(WITH_PAST) in implied:
        return None
    stated = f"{stored.folder / 'config.json'} describes a {classes[0]}, but the task is {task}"
    for offered in architecture.tasks:
        if offered.removesuffix(WITH_PAST) in implied:
            return f"{stated}; to build that model, give --set task={offered}"
    return f"{stated}; this architecture has no task for that class"


def warn_of_weights(ctx: Context, stored: Checkpoint, weights: Weights) -> None:
    """After a build, name the weights that were not read: whole files, or single tensors."""
    if stored.tensors is None and (cause := why_seeded(stored)):
        warn_of_seeded(ctx, cause)
    if unused := weights.unused():
        ctx.warn(
            f"the model does not use {count_of(len(unused), 'tensor')} of {stored.folder}: "
            + _listed(unused)
        )


def warn_of_seeded(ctx: Context, cause: str) -> None:
    """Say, also with `-q`, that a model which seems to have a checkpoint's weights does not."""
    ctx.warn(f"the weights are seeded, not the checkpoint's: {cause}", caveat=True)


def why_seeded(stored: Checkpoint) -> str | None:
    """Why a folder that seems meant to have weights gave none."""
    if pickles := _present(stored.folder, _PICKLES):
        # A name with a further dot is a variant of the same weights, such as `.fp16.bin`.
        pickles = [path for path in pickles if "." not in path.stem] or pickles
        paths = [stored.folder / f"{stored.stem}.safetensors", *pickles]
        line = f'python -c "{_CONVERTER}" {shlex.join(map(str, paths))}'
        return f"{pickles[0]} is a pickle, which is never loaded. Convert it with torch: {line}"
    if others := _present(stored.folder, _OTHER_FORMATS):
        return f"{others[0]} is not read; save it as safetensors"
    if (index := stored.folder / f"{stored.stem}.safetensors.index.json").exists():
        return f"none of the shards that {index} lists is there"
    return None


def _present(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _listed(names: Sequence[str]) -> str:
    """The names. If they are many, those that differ only in a layer's number count as one."""
    if len(names) > _MOST_NAMES:
        alike: dict[str, list[str]] = {}
        for name in names:
            alike.setdefault(re.sub(r"\.\d+(?=\.)", ".*", name), []).append(name)
        names = [
            group[0] if len(group) == 1 else f"{pattern} ({len(group)})"
            for pattern, group in alike.items()
        ]
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
