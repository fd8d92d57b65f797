"""Write a diffusion pipeline: `model_index.json`, and a subfolder for each of its parts."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxforge.architectures.architecture import Architecture, Component, FolderFiles
from onnxforge.architectures.checkpoint import Checkpoint, open_checkpoint, read_settings
from onnxforge.architectures.forms.form import Form
from onnxforge.architectures.net import ModelBuild
from onnxforge.architectures.registry import family_members
from onnxforge.architectures.weight_names import Weights
from onnxforge.catalog.arch.checkpoint_warnings import warn_of_seeded, warn_of_weights, why_seeded
from onnxforge.catalog.arch.published_files import PREPROCESSOR, read_present, read_tokenizer
from onnxforge.catalog.arch.writing import (
    TINY_SOURCE,
    as_built,
    in_form,
    run_task,
    write_files,
)
from onnxforge.errors import UnsupportedError
from onnxforge.recipes import Context
from onnxforge.recipes.context import limits_of

_INDEX = "model_index.json"
_ABSENT = [None, None]
_WEIGHT_STEMS = {"diffusers": "diffusion_pytorch_model", "transformers": "model"}
# The parts that are no models, and the file of each that is no tokenizer.
_SETTINGS_FILES = {"scheduler": "scheduler_config.json", "feature_extractor": PREPROCESSOR}
_COPIED = (*_SETTINGS_FILES, "tokenizer", "tokenizer_2")
_NEEDS_FLOAT32 = ("force_upcast", "upcast_attention")
# Pipelines that start from an image have the models of the one without this in its name.
_FROM_IMAGE = re.compile("Img2Img|Inpaint")


def write_pipeline(
    architecture: Architecture,
    ctx: Context,
    task: str,
    dtype: str,
    form: Form,
    origin: Path | Mapping[str, Any],
) -> None:
    """Write the pipeline in a checkpoint folder, or that with these settings for its models."""
    schema, components = architecture.schema, architecture.components
    index = {"_class_name": schema.model_type, **schema.defaults}
    index |= {name: [part.library, part.class_name] for name, part in components.items()}
    job = ModelBuild(
        schema.read({}, TINY_SOURCE),
        np.dtype(dtype),
        Weights(None),
        ctx.graph,
        limits=limits_of(ctx),
    )
    side_files = architecture.tasks[task](job)
    if isinstance(origin, Path):
        index |= read_settings(origin, _INDEX)
        stored = _open_components(architecture, origin, index)
        is_real = any(checkpoint.tensors is not None for checkpoint in stored.values())
        for name, checkpoint in stored.items():
            _write_component(ctx, components[name], dtype, form, index, checkpoint)
            if is_real and checkpoint.tensors is None and not why_seeded(checkpoint):
                warn_of_seeded(ctx, f"{checkpoint.folder} has no safetensors file")
        side_files, left_out = _published(origin, index, {} if is_real else side_files, stored)
        for name, cause in left_out.items():
            ctx.warn(f"the pipeline is written without its {name}: {cause}")
            index[name] = _ABSENT
    else:
        for name, component in components.items():
            _write_component(ctx, component, dtype, form, index, origin[name])
    form.check_applied()
    write_files(ctx, {**side_files, _INDEX: dict(sorted(index.items()))})


def _open_components(
    architecture: Architecture, folder: Path, index: Mapping[str, Any]
) -> dict[str, Checkpoint]:
    """The checkpoint of each model that the index lists. Another class is refused."""
    expected, actual = architecture.schema.model_type, index["_class_name"]
    kind = _FROM_IMAGE.sub("", str(actual))
    if kind != expected:
        names = [
            other.name for other in family_members("diffusion") if other.schema.model_type == kind
        ]
        advice = f"build it as arch/{names[0]}" if names else "no architecture has that class"
        raise UnsupportedError(
            f"{folder / _INDEX}: _class_name is {actual!r}, not {expected!r}; {advice}"
        )
    stored = {}
    for name, part in architecture.components.items():
        # A pipeline may be given the states of a text, and so do without an encoder of it.
        if index[name] in (_ABSENT, None) and part.library == "transformers":
            continue
        if index[name] != [part.library, part.class_name]:
            raise UnsupportedError(
                f"{folder / _INDEX}: {name} = {index[name]!r} is not supported: "
                f"only {part.class_name} of {part.library} is implemented"
            )
        stored[name] = open_checkpoint(folder / name, _WEIGHT_STEMS[part.library])
    return stored


def _write_component(
    ctx: Context,
    component: Component,
    dtype: str,
    form: Form,
    index: Mapping[str, Any],
    origin: Checkpoint | Mapping[str, Any],
) -> None:
    """Write one model's files, each with a `config.json` that states every setting that we read."""
    schema = component.schema
    stored = origin if isinstance(origin, Checkpoint) else None
    settings = origin.config if isinstance(origin, Checkpoint) else origin
    source = str(stored.folder / "config.json") if stored else TINY_SOURCE
    # A setting of the whole pipeline may decide a model's inputs, as that of SDXL's refiner does.
    config = schema.read({**index, **settings}, source)
    job = ModelBuild(config, np.dtype(dtype), Weights(stored), ctx.graph, form, limits_of(ctx))
    models = in_form(ctx, job, run_task(component.build, job, ctx))
    if component.library == "diffusers":
        document = {"_class_name": component.class_name, **schema.defaults, **settings}
    else:
        document = as_built(schema.document(settings), dtype, component.class_name)
    configs = {posixpath.join(posixpath.dirname(path), "config.json"): document for path in models}
    write_files(ctx, {**models, **configs})
    if stored:
        warn_of_weights(ctx, stored, job.weights)
    for name in _NEEDS_FLOAT32:
        if dtype == "float16" and settings.get(name) is True:
            ctx.warn(f"{source}: {name} asks for float32, so this model may overflow in float16")


def _published(
    folder: Path, index: Mapping[str, Any], tiny: FolderFiles, built: Mapping[str, Checkpoint]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The files of the parts that are no models, and the cause for each part that is left out.

    The files in `tiny` stand in for those of a part that the checkpoint lacks.
    """
    files: dict[str, Any] = {}
    left_out = {}
    for name, entry in index.items():
        if not isinstance(entry, list) or entry == _ABSENT or name in built or name.startswith("_"):
            continue
        if name not in _COPIED:
            left_out[name] = "it is not implemented"
            continue
        if name in _SETTINGS_FILES:
            own = read_present(folder / name, [_SETTINGS_FILES[name]])
        else:
            own = read_tokenizer(folder / name)
        found: Mapping[str, Any] = {f"{name}/{file}": content for file, content in own.items()}
        found = found or {path: tiny[path] for path in tiny if posixpath.dirname(path) == name}
        if not found:
            left_out[name] = f"{folder / name} does not have its files"
        files.update(found)
    return files, left_out
