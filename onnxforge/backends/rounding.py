"""Imitates the rounding of a correct runtime, by adding seeded noise to what each node computes."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from onnxforge.operators import KEEPS_VALUES, OperatorKey, OperatorTable, traits

#: By dtype, the largest relative noise. It is several times the real rounding, which leaves room
#: for approximate kernels and keeps the measurement clear of the processor's own rounding.
#: float64 kernels often hold float32 constants.
NOISE = {"float16": 2**-9, "bfloat16": 2**-6, "float32": 2**-20, "float64": 2**-27}

# Runtimes quantize values that they have computed in another order, or in integers.
_ONE_STEP_OFF = 0.03
_BLOCK = 2**14

_Magnitude = Callable[[Sequence[Any], NDArray[Any]], float]
"""From a node's inputs and an output: the size of the terms whose rounding reaches each item."""


def _rms(values: NDArray[Any]) -> float:
    """Return the root mean square of the finite items, from a sample if there are many."""
    sample = values.flat[:: values.size // _BLOCK | 1].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    return math.sqrt(float(sample @ sample) / max(sample.size, 1))


def _of_mean(inputs: Sequence[Any], output: NDArray[Any]) -> float:
    # Terms of one sign do not cancel.
    return _rms(inputs[0]) if inputs[0].size and inputs[0].min() < 0 else 0


def _of_sum(inputs: Sequence[Any], output: NDArray[Any]) -> float:
    return _of_mean(inputs, output) * math.sqrt(inputs[0].size / output.size)


def _of_product(inputs: Sequence[Any], output: NDArray[Any]) -> float:
    left, right = inputs[:2]
    if output.size > 16:  # So many sums do not all cancel, and the weights need not be read.
        return _rms(output)
    return _rms(left) * _rms(right) * math.sqrt(left.shape[-1])


def _of_normalized(inputs: Sequence[Any], output: NDArray[Any]) -> float:
    """Subtracting a mean that is far from zero loses digits."""
    values = inputs[0].astype(np.float64)
    spread = float(values.std())
    return _rms(output) * (_rms(values) / spread if spread > 0 else 1)


def _of_spectrum(inputs: Sequence[Any], output: NDArray[Any]) -> float:
    return 2 * float(np.abs(output).max())


def _of_output(inputs: Sequence[Any], output: NDArray[Any]) -> float:
    return _rms(output)


# Besides the operators that only move values.
_EXACT = OperatorTable(
    {
        "Abs Ceil Clip Constant ConstantOfShape EyeLike Floor GlobalMaxPool Hardmax If Loop Max "
        "MaxPool MaxRoiPool MaxUnpool Min Neg OneHot Optional OptionalGetElement ReduceMax "
        "ReduceMin Relu Round Scan SequenceMap Sign ThresholdedRelu TopK Trilu Unique Where": True
    }
)
# Runtimes evaluate these by polynomials, or as a difference from 1, which is inexact near zero.
_APPROXIMATED = OperatorTable(
    {
        "Acos Acosh Asinh Atanh Celu Cos Elu Erf Gelu GRU HardSigmoid HardSwish Log LogSoftmax "
        "LSTM Mish RNN ReduceLogSum ReduceLogSumExp Selu Sigmoid Sin Sinh Softplus Swish Tanh": True
    }
)
# Any other operator is taken to sum terms of the size of its results.
_MAGNITUDES: OperatorTable[_Magnitude] = OperatorTable(
    {
        "Add Cast CastLike Cosh DequantizeLinear Div Exp Expm1 LeakyRelu Log1p LRN Mod Mul Pow "
        "PRelu Reciprocal "
        "ReduceL1 ReduceL2 ReduceProd ReduceSumSquare Softmax Sqrt Sub Tan": lambda *_: 0,
        "AveragePool GlobalAveragePool ReduceMean": _of_mean,
        "ReduceSum": _of_sum,
        "Gemm MatMul": _of_product,
        "GroupNormalization InstanceNormalization LayerNormalization "
        "MeanVarianceNormalization": _of_normalized,
        "DFT STFT": _of_spectrum,
    }
)


@cache
def is_exact(key: OperatorKey) -> bool:
    """Tell whether an operator gives floats that no runtime rounds."""
    if key.is_standard("Cast", "CastLike"):
        return False
    return bool(_EXACT.get(key)) or traits(key).operand(0).passes in KEEPS_VALUES


def noise_floor(
    key: OperatorKey, inputs: Sequence[Any], output: NDArray[Any], noise: float
) -> float:
    """Return the noise that reaches every item of an output, however small the item is."""
    if _APPROXIMATED.get(key):
        return min(noise, NOISE["float32"]) / 2
    return noise * (_MAGNITUDES.get(key) or _of_output)(inputs, output)


class RoundingNoise:
    """A hook for the reference. One instance serves one run."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._has_rounded = False

    def __call__(
        self, key: OperatorKey, node: NodeProto, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Any] | None:
        """Return the node's outputs as another runtime might give them."""
        if is_exact(key):
            return None
        if key.is_standard("QuantizeLinear", "DynamicQuantizeLinear"):
            return [self._stepped(outputs[0]), *outputs[1:]] if self._has_rounded else None
        return [self._shaken(key, inputs, output) for output in outputs]

    def _shaken(self, key: OperatorKey, inputs: Sequence[Any], output: Any) -> Any:
        if not isinstance(output, np.ndarray) or not output.size:
            return output
        if (noise := NOISE.get(output.dtype.name)) is None:
            return output
        if key.is_standard("Cast", "CastLike") and inputs[0].itemsize <= output.itemsize:
            return output
        self._has_rounded = True
        values = output if output.itemsize > 2 else output.astype(np.float32)
        magnitude = _MAGNITUDES.get(key) or _of_output
        floor = noise_floor(key, inputs, values, noise)
        flat, shaken = values.ravel(), np.empty(output.size, output.dtype)
        for start in range(0, flat.size, _BLOCK):
            block = flat[start : start + _BLOCK]
            sizes = np.abs(block)
            draws = 2 * self._random.random(block.size, np.float32) - 1
            # Signs stay, or a square root further on would give NaN.
            moved = np.copysign(sizes + (noise * sizes + floor) * draws, block)
            # Counts, sizes and masks are whole numbers, which every runtime gets exactly.
            kept = ~np.isfinite(moved) if magnitude is _of_spectrum else sizes == np.rint(sizes)
            shaken[start : start + _BLOCK] = np.where(kept, block, moved)
        return shaken.reshape(output.shape)

    def _stepped(self, levels: NDArray[Any]) -> NDArray[Any]:
        """Move a few quantized values to the next level, within those that occur."""
        if levels.dtype.kind not in "iu" or not levels.size:
            return levels
        draws = self._random.random(levels.shape, np.float32)
        steps = (draws < _ONE_STEP_OFF / 2).astype(np.int64) - (draws > 1 - _ONE_STEP_OFF / 2)
        return np.asarray(np.clip(levels + steps, levels.min(), levels.max()), levels.dtype)
