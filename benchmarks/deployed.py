"""Tiny architectures go through onnxruntime's optimiser and quantizers, and lose `value_info`.

Each mutant has one axis of one weight cut short by one item. It counts as broken when onnxruntime
refuses to load or run it, so a shorter vocabulary does not. `validate --target onnxruntime` and
onnx's full checker then judge it without running it. Only the first 60 mutants of a model are made.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

import onnxforge
from benchmarks.harness import Figure
from benchmarks.mutants import Trial, checker_rejects, runs_in_onnxruntime

TITLE = "Shortened weights found in optimised and quantized models"

TARGET = 0.95
MUTANTS_PER_MODEL = 60

Feeds = dict[str, Any]
Tool = Callable[[Path, Path, Feeds], None]


def figures(scratch: Path) -> Iterator[Figure]:
    """Count the broken mutants that each tool catches, and the sound models that it rejects."""
    sound = list(deployed_models(scratch))
    assert all(runs_in_onnxruntime(sound))
    mutants = [m for trial in sound for m in islice(shortened(trial), MUTANTS_PER_MODEL)]
    verdicts = runs_in_onnxruntime(mutants)
    broken = [mutant for mutant, runs in zip(mutants, verdicts, strict=True) if not runs]
    ours = sum(map(we_reject, broken))
    # The checker refuses some of the sound models, and then says nothing about a weight.
    passed = {trial.name for trial in sound if not checker_rejects(trial)}
    theirs = sum(checker_rejects(m) for m in broken if m.name.partition(":")[0] in passed)
    yield Figure(
        f"Catch {len(broken)} shortened weights",
        f"{ours} caught",
        f"onnx's full checker: {theirs}",
        f"{ours / len(broken):.1%} against {theirs / len(broken):.1%}",
        f"at least {TARGET:.0%}",
        ours >= TARGET * len(broken),
    )
    alarms = sum(map(we_reject, sound))
    yield Figure(
        f"Pass the {len(sound)} models that they came from",
        f"{alarms} false alarms",
        f"onnx's full checker: {len(sound) - len(passed)}",
        target="none",
        met=alarms == 0,
    )


def deployed_models(scratch: Path) -> Iterator[Trial]:
    """Yield each architecture as each chain of tools leaves it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for name, chains in CHAINS.items():
        onnxforge.build(f"arch/{name}", scratch / name, test_data=True)
        source = min((scratch / name).rglob("model.onnx"))
        stored = (onnx.load_tensor(path) for path in source.parent.glob("*_set_0/input_*.pb"))
        feeds = {tensor.name: numpy_helper.to_array(tensor) for tensor in stored}
        for chain in chains:
            path = source
            for tool in chain:
                before, path = path, path.with_name(f"{path.stem}.{tool.__name__}.onnx")
                logging.disable(logging.WARNING)
                with redirect_stdout(StringIO()):
                    tool(before, path, feeds)
                logging.disable(logging.NOTSET)
            model = onnx.load(path)
            del model.graph.value_info[:]
            yield Trial(f"{name}/{path.stem}", model, feeds)


def shortened(trial: Trial) -> Iterator[Trial]:
    """Yield a mutant for each axis of each weight."""
    for index, tensor in enumerate(trial.model.graph.initializer):
        array = numpy_helper.to_array(tensor)
        for axis in range(array.ndim if array.dtype != np.int64 else 0):
            if array.shape[axis] > 2:
                model = ModelProto()
                model.CopyFrom(trial.model)
                shorter = numpy_helper.from_array(np.delete(array, -1, axis), tensor.name)
                model.graph.initializer[index].CopyFrom(shorter)
                yield Trial(f"{trial.name}: {tensor.name}[{axis}]", model, trial.feeds)


def we_reject(trial: Trial) -> bool:
    """Whether `validate --target onnxruntime` finds an error."""
    return not onnxforge.validate(trial.model, target="onnxruntime").valid


def _optimise(source: Path, result: Path, level: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(result)
    options.log_severity_level = 4
    onnxruntime.InferenceSession(source, options)


def _extended(source: Path, result: Path, feeds: Feeds) -> None:
    _optimise(source, result, "ORT_ENABLE_EXTENDED")


def _for_this_processor(source: Path, result: Path, feeds: Feeds) -> None:
    _optimise(source, result, "ORT_ENABLE_ALL")


def _transformer(source: Path, result: Path, feeds: Feeds) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(result))


def _dynamic(source: Path, result: Path, feeds: Feeds) -> None:
    from onnxruntime.quantization import quantize_dynamic

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source, result, per_channel=True, extra_options=options)


def _static(source: Path, result: Path, feeds: Feeds) -> None:
    from onnxruntime import quantization

    class OneSample(quantization.CalibrationDataReader):
        left = [feeds]  # noqa: RUF012

        def get_next(self) -> Feeds | None:
            return self.left.pop() if self.left else None

    quantization.quantize_static(
        source,
        result,
        OneSample(),
        quantization.QuantFormat.QOperator,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def _four_bits(source: Path, result: Path, feeds: Feeds) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    kinds = ("MatMul", "Gather")
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, op_types_to_quantize=kinds)
    quantizer.process()
    onnx.save(quantizer.model.model, result)


def _bitsandbytes(source: Path, result: Path, feeds: Feeds) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), quant_type=1, block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, result)


CHAINS: dict[str, list[list[Tool]]] = {
    "bert": [
        [_extended],
        [_transformer],
        [_transformer, _dynamic],
        [_dynamic, _extended],
        [_static],
    ],
    "llama": [[_extended], [_four_bits], [_four_bits, _extended], [_bitsandbytes]],
    "gpt2": [[_extended], [_dynamic, _extended]],
    "vit": [[_transformer], [_static]],
    "resnet": [[_extended], [_for_this_processor], [_static], [_static, _for_this_processor]],
}
