"""Make the recipe of an architecture: from parameters to the files of one folder."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onnxforge.architectures.architecture import Architecture, FolderFiles, Task
from onnxforge.architectures.blocks.shapes import UnknownSizeError
from onnxforge.architectures.checkpoint import Checkpoint, open_checkpoint
from onnxforge.architectures.net import ModelBuild
from onnxforge.architectures.preprocessors import with_published_files
from onnxforge.architectures.registry import all_architectures
from onnxforge.architectures.weight_names import Weights
from onnxforge.errors import TooNewError, UnsupportedError
from onnxforge.graph import Graph
from onnxforge.recipes import Context, Recipe, recipe
from onnxforge.recipes.definition import with_parameters
from onnxforge.recipes.parameters import RecipeParameter, kind_of

OPSET = 18
_OLDEST_OPSET_FOR_ALL = 11
_WITH_PAST = "-with-past"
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
        "dtype": one_of(("float32", "float16")),
        "checkpoint": (Path | None, None),
    }


def _write_folder(
    architecture: Architecture,
    ctx: Context,
    task: str,
    dtype: str,
    checkpoint: Path | None,
    **shape: Any,
) -> None:
    if checkpoint is None:
        stored = None
        document, source = _tiny_document(architecture, shape), "the tiny configuration"
    else:
        stored = open_checkpoint(Path(checkpoint))
        _check_fit(architecture, stored, shape)
        if warning := stored.why_seeded():
            ctx.warn(warning)
        # Loaders need the model type, which a short config.json may leave to the key.
        document = {"model_type": architecture.schema.model_type, **stored.config}
        source = str(stored.folder / "config.json")
    config = architecture.schema.read(document, source)
    job = ModelBuild(config, np.dtype(dtype), Weights(stored), ctx.graph)

    described = _as_built(document, dtype, architecture.classes.get(task.removesuffix(_WITH_PAST)))
    files = {
        **_run_task(architecture.tasks[task], job, ctx.opset or OPSET),
        "config.json": described,
    }
    for preprocessor in architecture.preprocessors:
        files.update(preprocessor(config))
    for name, content in (with_published_files(files, stored.folder) if stored else files).items():
        ctx.write(name, content() if callable(content) else content)
    _describe_test_data(ctx, job, files)


def _run_task(task: Task, job: ModelBuild, opset: int) -> FolderFiles:
    try:
        return task(job)
    except UnknownSizeError as error:
        # An operator that the opset lacks shows first as an output without a shape.
        if opset < _OLDEST_OPSET_FOR_ALL:
            raise TooNewError(
                f"it cannot be built for opset {opset}: it needs {_OLDEST_OPSET_FOR_ALL} or later"
            ) from error
        raise


def _tiny_document(architecture: Architecture, shape: Mapping[str, Any]) -> dict[str, Any]:
    choices = {name: str(shape[name]) for name in architecture.choices}
    sizes = {name: _checked_size(name, size) for name, size in shape.items() if name not in choices}
    settings = architecture.tiny(replace(architecture.sizes, **sizes), **choices)
    return architecture.schema.document(settings)


def _checked_size(name: str, size: object) -> int:
    least = _SMALLEST_VOCABULARY if name == "vocab_size" else 1
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < least:
        raise UnsupportedError(f"{name} is {size}, but must be a whole number of at least {least}")
    return int(size)


def _check_fit(architecture: Architecture, stored: Checkpoint, shape: Mapping[str, Any]) -> None:
    """Refuse a checkpoint of another model type, and parameters that its settings overrule."""
    path = stored.folder / "config.json"
    for name, value in shape.items():
        if not isinstance(value, _DefaultSize | _DefaultChoice):
            raise UnsupportedError(f"{name} cannot be set with a checkpoint: {path} decides it")
    expected = architecture.schema.model_type
    actual = stored.config.get("model_type", expected)
    if actual != expected:
        keys = [
            key for key, other in all_architectures().items() if other.schema.model_type == actual
        ]
        advice = f"build it as arch/{keys[0]}" if keys else "no architecture has that type"
        raise UnsupportedError(f"{path}: model_type is {actual!r}, not {expected!r}; {advice}")


def _as_built(document: Mapping[str, Any], dtype: str, class_name: str | None) -> dict[str, Any]:
    """The settings with the folder's real class, and its dtype under the old name or the new."""
    names = [name for name in ("torch_dtype", "dtype") if name in document] or ["torch_dtype"]
    settings = {**document, **dict.fromkeys(names, dtype)}
    if class_name is not None:
        settings["architectures"] = [class_name]
    return dict(sorted(settings.items()))


def _describe_test_data(ctx: Context, job: ModelBuild, files: FolderFiles) -> None:
    """Give each model inputs that belong together: ids in range, and masks that fit the cache."""
    for file_name, graph in files.items():
        if not isinstance(graph, Graph):
            continue
        inputs, dims = {}, {}
        for value in graph.inputs:
            dims.update({axis: job.axes[axis] for axis in value.shape if isinstance(axis, str)})
            if value.name in job.examples:
                shape = tuple(dims.get(axis, axis) for axis in value.shape)
                inputs[value.name] = job.examples[value.name](shape)
        ctx.test_data(inputs, dims=dims, model=file_name)
