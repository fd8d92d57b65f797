"""Operators that resample images, rearrange their pixels or work on regions."""

from collections.abc import Iterator

import numpy as np

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import FLAG, NOT_NEGATIVE, POSITIVE, words
from onnxforge.inference.call import Call
from onnxforge.inference.facts import Dim, Item, Shape, ValueFacts
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import at_least, axes_of, image, open_size_in, scalars
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    INPUT_COUNT,
    OPERAND_VALUE,
)
from onnxforge.inference.rows import Holds, Let, Shapes, Within


def _resized(call: Call) -> Shape | None:
    source, sizes = call.input(0).shape, call.items("sizes")
    if source is None or call.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    shape = list(source)
    axes = call.attributes.get("axes") or range(len(source))
    is_cropped = call.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    scales = None if is_cropped else call.items("scales")
    for index, axis in enumerate(axes):
        if sizes:
            shape[axis] = sizes[index]
        else:
            shape[axis] = _scaled(shape[axis], scales[index]) if scales else None
    return tuple(shape)


def _scaled(size: Dim, scale: Item) -> Dim:
    """A symbolic size times a whole number. onnx works out the numbers."""
    if isinstance(size, str) and isinstance(scale, float) and scale.is_integer():
        return symbols.multiply(size, int(scale))
    return None


def _rounded_scales(call: Call) -> Iterator[int]:
    """10 * 0.7 is 7 in the float32 of runtimes, and just under 7 in onnx's float64."""
    shape = call.input(0).shape or ()
    axes = (call.attributes.get("axes") or range(len(shape))) if shape else ()
    for axis, scale in zip(axes, call.items("scales") or (), strict=False):
        size = shape[axis]
        if not (isinstance(size, int) and isinstance(scale, float) and 0 < size * scale < 2**63):
            continue
        if int(np.float32(size) * np.float32(scale)) != int(size * scale):
            yield axis % len(shape)


def _counted_or_shapeless(call: Call, value: ValueFacts) -> ValueFacts:
    """onnx takes an unknown length for 0."""
    return value if value.shape and isinstance(value.shape[0], int) else value.without_shape()


define(
    "Resize",
    axes_of("X", "axes"),
    Holds("distinct(axes, len(X))", "an axis is repeated", rule=ATTRIBUTE_VALUE),
    Let(resized_axes="len(axes) if has(axes) else len(X)"),
    # An empty tensor stands for an input that is left out.
    Shapes(scales="[resized_axes] | [0]", sizes="[resized_axes] | [0]"),
    Shapes(
        when="coordinate_transformation_mode == 'tf_crop_and_resize'",
        roi="[2 * resized_axes] | [0]",
    ),
    Holds(
        "(has(scales) and scales[0] > 0) != (has(sizes) and sizes[0] > 0)",
        "exactly one of scales and sizes must be given",
        when="len(X) > 0",
        rule=INPUT_COUNT,
    ),
    Holds("least(items(scales)) > 0", "a scale must be positive", rule=OPERAND_VALUE),
    at_least(0, "sizes"),
    attributes={
        "mode": words("nearest linear", since={"cubic": 11}),
        "nearest_mode": words("round_prefer_floor round_prefer_ceil floor ceil"),
        "keep_aspect_ratio_policy": words("stretch not_larger not_smaller"),
        "coordinate_transformation_mode": words(
            "half_pixel pytorch_half_pixel align_corners asymmetric tf_crop_and_resize",
            since={"half_pixel_symmetric": 19},
            until={"tf_half_pixel_for_nn": 13},
        ),
    },
    shape=_resized,
    adapters={3: _counted_or_shapeless},
    contested_axes=_rounded_scales,
    misjudged=open_size_in(3),
)
define(
    "Upsample",
    Shapes(scales="[len(X)]"),
    at_least(1, "scales", "an enlargement"),
    attributes={"mode": words("nearest", since={"linear": 7}, until={"bilinear": 7})},
    contested_axes=_rounded_scales,
)
define(
    "GridSample",
    *image("X"),
    Holds("len(X) == len(grid)", "their ranks must be equal"),
    Let(spatial_rank="len(spatial)"),
    Shapes(grid="[batch, *_, spatial_rank]"),
    attributes={
        "mode": words(
            "nearest", since={"linear": 20, "cubic": 20}, until={"bilinear": 20, "bicubic": 20}
        ),
        "padding_mode": words("zeros border reflection"),
    },
)
define(
    "AffineGrid",
    Shapes(size="[4] | [5]"),
    Let(batch="items(size)[0]", spatial_rank="size[0] - 2"),
    Shapes(theta="[batch, spatial_rank, spatial_rank + 1]"),
)
define(
    "CenterCropPad",
    axes_of("input_data", "axes"),
    Holds("distinct(axes, len(input_data))", "an axis is repeated", rule=ATTRIBUTE_VALUE),
    Shapes(shape="[len(axes) if has(axes) else len(input_data)]"),
    at_least(0, "shape"),
)
define(
    "DepthToSpace",
    Shapes(input="[batch, channels, height, width]"),
    Let(cells="blocksize * blocksize"),
    Holds("channels % cells == 0", "the channels must be a multiple of {cells}"),
    attributes={"mode": words("DCR CRD"), "blocksize": POSITIVE},
)
define(
    "SpaceToDepth",
    Shapes(input="[batch, channels, height, width]"),
    Holds("height % blocksize == 0", "the height must be a multiple of {blocksize}"),
    Holds("width % blocksize == 0", "the width must be a multiple of {blocksize}"),
    attributes={"mode": words("DCR CRD"), "blocksize": POSITIVE},
)
define(
    "RoiAlign",
    Shapes(X="[batch, channels, height, width]", rois="[regions, 4]", batch_indices="[regions]"),
    Within("batch_indices", "0", "batch - 1", "an image of X", rule=INDEX_OUT_OF_RANGE),
    attributes={
        "mode": words("avg max"),
        "coordinate_transformation_mode": words("half_pixel output_half_pixel"),
        "output_height": POSITIVE,
        "output_width": POSITIVE,
        "sampling_ratio": NOT_NEGATIVE,
    },
)
define(
    "MaxRoiPool",
    Shapes(X="[batch, channels, height, width]", rois="[regions, 5]"),
    attributes={"pooled_shape": POSITIVE},
)
define(
    "NonMaxSuppression",
    Shapes(boxes="[batch, count, 4]", scores="[batch, classes, count]"),
    scalars("max_output_boxes_per_class iou_threshold score_threshold"),
    Within("iou_threshold", "0", "1", "an overlap"),
    attributes={"center_point_box": FLAG},
)
define(
    "ImageDecoder",
    Shapes(encoded_stream="[length]"),
    attributes={"pixel_format": words("RGB BGR Grayscale")},
)
