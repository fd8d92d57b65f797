"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import (
    Array,
    KernelNode,
    along,
    axis_in,
    integers,
    is_float,
    kernel,
)


def cubic(distance: Array, a: float) -> Array:
    """Return the weight of a sample at this distance, by Keys' cubic convolution."""
    d = np.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


@dataclass(frozen=True)
class ResizedAxis:
    """One axis, before and after."""

    axis: int
    length: int
    size: int
    width: float
    """The size before it is rounded. The scale is `width / length`."""
    roi: tuple[float, float]

    def coordinates(self, mode: str) -> Array:
        """Return where each output element lies in the input."""
        x, last = np.arange(self.size, dtype=np.float64), self.length - 1
        centers = (x + 0.5) * self.length / self.width
        if mode == "asymmetric":
            return x * self.length / self.width
        if mode == "tf_half_pixel_for_nn":
            return centers
        if mode == "align_corners":
            return x * last / (self.size - 1) if self.size > 1 else x
        if mode == "tf_crop_and_resize":
            start, end = self.roi
            share = x / (self.size - 1) if self.size > 1 else x + 0.5
            return (start + share * (end - start)) * last
        if mode == "half_pixel_symmetric":
            return self.length / 2 * (1 - self.size / self.width) + centers - 0.5
        if mode not in ("half_pixel", "pytorch_half_pixel"):
            raise ValueError(f"'{mode}' is no coordinate_transformation_mode")
        return x if mode == "pytorch_half_pixel" and self.size == 1 else centers - 0.5


def resized_axes(
    node: KernelNode, x: Array, roi: Any = None, scales: Any = None, sizes: Any = None
) -> list[ResizedAxis]:
    """Return each axis that a Resize of opset 11 or later names."""
    axes = [axis_in(x.ndim, axis) for axis in node.get("axes", range(x.ndim))]
    lengths = np.array([x.shape[axis] for axis in axes])
    crops = node.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    boxes = roi.reshape(2, -1).T.tolist() if crops and roi is not None else [(0, 1)] * len(axes)
    if sizes is not None and sizes.size:
        widths, policy = sizes.astype(np.float64), node.get("keep_aspect_ratio_policy", "stretch")
        if policy != "stretch":
            chosen = (np.argmin if policy == "not_larger" else np.argmax)(sizes / lengths)
            widths = lengths * sizes[chosen] / lengths[chosen]
        counts = np.floor(widths + 0.5)
    elif any(end - start != 1 for start, end in boxes):
        raise NotImplementedError("the spec and onnx's inference differ on a crop with scales")
    else:
        widths = lengths * np.asarray(scales, np.float64)
        # A scale such as 0.7 is stored as a little less, and 10 elements must still give 7.
        counts = np.floor(widths.astype(np.float32))
    rows = zip(axes, lengths.tolist(), integers(counts), widths.tolist(), boxes, strict=True)
    return [ResizedAxis(*row) for row in rows]


def _nearest(coordinates: Array, mode: str) -> Array:
    # Scales are float32, so digits past those would only break ties the wrong way.
    x = (coordinates + 0.5).astype(np.float32).astype(np.float64) - 0.5
    choices = {
        "round_prefer_floor": np.ceil(x - 0.5),
        "round_prefer_ceil": np.floor(x + 0.5),
        "floor": np.floor(x),
        "ceil": np.ceil(x),
    }
    return np.asarray(choices[mode], np.int64)


def _interpolate(node: KernelNode, x: Array, resized: ResizedAxis, coordinates: Array) -> Any:
    stretch = max(1, resized.length / resized.width) if node.get("antialias") else 1
    is_cubic = node["mode"] == "cubic"
    reach = math.ceil((2 if is_cubic else 1) * stretch)
    taps = np.floor(coordinates).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = (taps - coordinates) / stretch
    weights = (
        cubic(distance, node["cubic_coeff_a"]) if is_cubic else np.maximum(0, 1 - abs(distance))
    )
    if node.get("exclude_outside"):
        weights = np.where((taps >= 0) & (taps < resized.length), weights, 0)
    weights = weights / weights.sum(0)
    total: Any = 0
    for tap, row in zip(taps, weights, strict=True):
        weight = along(row, resized.axis, x.ndim)
        # A sample without weight has no effect, even if it is infinite.
        total = total + np.where(weight == 0, 0, x.take(tap, resized.axis, mode="clip") * weight)
    return total


def _resample(node: KernelNode, x: Array, axes: Sequence[ResizedAxis]) -> Array:
    transform = node.get("coordinate_transformation_mode", "asymmetric")
    shape = [{a.axis: a.size for a in axes}.get(axis, size) for axis, size in enumerate(x.shape)]
    if 0 in shape:
        return np.empty(shape, x.dtype)
    if node["mode"] != "nearest" and not is_float(x):
        raise NotImplementedError("the spec does not say how an interpolated integer is rounded")
    outside: Any = False
    for resized in axes:
        coordinates = resized.coordinates(transform)
        if np.array_equal(coordinates, np.arange(resized.length)):
            continue
        if transform == "tf_crop_and_resize":
            beyond = (coordinates < 0) | (coordinates.astype(np.float32) > resized.length - 1)
            outside = outside | along(beyond, resized.axis, x.ndim)
            coordinates = np.clip(coordinates, 0, resized.length - 1)
        if node["mode"] == "nearest":
            # Opset 10 names no rounding. This is that of onnxruntime, which defined it.
            rounding = node.get(
                "nearest_mode", "ceil" if resized.width < resized.length else "floor"
            )
            x = x.take(_nearest(coordinates, rounding), resized.axis, mode="clip")
        else:
            x = _interpolate(node, x, resized, coordinates)
    if not np.any(outside):
        return x
    return np.where(outside, np.array(node["extrapolation_value"]).astype(x.dtype), x)


@kernel("Resize", since=11, wide=True)
def _resize(node: KernelNode, x: Array, *operands: Array | None) -> Array:
    return _resample(node, x, resized_axes(node, x, *operands))


@kernel("Upsample", wide=True)
@kernel("Resize", until=10, wide=True)
def _upsample(node: KernelNode, x: Array, scales: Any = None) -> Array:
    if node.opset < 7:
        scales = [1, 1, node["height_scale"], node["width_scale"]]
    return _resample(node, x, resized_axes(node, x, None, node.get("scales", scales)))
