"""Operators on images: convolutions, pools, resampling and regions."""

from onnxforge.inference.ops.common import (
    SCALAR,
    Table,
    at_least,
    axes_of,
    each,
    rank_at_least,
    scalars,
)
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    INPUT_COUNT,
    OPERAND_VALUE,
)
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within

_PER_FILTER = f"{SCALAR} | [filters]"
_GEOMETRY = Let(
    all_strides="strides if has(strides) else ()",
    all_dilations="dilations if has(dilations) else ()",
    all_pads="pads if has(pads) else ()",
)


def _per_axis(names: str = "kernel_shape strides dilations") -> list[Row]:
    """List attributes have one item for each of the `spatial` axes, and pads two."""
    counts = {**dict.fromkeys(names.split(), "len(spatial)"), "pads": "2 * len(spatial)"}
    return [
        Holds(
            f"len({name}) == {count}",
            f"with {{len(spatial)}} spatial axes, {name} must have length {{{count}}}",
            when=f"has({name})",
            rule=ATTRIBUTE_VALUE,
        )
        for name, count in counts.items()
    ]


def _image(x: str) -> list[Row]:
    return [rank_at_least(3, x), Shapes(**{x: "[batch, channels, *spatial]"})]


def _kernel(x: str, w: str) -> list[Row]:
    return [
        *_image(x),
        rank_at_least(3, w),
        Holds(f"len({x}) == len({w})", "their ranks must be equal"),
        Let(kernel=f"{w}[2:]"),
        *_per_axis(),
        Holds(
            "auto_pad in ('NOTSET', '') or sum(pads) == 0",
            "the padding is either automatic or explicit",
            when="has(auto_pad)",
            rule=ATTRIBUTE_VALUE,
        ),
        Shapes(when="has(kernel_shape)", **{w: "[_, _, *kernel_shape]"}),
    ]


def _convolution(x: str, w: str) -> list[Row]:
    return [
        *_kernel(x, w),
        Holds(
            f"channels == {w}[1] * group",
            f"{x} has {{channels}} channels, but {w} takes {{{w}[1] * group}}",
        ),
        Let(filters=f"{w}[0]"),
        Holds("filters % group == 0", "{filters} filters do not divide into {group} groups"),
        Shapes(B="[filters]"),
        _GEOMETRY,
        Let(
            when="not has(auto_pad) or auto_pad in ('NOTSET', 'VALID')",
            places="windows(spatial, kernel, all_strides, all_dilations, all_pads)",
        ),
        Holds("least(places) >= 1", "the kernel is larger than the padded input"),
    ]


ROWS: Table = {
    "Conv": _convolution("X", "W"),
    "ConvInteger": [*_convolution("x", "w"), Shapes(x_zero_point=SCALAR, w_zero_point=_PER_FILTER)],
    "QLinearConv": [
        *_convolution("x", "w"),
        scalars("x_scale x_zero_point y_scale y_zero_point"),
        Shapes(w_scale=_PER_FILTER, w_zero_point=_PER_FILTER),
    ],
    "DeformConv": [
        *_convolution("X", "W"),
        Holds("channels % offset_group == 0", "the channels do not divide into the offset groups"),
        Let(taps="prod(kernel)", rank="len(kernel)"),
        Shapes(offset="[batch, offset_group * taps * rank, *places]"),
        Shapes(mask="[batch, offset_group * taps, *places]"),
    ],
    "ConvTranspose": [
        *_kernel("X", "W"),
        *_per_axis("output_padding"),
        Holds("channels == W[0]", "X has {channels} channels, but W takes {W[0]}"),
        Holds("W[0] % group == 0", "{W[0]} channels do not divide into {group} groups"),
        Let(filters="W[1] * group"),
        Shapes(B="[filters]"),
    ],
    "CausalConvWithState": [
        Shapes(input="[batch, channels, length]", weight="[channels, 1, taps]", bias="[channels]"),
        Let(history="(taps - 1) * (dilation if has(dilation) else 1)"),
        Shapes(past_state="[batch, channels, history]"),
    ],
    **each("AveragePool LpPool MaxPool", *_image("X"), *_per_axis()),
    **each("GlobalAveragePool GlobalLpPool GlobalMaxPool", rank_at_least(2, "X")),
    "MaxUnpool": [
        *_image("X"),
        *_per_axis(),
        Shapes(I="[*X]", output_shape="[len(X)]"),
        at_least(0, "output_shape"),
    ],
    "Col2Im": [
        Shapes(input="[batch, stacked, blocks]", image_shape="[rank]", block_shape="[rank]"),
        at_least(1, "block_shape"),
        at_least(0, "image_shape"),
        Let(spatial="items(image_shape)", block="items(block_shape)"),
        *_per_axis("strides dilations"),
        Holds("stacked % prod(block) == 0", "axis 1 must be a multiple of {prod(block)}"),
        _GEOMETRY,
        Let(places="prod(windows(spatial, block, all_strides, all_dilations, all_pads))"),
        Holds("blocks == places", "the image has room for {places} blocks, not {blocks}"),
    ],
    "DepthToSpace": [
        Shapes(input="[batch, channels, height, width]"),
        Let(cells="blocksize * blocksize"),
        Holds("channels % cells == 0", "the channels must be a multiple of {cells}"),
    ],
    "SpaceToDepth": [
        Shapes(input="[batch, channels, height, width]"),
        Holds("height % blocksize == 0", "the height must be a multiple of {blocksize}"),
        Holds("width % blocksize == 0", "the width must be a multiple of {blocksize}"),
    ],
    "GridSample": [
        *_image("X"),
        Holds("len(X) == len(grid)", "their ranks must be equal"),
        Let(spatial_rank="len(spatial)"),
        Shapes(grid="[batch, *_, spatial_rank]"),
    ],
    "AffineGrid": [
        Shapes(size="[4] | [5]"),
        Let(batch="items(size)[0]", spatial_rank="size[0] - 2"),
        Shapes(theta="[batch, spatial_rank, spatial_rank + 1]"),
    ],
    "Resize": [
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
    ],
    "Upsample": [Shapes(scales="[len(X)]"), at_least(1, "scales", "an enlargement")],
    "CenterCropPad": [
        axes_of("input_data", "axes"),
        Holds("distinct(axes, len(input_data))", "an axis is repeated", rule=ATTRIBUTE_VALUE),
        Shapes(shape="[len(axes) if has(axes) else len(input_data)]"),
        at_least(0, "shape"),
    ],
    "RoiAlign": [
        Shapes(
            X="[batch, channels, height, width]", rois="[regions, 4]", batch_indices="[regions]"
        ),
        Within("batch_indices", "0", "batch - 1", "an image of X", rule=INDEX_OUT_OF_RANGE),
    ],
    "MaxRoiPool": [Shapes(X="[batch, channels, height, width]", rois="[regions, 5]")],
    "NonMaxSuppression": [
        Shapes(boxes="[batch, count, 4]", scores="[batch, classes, count]"),
        scalars("max_output_boxes_per_class iou_threshold score_threshold"),
        Within("iou_threshold", "0", "1", "an overlap"),
    ],
    "ImageDecoder": [Shapes(encoded_stream="[length]")],
}
