"""Make the recipe of an architecture: from parameters to the files of one folder."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onnxforge.architectures.architecture import Architecture
from onnxforge.architectures.checkpoint import Checkpoint, open_checkpoint
from onnxforge.architectures.forms.form import DTYPES, QUANTIZATIONS, STYLES, Form, parse_dims
from onnxforge.architectures.net import ModelBuild, check_layers, check_tokens
from onnxforge.architectures.preprocessors import TokenizerFile
from onnxforge.architectures.registry import all_architectures
from onnxforge.architectures.weight_names import MissingWeightError, Weights
from onnxforge.catalog.arch.checkpoint_warnings import WITH_PAST, task_warning, warn_of_weights
from onnxforge.catalog.arch.pipeline import write_pipeline
from onnxforge.catalog.arch.published_files import with_published_files
from onnxforge.catalog.arch.writing import (
    TINY_SOURCE,
    as_built,
    in_form,
    run_task,
    write_files,
)
from onnxforge.errors import UnsupportedError
from onnxforge.recipes import Context, Recipe, recipe
from onnxforge.recipes.context import limits_of, raise_opset
from onnxforge.recipes.definition import with_parameters
from onnxforge.recipes.parameters import RecipeParameter, kind_of
from onnxforge.system.limits import BuildLimits
from onnxforge.wording import describe_size

OPSET = 18
# Room for the special tokens and a few others.
_SMALLEST_VOCABULARY = 16

# The type and the default of each parameter.
_Parameters = Mapping[str, tuple[Any, Any]]


class _DefaultSize(int):
    """A size that was not set. Beside a checkpoint, even the same value must not be passed over."""


class _DefaultChoice(str):
    """A choice that was not set."""


def folder_recipe(architecture: Architecture) -> Recipe:
    """The recipe that builds an architecture, with the parameters that apply to it."""
    build = partial(_write_folder, architecture)
    declare = recipe(name=architecture.name, summary=architecture.summary, opset=OPSET, folder=True)
    return with_parameters(
        declare(build),
        (
            RecipeParameter(name, kind_of(annotation, default), default)
            for name, (annotation, default) in _parameters(architecture).items()
        ),
    )


def _parameters(architecture: Architecture) -> _Parameters:
    def one_of(values: tuple[str, ...], default: type[str] = str) -> tuple[Any, str]:
        return Literal[values], default(values[0])

    sizes = {name: _DefaultSize(size) for name, size in asdict(architecture.sizes).items()}
    return {
        "task": one_of(tuple(architecture.tasks)),
        **{name: (int, size) for name, size in sizes.items() if name not in architecture.without},
        **{name: one_of(values, _DefaultChoice) for name, values in architecture.choices.items()},
        "dtype": one_of(DTYPES),
        "checkpoint": (Path | None, None),
        "style": one_of(STYLES),
        "quantize": one_of(QUANTIZATIONS),
        "dims": (str | None, None),
    }


def _write_folder(
    architecture: Architecture,
    ctx: Context,
    task: str,
    dtype: str,
    checkpoint: Path | None,
    style: str,
    quantize: str,
    dims: str | None,
    **shape: Any,
) -> None:
    form = Form(style, quantize, None if dims is None else parse_dims(dims))
    for part, opset in form.oldest_opsets(dtype).items():
        raise_opset(ctx, opset, part)
    if checkpoint is not None:
        _check_unset(shape, Path(checkpoint))
    else:
        _check_limits(shape, limits_of(ctx))
    if architecture.components:
        origin = _tiny_settings(architecture, shape) if checkpoint is None else Path(checkpoint)
        write_pipeline(architecture, ctx, task, dtype, form, origin)
        return
    if checkpoint is None:
        stored = None
        document = architecture.schema.document(_tiny_settings(architecture, shape))
        source = TINY_SOURCE
    else:
        stored = open_checkpoint(Path(checkpoint))
        _check_type(architecture, stored)
        # Loaders need the model type, which a short config.json may leave to the key.
        document = {"model_type": architecture.schema.model_type, **stored.config}
        source = str(stored.folder / "config.json")
    config = architecture.schema.read(document, source)
    if isinstance(layers := config.stated("num_hidden_layers"), int):
        check_layers(layers, limits_of(ctx))
    job = ModelBuild(config, np.dtype(dtype), Weights(stored), ctx.graph, form, limits_of(ctx))

    other_task = task_warning(architecture, stored, task) if stored else None
    try:
        built = run_task(architecture.tasks[task], job, ctx)
    except MissingWeightError as error:
        raise UnsupportedError(f"{error}; {other_task}" if other_task else str(error)) from error
    files = in_form(ctx, job, built)
    form.check_applied()
    class_name = architecture.classes.get(task.removesuffix(WITH_PAST))
    files["config.json"] = as_built(document, dtype, class_name)
    for preprocessor in architecture.preprocessors:
        files.update(preprocessor(config))
    if other_task:
        ctx.warn(other_task)
    if stored:
        warn_of_weights(ctx, stored, job.weights)
        files = dict(with_published_files(ctx, files, stored))
    for content in files.values():
        if isinstance(content, TokenizerFile):
            check_tokens(content.tokens, limits_of(ctx))
    write_files(ctx, files)


def _check_limits(shape: Mapping[str, Any], limits: BuildLimits) -> None:
    """Refuse vast sizes before any table is computed from them."""
    if isinstance(layers := shape.get("layers"), int):
        check_layers(layers, limits)
    if isinstance(tokens := shape.get("vocab_size"), int):
        check_tokens(tokens, limits)
    # Every architecture has weights that grow with the square of its width.
    if isinstance(width := shape.get("hidden_size"), int) and width**2 > limits.seeded_bytes:
        raise UnsupportedError(
            f"with a hidden_size of {width:,}, its seeded weights pass the limit of "
            f"{describe_size(limits.seeded_bytes)}. --max-size raises the limit"
        )


def _tiny_settings(architecture: Architecture, shape: Mapping[str, Any]) -> Mapping[str, Any]:
    choices = {name: str(shape[name]) for name in architecture.choices}
    sizes = {name: _checked_size(name, size) for name, size in shape.items() if name not in choices}
    return architecture.tiny(replace(architecture.sizes, **sizes), **choices)


def _checked_size(name: str, size: object) -> int:
    least = _SMALLEST_VOCABULARY if name == "vocab_size" else 1
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < least:
        raise UnsupportedError(f"{name} is {size}, but must be a whole number of at least {least}")
    return int(size)


def _check_unset(shape: Mapping[str, Any], checkpoint: Path) -> None:
    """Refuse parameters that a checkpoint's settings would overrule."""
    for name, value in shape.items():
        if not isinstance(value, _DefaultSize | _DefaultChoice):
            raise UnsupportedError(
                f"{name} cannot be set with a checkpoint: the settings in {checkpoint} decide it"
            )


def _check_type(architecture: Architecture, stored: Checkpoint) -> None:
    """Refuse a checkpoint of another model type."""
    path = stored.folder / "config.json"
    expected = architecture.schema.model_type
    actual = stored.config.get("model_type", expected)
    if actual != expected:
        keys = [
            key for key, other in all_architectures().items() if other.schema.model_type == actual
        ]
        keys.sort(key=lambda key: key != actual)
        advice = f"build it as arch/{keys[0]}" if keys else "no architecture has that type"
        raise UnsupportedError(f"{path}: model_type is {actual!r}, not {expected!r}; {advice}")
