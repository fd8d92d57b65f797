"""The steps that write a model of the library: its task, its settings and its test data."""

from collections.abc import Mapping
from typing import Any

from onnxforge.architectures.architecture import FolderFiles, Task
from onnxforge.architectures.blocks.shapes import UnknownSizeError
from onnxforge.architectures.net import ModelBuild
from onnxforge.catalog.arch.examples import example_sets
from onnxforge.errors import TooNewError
from onnxforge.graph import Graph
from onnxforge.recipes import Context

# What messages call settings that come from no file.
TINY_SOURCE = "the tiny configuration"
_OLDEST_OPSET_FOR_ALL = 11


def run_task(task: Task, job: ModelBuild, ctx: Context) -> FolderFiles:
    """The files of a task, or `TooNewError` if the opset lacks an operator for them."""
    try:
        return task(job)
    except UnknownSizeError as error:
        # An operator that the opset lacks shows first as an output without a shape.
        if ctx.opset is not None and ctx.opset < _OLDEST_OPSET_FOR_ALL:
            raise TooNewError(
                f"it cannot be built for opset {ctx.opset}: "
                f"it needs {_OLDEST_OPSET_FOR_ALL} or later"
            ) from error
        raise


def as_built(document: Mapping[str, Any], dtype: str, class_name: str | None) -> dict[str, Any]:
    """The settings with the folder's real class, and its dtype under the old name or the new."""
    names = [name for name in ("torch_dtype", "dtype") if name in document] or ["torch_dtype"]
    settings = {**document, **dict.fromkeys(names, dtype)}
    if class_name is not None:
        settings["architectures"] = [class_name]
    return dict(sorted(settings.items()))


def write_files(ctx: Context, files: Mapping[str, Any]) -> None:
    """Add these files to the folder. A function stands for the content that it gives."""
    for name, content in files.items():
        ctx.write(name, content() if callable(content) else content)


def in_form(ctx: Context, job: ModelBuild, files: FolderFiles) -> dict[str, Any]:
    """The files with each model in the build's form, and with test inputs that belong together."""
    if not job.form.is_default:
        # The passes load inference and the reference, which a plain build does without.
        from onnxforge.catalog.arch.forms import finish_models

        return finish_models(ctx, job, files)
    for name, graph in files.items():
        if isinstance(graph, Graph):
            for number, example in enumerate(example_sets(job, graph)):
                ctx.test_data(example.values, dims=example.dims, model=name, further=number > 0)
    return dict(files)
