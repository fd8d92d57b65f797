"""`quantize=int4`: each MatMul's weight in blocks of 32 values that share a scale."""

from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxforge.architectures.forms.form import MICROSOFT
from onnxforge.architectures.forms.rewriting import Rewrite, row_bands
from onnxforge.model import Model
from onnxforge.model.opsets import opsets
from onnxforge.tensors.encoding import encode
from onnxforge.tensors.lazy_tensor import LazyTensor

BLOCK = 32
_ZERO = 8
# Where a block's most extreme value may land. The first is onnxruntime's only choice.
_EXTREMES = (-8.0, -7.0, -7.5, -8.5, -9.0, 7.0, 7.5)


def quantize_int4(model: Model, as_nbits: bool) -> bool:
    """Use MatMulNBits, or else DequantizeLinear. Returns whether any weight was quantized."""
    rewrite = Rewrite(model)
    weights = {name: rewrite.weight(name) for name in rewrite.stored}
    # The values and the scales of a matrix are written in turn, so one result is kept.
    quantized = lru_cache(1)(lambda name: _quantized(weights[name], as_nbits))
    stored: dict[str, list[str]] = {}

    def store(name: str) -> list[str]:
        weight = rewrite.weight(name)
        rows, columns = weight.shape
        blocks = -(-rows // BLOCK)
        dtype: Any = np.uint8 if as_nbits else ml_dtypes.int4
        shape = (columns, blocks, BLOCK // 2) if as_nbits else (rows, columns)
        scales = (columns, blocks) if as_nbits else (blocks, columns)
        return [
            rewrite.stream(f"{name}_Q4", dtype, shape, lambda: quantized(name)[0]),
            rewrite.stream(
                f"{name}_scales", weight.dtype.numpy, scales, lambda: quantized(name)[1]
            ),
        ]

    for node in rewrite.nodes:
        name = node.inputs[1] if node.is_standard("MatMul") else ""
        if name not in weights or len(weights[name].shape) != 2:
            continue
        if name not in stored:
            stored[name] = store(name)
        if as_nbits:
            rows, columns = weights[name].shape
            sizes: dict[str, Any] = {"K": rows, "N": columns, "bits": 4, "block_size": BLOCK}
            inputs = [node.inputs[0], *stored[name]]
            rewrite.add(node, "MatMulNBits", inputs, node.outputs, domain=MICROSOFT, **sizes)
            rewrite.edits.remove(node)
        else:
            matrix = rewrite.compute(
                node,
                "DequantizeLinear",
                stored[name],
                f"{name}_dequantized",
                axis=0,
                block_size=BLOCK,
            )
            rewrite.edits.set_input(node, 1, matrix)
    if stored and as_nbits and MICROSOFT not in opsets(model.proto):
        model.proto.opset_import.add(domain=MICROSOFT, version=1)
    rewrite.finish()
    return bool(stored)


def _quantized(weight: LazyTensor, as_nbits: bool) -> tuple[list[Any], list[Any]]:
    """The raw bytes of a matrix's levels and of its scales, each in pieces."""
    packed, scales = [], []
    for band in row_bands(weight, BLOCK):
        padded = np.pad(band, [(0, -len(band) % BLOCK), (0, 0)])
        levels, scale = _best_levels(padded.reshape(-1, BLOCK, band.shape[1]), weight.dtype.numpy)
        scales.append(scale)
        if as_nbits:
            nibbles = (levels + _ZERO).astype(np.uint8)
            packed.append((nibbles[:, ::2] | nibbles[:, 1::2] << 4).transpose(2, 0, 1))
        else:
            packed.append(encode(levels.reshape(padded.shape)[: len(band)].astype(ml_dtypes.int4)))
    if as_nbits:
        return [encode(np.concatenate(packed, axis=1))], [encode(np.concatenate(scales).T)]
    return packed, [encode(scale) for scale in scales]


def _best_levels(blocks: NDArray[Any], dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Levels for [blocks, 32, columns], and the scale of least squared error among those tried."""
    low, high = blocks.min(axis=1), blocks.max(axis=1)
    extreme = np.where(high > -low, high, low)

    def levels_at(scale: NDArray[Any]) -> NDArray[Any]:
        steps = blocks / np.where(scale == 0, 1, scale)[:, None]
        return np.asarray(np.rint(steps, out=steps).clip(-_ZERO, _ZERO - 1, out=steps))

    best, best_gain = extreme / -_ZERO, np.zeros_like(extreme)
    for landing in _EXTREMES:
        levels = levels_at(extreme / np.float32(landing))
        agreement = (levels * blocks).sum(axis=1)
        fitted = agreement / np.maximum((levels * levels).sum(axis=1), 1)
        # With its least-squares scale, a block's error is its own energy less this.
        gain = fitted * agreement
        best, best_gain = np.where(gain > best_gain, fitted, best), np.maximum(gain, best_gain)
    scale = best.astype(dtype)
    return levels_at(scale.astype(np.float32)).astype(np.int8), scale
