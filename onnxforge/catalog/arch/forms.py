"""Finish the graphs of a build in its form: fused across blocks, static, and quantized."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from onnxforge.architectures.architecture import FolderFiles
from onnxforge.architectures.forms.calibration import calibrate
from onnxforge.architectures.forms.int4 import quantize_int4
from onnxforge.architectures.forms.int8 import quantize_dynamic, quantize_qdq
from onnxforge.architectures.forms.packing import fuse_across_blocks
from onnxforge.architectures.forms.static_sizes import make_static
from onnxforge.architectures.net import ModelBuild
from onnxforge.catalog.arch.examples import (
    ExampleInputs,
    axes_of,
    example_inputs,
    example_sets,
    has_grouped_cache,
    with_sums,
)
from onnxforge.errors import UnsupportedError
from onnxforge.graph import Graph, export_graph
from onnxforge.model import Model
from onnxforge.model.edits import drop_dead_code
from onnxforge.model.outline import Outline
from onnxforge.recipes import Context
from onnxforge.testdata.inputs import InputSpec, NoInputsError, input_sets

_ENCODER, _MERGED = "encoder_model.onnx", "decoder_model_merged.onnx"
_SOURCE_LENGTH = "encoder_sequence_length"
_FURTHER_SEEDS = 3
_LARGEST_INPUT = 2**28


def finish_models(ctx: Context, job: ModelBuild, files: FolderFiles) -> dict[str, Any]:
    """The files with each graph as a model in the build's form, and its test data described."""
    form = job.form
    finished: dict[str, Any] = dict(files)
    if form.dims is not None and finished.pop(_MERGED, None) is not None:
        ctx.warn(f"dims leaves out {_MERGED}, whose two branches give caches of different sizes")
    # Static files fit together only if the decoders take as many states as the encoder gives.
    settled: dict[str, int] = {}
    for name, graph in finished.items():
        if not isinstance(graph, Graph):
            continue
        model = finished[name] = export_graph(graph)
        if form.style != "plain":
            drop_dead_code(Outline.of(model.proto))
        if form.style == "onnxruntime":
            fuse_across_blocks(model, packs_weights=form.quantize == "none")
        if form.dims is None:
            examples = list(example_sets(job, graph))
        else:
            sizes = _static_sizes(ctx, job, graph, form.dims, settled)
            make_static(model, sizes)
            examples = [
                example_inputs(job, graph, sizes, seeded=seeded)._replace(dims={})
                for seeded in (False, True)
            ]
            if name == _ENCODER:
                settled[_SOURCE_LENGTH] = _states_of(model, graph, form.dims)
        if _quantize(ctx, job, model, examples):
            form.applied.add("quantize")
        for number, example in enumerate(examples):
            ctx.test_data(example.values, dims=example.dims, model=name, further=number > 0)
    return finished


def _states_of(encoder: Model, graph: Graph, dims: Mapping[str, int]) -> int:
    """How many states a static encoder gives, which `dims` may not contradict."""
    count: int = encoder.proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    if _SOURCE_LENGTH not in axes_of(graph) and dims.get(_SOURCE_LENGTH, count) != count:
        raise UnsupportedError(
            f"dims gives {_SOURCE_LENGTH} the size {dims[_SOURCE_LENGTH]}, "
            f"but the encoder makes {count} states"
        )
    return count


def _static_sizes(
    ctx: Context, job: ModelBuild, graph: Graph, dims: Mapping[str, int], settled: Mapping[str, int]
) -> dict[str, int]:
    """The size of each axis of a graph's inputs: as given, or else as in its test data."""
    names = axes_of(graph)
    free = list(dict.fromkeys(term for name in names for term in name.split(" + ")))
    job.form.free_axes.update(free)
    sizes = with_sums({**job.axes, **dims, **settled}, names)
    if missing := [name for name in free if name not in dims and name not in settled]:
        chosen = ",".join(f"{name}:{sizes[name]}" for name in missing)
        ctx.warn(f"dims leaves out some axes, which get the sizes of the test data: {chosen}")
    for value in graph.inputs:
        if math.prod(sizes.get(axis, axis) for axis in value.shape) > _LARGEST_INPUT:
            raise UnsupportedError(f"dims gives {value.name} more than {_LARGEST_INPUT:,} items")
    counts = [sizes.get(name, 0) for name in ("batch_size", "sequence_length")]
    if has_grouped_cache(graph) and min(counts) > 1 and sizes["past_sequence_length"]:
        raise UnsupportedError(
            "style=onnxruntime cannot take these dims: after cached tokens, GroupQueryAttention "
            "needs a batch_size or a sequence_length of 1; for a prompt, add past_sequence_length:0"
        )
    return sizes


def _quantize(ctx: Context, job: ModelBuild, model: Model, examples: list[ExampleInputs]) -> bool:
    match job.form.quantize:
        case "dynamic":
            return quantize_dynamic(model, job.dtype)
        case "int4":
            return quantize_int4(model, as_nbits=job.form.style == "onnxruntime")
        case "qdq":
            if job.weights.is_stored:
                ctx.warn(
                    "quantize=qdq takes its ranges from seeded inputs, so real ones may be clipped",
                    caveat=True,
                )
            return quantize_qdq(model, job.dtype, calibrate(model, _feeds(ctx, model, examples)))
    return False


def _feeds(ctx: Context, model: Model, examples: list[ExampleInputs]) -> Iterator[dict[str, Any]]:
    """The inputs of the test data, then those of other seeds, with each branch taken."""
    specs = [InputSpec(ctx.seed, example.values, sizes=example.dims) for example in examples]
    values, dims = max(examples, key=lambda example: example.dims.get("sequence_length", 0))
    kept = {name: value for name, value in values.items() if not name.endswith(("_ids", "branch"))}
    specs += [InputSpec(ctx.seed + 1 + step, kept, sizes=dims) for step in range(_FURTHER_SEEDS)]
    for spec in specs:
        with suppress(NoInputsError):
            yield from (inputs.values for inputs in input_sets(model, spec) if inputs.fits)
