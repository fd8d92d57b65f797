"""Proposers for resizing, sampling and regions of images."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.fuzz.settings import Refused

# A size times one of these is exact in any float.
_ENLARGING, _SHRINKING = (1, 1.5, 2, 2, 2.5, 3), (0.5, 0.75)
_HALF = Fraction(1, 2)


@proposes("Resize Upsample")
def _resize(p: Proposal) -> list[Any]:
    x = p.first(2, 4, fits=lambda value: value.rank != 3, shape=p.shape(4, 4))
    modes = ("nearest", "linear", "linear", *(("cubic",) * 2 if p.opset >= 11 else ()))
    mode = p.vary("mode", *modes) if x.dtype.kind == "float" else "nearest"
    lengths = x.shape[-2:]
    if p.opset < 11:
        # These versions do not say where a sample lies, which whole factors make plain.
        scales = [1.0] * (x.rank - 2) + [float(p.between(1, 3)) for _ in lengths]
        p.set("mode", "nearest")
        return [x] if p.set("scales", scales) else [x, p.given(np.array(scales, np.float32))]
    transform = _vary_sampling(p, mode)
    factors = [Fraction(p.pick(*_ENLARGING, *_SHRINKING * (n > 1))) for n in lengths]
    sizes = [math.floor(n * factor) for n, factor in zip(lengths, factors, strict=True)]
    ratios = [Fraction(size, n) for size, n in zip(sizes, lengths, strict=True)]
    # Where the new length is cut to a whole number, only these transforms are free of it.
    by_scales = p.chance(0.5) and (ratios == factors or transform in ("half_pixel", "asymmetric"))
    if mode == "nearest":
        for length, size, scale in zip(
            lengths, sizes, factors if by_scales else ratios, strict=True
        ):
            _refuse_ties(p, transform, length, size, scale)
    axes = p.set("axes", p.pick(None, None, [x.rank - 2, x.rank - 1], [-2, -1]))
    kept = [] if axes else list(x.shape[:-2])
    nothing = np.zeros(0, np.float32) if p.opset < 13 else None
    if by_scales:
        scales = [1.0] * len(kept) + [float(factor) for factor in factors]
        return [x, nothing, p.given(np.array(scales, np.float32))]
    region = nothing
    if transform == "tf_crop_and_resize":
        # No sample falls on the edge, beyond which the extrapolation starts.
        corners = [*[0] * len(kept), 0.113, -0.217, *[1] * len(kept), 0.839, 1.131]
        region = np.array(corners, np.float32)
        p.vary("extrapolation_value", 3.0)
    elif axes and mode != "nearest" and transform in ("half_pixel", "asymmetric"):
        _vary_aspect_ratio(p, lengths, ratios)
    return [x, region, nothing, p.integers(kept + sizes)]


def _vary_sampling(p: Proposal, mode: str) -> str:
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    if mode == "nearest":
        p.vary("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    elif p.chance(0.3):
        p.set("antialias", 1)
    elif mode == "linear":
        transforms.append("tf_crop_and_resize")
    if mode != "nearest" and p.opset >= 19:
        transforms.append("half_pixel_symmetric")
    if mode == "cubic":
        p.vary("cubic_coeff_a", -0.5)
        p.vary("exclude_outside", 1)
    return str(p.vary("coordinate_transformation_mode", *transforms))


def _vary_aspect_ratio(p: Proposal, lengths: tuple[int, ...], ratios: list[Fraction]) -> None:
    # With whole results, it does not matter how a length is rounded.
    if all((length * ratio).denominator == 1 for length in lengths for ratio in ratios):
        p.vary("keep_aspect_ratio_policy", "not_larger", "not_smaller")


def _refuse_ties(p: Proposal, transform: str, length: int, size: int, scale: Fraction) -> None:
    """Refuse a sample that lies between two pixels, unless floats give its place exactly."""
    if transform == "align_corners":
        step, start = Fraction(length - 1, max(size - 1, 1)), Fraction(0)
    else:
        step = 1 / scale
        start = Fraction(0) if transform == "asymmetric" else step / 2 - _HALF
    if step.numerator.bit_count() <= 1 and step.denominator.bit_count() == 1:
        return
    tie = 0 if p.attributes.get("nearest_mode") in ("floor", "ceil") else _HALF
    if any((place := start + index * step) and place % 1 == tie for index in range(size)):
        raise Refused("rounding decides a pixel")


@proposes("GridSample")
def _grid_sample(p: Proposal) -> list[Any]:
    x = p.first(4, 4 if p.opset < 20 else 5, fits=lambda value: value.dtype.kind == "float")
    if x.dtype.kind != "float":
        raise Refused("the spec does not say how it rounds")
    rank, prefix = x.rank - 2, "bi" if p.opset < 20 else ""
    p.vary("mode", "nearest", prefix + "linear", prefix + ("cubic" if rank == 2 else "linear"))
    p.vary("padding_mode", "zeros", "border", "reflection")
    p.vary("align_corners", 0, 1, 1)
    p.bind(1, x.dtype)
    grid = p.draft.numbers.uniform(-1.4, 1.4, [x.shape[0], *p.several(rank, 1, 3), rank])
    return [x, p.given(grid.astype(x.dtype.numpy), 0.5)]


@proposes("AffineGrid")
def _affine_grid(p: Proposal) -> list[Any]:
    rank, batch = p.between(2, 3), p.between(1, 2)
    p.vary("align_corners", 0, 1, 1)
    return [p.tensor(0, [batch, rank, rank + 1]), p.integers([batch, 1, *p.several(rank, 2, 4)])]


@proposes("MaxRoiPool RoiAlign")
def _regions(p: Proposal) -> list[Any]:
    x, count = p.first(4, 4), p.between(1, 3)
    scale = p.vary("spatial_scale", 0.5, 2.0)
    p.vary("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    p.vary("mode", "avg")  # Runtimes and the spec mean different things by "max".
    # Bins of these numbers have edges that floats give exactly.
    p.vary("pooled_shape", [p.pick(1, 2, 4), p.pick(1, 2)])
    for name in ("output_height", "output_width", "sampling_ratio"):
        p.vary(name, 1, 2, 3)
    shares = np.sort(p.draft.numbers.uniform(0, 1, [count, 2, 2]), 1)
    boxes = (shares * (np.array(x.shape[:1:-1]) - 0.6) / scale).reshape(count, 4)
    batches = p.several(count, 0, x.shape[0] - 1)
    if p.name == "RoiAlign":
        return [x, p.given(boxes.astype(x.dtype.numpy), 0.5), p.integers(batches)]
    return [x, p.given(np.column_stack([batches, boxes]).astype(x.dtype.numpy), 0.5)]


@proposes("NonMaxSuppression")
def _suppression(p: Proposal) -> list[Any]:
    scores = p.first(3, 3, index=1, fits=lambda value: value.data.size < 100)
    if np.unique(scores.data).size < scores.data.size:
        raise Refused("the order of equal scores is open")
    p.vary("center_point_box", 0, 1, 1)
    boxes = p.draft.numbers.uniform(0.2, 3, [scores.shape[0], scores.shape[2], 4])
    limits = [np.array([p.pick(*some)], np.float32) for some in ((0.1, 0.3, 0.6), (-1.1, 0.3))]
    boxes_given = p.given(boxes.astype(np.float32), 0.5)
    return [boxes_given, scores, p.integers([p.between(1, 5)]), *map(p.maybe, limits)]
