"""`fuzz --runtime onnxruntime` in one worker, for 1,000 models or ten minutes.

Each finding below was read against the ONNX spec (model-labelled). Findings of one fault count
once, and a finding that has no label counts as false. NNSmith 0.1.0 is not run here: in an earlier
trial of 300 models it found none.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from onnxforge import FuzzFinding, FuzzResult, fuzz_models
from onnxforge.wording import count_of

TITLE = "Faults that fuzz finds in onnxruntime"

MODELS = 1000
_POOL_PADDING = "SAME padding of a pool leaves out dilations, or is negative"
_KEEPDIMS = "it obeys `keepdims`, which a given `split` overrides"
# By a pass or an operator of the finding, and its status.
FAULTS = {
    ("AveragePool", "error"): _POOL_PADDING,
    ("AveragePool", "wrong"): _POOL_PADDING,
    ("BatchNormalization", "wrong"): "in training mode it overwrites its inputs",
    ("CenterCropPad", "error"): "it refuses a shape of int32",
    ("Col2Im", "wrong"): "it misplaces dilated blocks in three dimensions",
    ("DivMulFusion", "wrong"): "`1 / a * b` becomes `b / a`, whatever the dtype and the rank",
    ("FuseReluClip", "error"): "it refuses a Clip of integers or float64",
    ("Gather", "wrong"): "it copies only the first string of a slice",
    ("GatherToSliceFusion", "wrong"): "a Range with negative numbers is no Slice",
    ("LayerNormFusion", "error"): "the fused graph is invalid",
    ("LayerNormFusion", "wrong"): "it fuses what is no LayerNormalization",
    ("LpPool", "wrong"): _POOL_PADDING,
    ("LRN", "error"): "it refuses an even size",
    ("LSTM", "wrong"): "its Softplus overflows where the result is finite",
    ("MatMulIntegerToFloatFusion", "wrong"): "it is wrong for some shapes of scale and bias",
    ("MatmulTransposeFusion", "wrong"): "it loses the Transpose if the other operand is a vector",
    ("MaxPool", "wrong"): _POOL_PADDING,
    ("QDQSelectorActionTransformer", "error"): "it drops Q/DQ where the opset has no such kernel",
    ("QDQSelectorActionTransformer", "wrong"): "it ignores the axis of a weight's scales",
    ("ReluQuantRewrite", "wrong"): "it drops a Relu before a negative scale",
    ("Resize", "wrong"): "it ignores the `roi` of an unchanged axis, or negative `axes`",
    ("Scan", "crash"): "it divides by zero when it transposes an empty output",
    ("Shrink", "wrong"): "it rounds int32 to float32",
    ("SimplifiedLayerNormFusion", "error"): "the fused graph of float16 is invalid",
    ("SimplifiedLayerNormFusion", "wrong"): "it fuses what is no RMSNormalization",
    ("Slice", "wrong"): "it does not clamp the largest `ends` for a negative step",
    ("SplitToSequence", "error"): _KEEPDIMS,
    ("SplitToSequence", "wrong"): _KEEPDIMS,
    ("TransposeOptimizer", "error"): "it permutes the `pads` of a Pad that has `axes`",
}


def label(finding: FuzzFinding) -> str | None:
    """Return the fault that a finding shows, if it is one that has been read."""
    names = finding.passes or finding.operators
    return next(filter(None, (FAULTS.get((name, finding.status)) for name in names)), None)


def figures(scratch: Path) -> Iterator[Figure]:
    """Fuzz, and count the faults."""
    start, before = time.monotonic(), sum(os.times()[:4])
    result = fuzz_models(scratch, "onnxruntime", count=MODELS, max_time=600)
    wall, cpu = time.monotonic() - start, sum(os.times()[:4]) - before
    yield from rows(result, cpu, wall)


def rows(result: FuzzResult, cpu: float, wall: float) -> Iterator[Figure]:
    """Return the totals of a run, and then its findings."""
    labels = [label(finding) for finding in result.findings]
    faults, false = set(filter(None, labels)), labels.count(None)
    cost = f"{count_of(result.models, 'model')}, {cpu:.0f} s of CPU, {wall:.0f} s of wall time"
    yield Figure("Distinct faults", len(faults), "", cost, "10", len(faults) >= 10)
    yield Figure("False findings", false, "", f"of {len(labels)} folders", "at most 1", false <= 1)
    for finding, fault in zip(result.findings, labels, strict=True):
        passes = ", ".join(finding.passes)
        yield Figure(
            f"`{finding.folder}`",
            count_of(finding.nodes, "node"),
            passes,
            fault or "counted as false",
        )
