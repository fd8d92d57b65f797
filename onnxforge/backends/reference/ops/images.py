"""Operators that sample images at points or in boxes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    along,
    integer,
    integers,
    is_float,
    kernel,
)
from onnxforge.backends.reference.ops.convolution import windows
from onnxforge.backends.reference.ops.resize import cubic

_Taps = list[tuple[Array, Array]]
"""Along one axis: indices, each with its weights."""


def _linear_taps(x: Array) -> _Taps:
    below = np.floor(x)
    return [(below, 1 - (x - below)), (below + 1, x - below)]


def _sample(image: Array, taps: Sequence[_Taps]) -> Any:
    """Return the weighted sum for an image of [channels, ...], with zeros around it."""
    total: Any = 0
    for corner in itertools.product(*taps):
        index: Any = [slice(None)]
        weight, inside = 1.0, True
        for (places, weights), length in zip(corner, image.shape[1:], strict=True):
            index.append(np.clip(places, 0, length - 1).astype(np.int64))
            weight, inside = weight * weights, inside & (places >= 0) & (places < length)  # type: ignore[assignment]
        total = total + np.where(inside, image[tuple(index)] * weight, 0)
    return total


def _grid_taps(node: KernelNode, grid: Array, length: int) -> _Taps:
    low, high = (0, length - 1) if node["align_corners"] else (-0.5, length - 0.5)

    def padded(x: Array) -> Array:
        if node["padding_mode"] == "reflection" and high > low:
            x = high - np.abs((x - low) % (2 * (high - low)) - (high - low))
        return x if node["padding_mode"] == "zeros" else np.clip(x, 0, length - 1)

    x = low + (grid + 1) / 2 * (high - low)
    if node["mode"] == "nearest":
        return [(padded(np.rint(x)), np.ones_like(x))]
    if node["mode"].endswith("linear"):
        return _linear_taps(padded(x))
    places = [np.floor(x) + step for step in range(-1, 3)]
    return [(padded(place), cubic(place - x, -0.75)) for place in places]


@kernel("GridSample", wide=True)
def _grid_sample(node: KernelNode, x: Array, grid: Array) -> Array:
    if not np.isfinite(grid).all() or (node["mode"] != "nearest" and not is_float(x)):
        raise NotImplementedError("it is defined only for finite points, and to interpolate floats")
    result = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for batch, points in enumerate(grid):
        axes = zip(np.moveaxis(points, -1, 0)[::-1], x.shape[2:], strict=True)
        result[batch] = _sample(x[batch], [_grid_taps(node, *axis) for axis in axes])
    return result


@kernel("AffineGrid", wide=True)
def _affine_grid(node: KernelNode, theta: Array, size: Array) -> Any:
    lines = [
        np.linspace(-1, 1, length) * (1 if node["align_corners"] else (length - 1) / length)
        for length in integers(size)[2:]
    ]
    points = np.meshgrid(*lines, indexing="ij")[::-1]
    return np.einsum("nij,...j->n...i", theta, np.stack([*points, np.ones_like(points[0])], -1))


@kernel("DeformConv", wide=True)
def _deformable(
    node: KernelNode, x: Array, weight: Array, offsets: Array, bias: Any = None, mask: Any = None
) -> Array:
    axes = windows(node, x.shape[2:], weight.shape[2:])
    shape, area = [axis.steps for axis in axes], math.prod(weight.shape[2:])
    groups, parts = node["group"], node["offset_group"]
    offsets = offsets.reshape(len(x), parts, area, len(axes), *shape)
    # For each axis, where each tap of each window lies before its offset: [area, *shape].
    taps = np.indices(weight.shape[2:]).reshape(len(axes), area)
    places = [
        axis.positions[np.indices(shape)[number], along(taps[number], 0, len(axes) + 1)]
        for number, axis in enumerate(axes)
    ]
    columns = np.zeros((len(x), parts, x.shape[1] // parts, area, *shape))
    for batch, part in np.ndindex(len(x), parts):
        moved = [place + offsets[batch, part, :, number] for number, place in enumerate(places)]
        columns[batch, part] = _sample(np.split(x[batch], parts)[part], [*map(_linear_taps, moved)])
    if mask is not None:
        columns *= mask.reshape(len(x), parts, 1, area, *shape)
    rows = weight.reshape(groups, len(weight) // groups, -1)
    result = rows @ columns.reshape(len(x), groups, rows.shape[2], math.prod(shape))
    result = result.reshape(len(x), len(weight), *shape)
    return np.asarray(result if bias is None else result + along(bias, 1, x.ndim))


def _roi_taps(node: KernelNode, start: float, end: float, bins: int, length: int) -> _Taps:
    """Return the taps of one axis of a box: [bins, samples]."""
    is_centered = node.get("coordinate_transformation_mode") == "half_pixel"
    extent = end - start if is_centered else max(end - start, 1)
    samples = node["sampling_ratio"] or max(math.ceil(np.float32(extent / bins)), 0)
    shares = np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)
    x = start - 0.5 * is_centered + shares * extent / bins
    near = (x >= -1) & (x <= length)
    taps = _linear_taps(np.clip(x, 0, length - 1))
    return [(np.minimum(place, length - 1), weight * near) for place, weight in taps]


@kernel("RoiAlign", wide=True)
def _roi_align(node: KernelNode, x: Array, rois: Array, batches: Array) -> Array:
    height, width = node["output_height"], node["output_width"]
    result = np.zeros((len(rois), x.shape[1], height, width))
    for number, (left, top, right, bottom) in enumerate(rois * node["spatial_scale"]):
        rows = [
            (place[..., None, None], weight[..., None, None])
            for place, weight in _roi_taps(node, top, bottom, height, x.shape[2])
        ]
        columns, image = _roi_taps(node, left, right, width, x.shape[3]), x[batches[number]]
        # onnx's own case takes the largest weighted corner, not the largest interpolated sample.
        corners = np.stack(
            [_sample(image, [[row], [column]]) for row in rows for column in columns]
        )
        if corners.size:
            is_average = node["mode"] == "avg"
            result[number] = corners.sum(0).mean((2, 4)) if is_average else corners.max((0, 3, 5))
    return result


@kernel("MaxRoiPool", wide=True)
def _roi_pool(node: KernelNode, x: Array, rois: Array) -> Array:
    def cells(start: int, end: int, count: int) -> list[slice]:
        extent = max(end - start + 1, 1)
        return [
            slice(max(start + n * extent // count, 0), max(start - (-(n + 1) * extent // count), 0))
            for n in range(count)
        ]

    height, width = node["pooled_shape"]
    result = np.zeros((len(rois), x.shape[1], height, width))
    for number, roi in enumerate(rois):
        scaled = roi[1:] * node["spatial_scale"]
        left, top, right, bottom = integers(scaled + np.copysign(0.5, scaled))
        rows, columns = cells(top, bottom, height), cells(left, right, width)
        for row, column in np.ndindex(height, width):
            if (cell := x[int(roi[0]), :, rows[row], columns[column]]).size:
                result[number, :, row, column] = cell.max((1, 2))
    return result


@kernel("NonMaxSuppression")
def _suppress(
    node: KernelNode,
    boxes: Array,
    scores: Array,
    limit: Any = None,
    overlap: Any = None,
    least: Any = None,
) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if node["center_point_box"]:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for batch, kind in np.ndindex(*scores.shape[:2]):
        low, high, row = lows[batch], highs[batch], scores[batch, kind]
        areas, order = (high - low).prod(1), np.argsort(-row, kind="stable")
        order = order if least is None else order[row[order] > least.item()]
        for _ in range(min(len(order), 0 if limit is None else integer(limit))):
            if not len(order):
                break
            best, order = order[0], order[1:]
            selected.append((batch, kind, best))
            sides = np.minimum(high[best], high[order]) - np.maximum(low[best], low[order])
            shared = np.maximum(sides, 0).prod(1)
            ratio = shared / (areas[best] + areas[order] - shared)
            order = order[~(ratio > (0 if overlap is None else overlap.item()))]
    return np.array(selected, np.int64).reshape(-1, 3)
