"""Proposers for convolutions, pools, images, signals and recurrent layers."""

import math

import numpy as np

from onnxforge.tensors.dtypes import dtype_of
from tests.reference.sweep.arithmetic import quantized
from tests.reference.sweep.draw import proposes


def _window(d, rank=None):
    """Set the attributes of a window. Return the lengths of an input, and the window's sizes."""
    rank = rank or d.int(1, 3)
    sizes = d.ints(rank, 1, 3)
    d.set("kernel_shape", sizes if "Conv" not in d.name else d.maybe(sizes))
    d.vary("strides", d.ints(rank, 1, 3), d.ints(rank, 1, 2))
    d.vary("dilations", d.ints(rank, 1, 2))
    d.vary("ceil_mode", 1)
    if d.pick(True, False) or d.vary("auto_pad", "SAME_UPPER", "SAME_LOWER", "VALID") is None:
        d.vary("pads", *([d.int(0, size - 1) for size in sizes * 2] for _ in range(3)))
    return d.ints(rank, 5, 7), sizes


@proposes("Conv ConvInteger QLinearConv")
def convolution(d):
    lengths, sizes = _window(d)
    groups, (batch, channels, maps) = d.vary("group", 2, 3), d.ints(3, 1, 2)
    x, weight = [batch, channels * groups, *lengths], [maps * groups, channels, *sizes]
    if d.name == "QLinearConv":
        operands = [*quantized(d, 0, x, []), *quantized(d, 3, weight, d.pick([], weight[:1]))]
        return [*operands, *quantized(d, 5, None, []), d.maybe(d.tensor(8, weight[:1]))]
    shapes = [weight[:1]] if d.name == "Conv" else [[], []]
    rest = [d.maybe(d.tensor(2 + index, shape)) for index, shape in enumerate(shapes)]
    return [d.tensor(0, x, -1, 1), d.tensor(1, weight, -1, 1), *rest]


def _spans(d, sizes):
    """The stride, the window's extent and the sum of the pads, for each axis."""
    rank, get = len(sizes), d.attributes.get
    strides, dilations = get("strides", [1] * rank), get("dilations", [1] * rank)
    pads = get("pads", [0] * 2 * rank)
    return [
        (strides[axis], (size - 1) * dilations[axis] + 1, sum(pads[axis::rank]))
        for axis, size in enumerate(sizes)
    ]


def _steps(d, lengths, sizes):
    rows = zip(lengths, _spans(d, sizes), strict=True)
    return [(length + pads - extent) // stride + 1 for length, (stride, extent, pads) in rows]


@proposes("ConvTranspose")
def transposed(d):
    lengths, sizes = _window(d)
    groups, (batch, channels, maps) = d.vary("group", 2, 3), d.ints(3, 1, 2)
    spans = _spans(d, sizes)
    d.vary("output_padding", [d.int(0, stride - 1) for stride, _, _ in spans])
    if not d.int(0, 3):
        rows = zip(lengths, spans, strict=True)
        d.set("output_shape", [(n - 1) * span[0] + span[1] - d.int(0, 2) for n, span in rows])
    x = d.tensor(0, [batch, channels * groups, *lengths], -1, 1)
    weight = d.tensor(1, [channels * groups, maps, *sizes], -1, 1)
    return [x, weight, d.maybe(d.tensor(2, [maps * groups]))]


@proposes("DeformConv")
def deformable(d):
    lengths, sizes = _window(d, 2)
    groups, parts = d.vary("group", 2), d.vary("offset_group", 2)
    taps, steps = parts * math.prod(sizes), _steps(d, lengths, sizes)
    x, weight = d.tensor(0, [2, 4, *lengths], -1, 1), d.tensor(1, [2, 4 // groups, *sizes], -1, 1)
    bias, mask = d.maybe(d.tensor(3, [2])), d.maybe(d.tensor(4, [2, taps, *steps], 0, 1))
    return [x, weight, d.tensor(2, [2, 2 * taps, *steps], -2, 2), bias, mask]


@proposes("Col2Im")
def columns(d):
    lengths, sizes = _window(d, d.int(2, 3))
    shape = [2, 2 * math.prod(sizes), math.prod(_steps(d, lengths, sizes))]
    return [d.tensor(0, shape, dtype=dtype_of("float32")), np.array(lengths), np.array(sizes)]


@proposes("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool")
def pool(d):
    lengths, _ = _window(d)
    d.vary("count_include_pad", 1)
    d.vary("storage_order", 1)
    d.vary("p", *((1.0, 3.0) if d.opset == 1 else (1, 3)))
    d.outputs = d.int(1, d.outputs)
    return [d.tensor(0, d.ints(2, 1, 2) + lengths)]


@proposes("MaxUnpool")
def unpool(d):
    lengths, sizes = _window(d)
    rows = zip(lengths, _spans(d, sizes), strict=True)
    full = [
        1,
        2,
        *((length - 1) * stride + extent - pads for length, (stride, extent, pads) in rows),
    ]
    x = d.tensor(0, [1, 2, *lengths])
    indices = np.resize(d.numbers.permutation(math.prod(full)), x.shape)
    return [x, indices, d.maybe(np.array(full[:2] + [size + d.int(0, 1) for size in full[2:]]))]


@proposes("Resize Upsample")
def resize(d):
    shape = d.ints(2, 1, 2) + d.ints(2, 2, 7)
    mode = d.vary("mode", "linear", "cubic" if d.opset >= 11 else "linear")
    x = d.tensor(0, shape, dtype=None if mode == "nearest" else dtype_of("float32"))
    choices = [1, 1.5, 2, 2.3, 3] + ([0.5, 0.6, 0.75] if d.name == "Resize" else [])
    scales = [1.0, 1.0, float(d.pick(*choices)), float(d.pick(*choices))]
    d.set("height_scale", scales[2])
    d.set("width_scale", scales[3])
    d.set("scales", scales)
    if d.opset < 11:
        return [x, np.array(scales, "f")] if d.opset >= 9 else [x]
    transforms = ["pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transforms += {
        11: ["tf_half_pixel_for_nn"] * (mode == "nearest"),
        19: ["half_pixel_symmetric"],
    }.get(d.opset, [])
    crops = d.vary("coordinate_transformation_mode", *transforms) == "tf_crop_and_resize"
    d.vary("nearest_mode", "round_prefer_ceil", "floor", "ceil")
    d.vary("cubic_coeff_a", -0.5)
    d.vary("extrapolation_value", 3.0)
    if mode != "nearest":
        d.vary("antialias", 1)
    if mode == "cubic":
        d.vary("exclude_outside", 1)
    axes = d.vary("axes", [2, 3], [3, 2], [-2, -1]) or [0, 1, 2, 3]
    box = np.array([[0, 0, 0.11, -0.21], [1, 1, 0.83, 1.13]], "f")[:, axes].ravel()
    nothing = np.zeros(0, "f") if d.opset == 11 else None
    if not crops and d.int(0, 1):
        return [x, nothing, np.array(scales, "f")[axes]]
    if len(axes) == 2:
        d.vary("keep_aspect_ratio_policy", "not_larger", "not_smaller")
    return [x, box if crops else nothing, nothing, np.array(shape[:2] + d.ints(2, 1, 9))[axes]]


@proposes("GridSample")
def grid_sample(d):
    rank, prefix = (2, "bi") if d.opset < 20 else (d.int(2, 3), "")
    d.vary("mode", "nearest", prefix + ("cubic" if rank == 2 else "linear"))
    d.vary("padding_mode", "border", "reflection")
    d.vary("align_corners", 1)
    x = d.tensor(0, [2, 2, *d.ints(rank, 1, 4)], dtype=d.dtype(1))
    return [x, d.tensor(1, [2, *d.ints(rank, 1, 3), rank], -2.5, 2.5)]


@proposes("AffineGrid")
def affine_grid(d):
    rank = d.int(2, 3)
    d.vary("align_corners", 1)
    return [d.tensor(0, [2, rank, rank + 1]), np.array([2, 1, *d.ints(rank, 2, 4)])]


@proposes("RoiAlign MaxRoiPool")
def regions(d):
    d.vary("spatial_scale", 0.5)
    d.vary("mode", "max")
    d.vary("coordinate_transformation_mode", "output_half_pixel")
    d.vary("pooled_shape", d.ints(2, 1, 4))
    for name in ("output_height", "output_width", "sampling_ratio"):
        d.vary(name, 2, 3)
    x, corners = d.tensor(0, [2, 2, 5, 6]), d.tensor(0, [3, 2], -1, 4)
    boxes, batches = np.hstack([corners, corners + d.tensor(0, [3, 2], 0.5, 4)]), [1, 0, 1]
    if d.name == "RoiAlign":
        return [x, boxes, np.array(batches)]
    return [x, np.hstack([np.array(batches, x.dtype)[:, None], boxes])]


@proposes("NonMaxSuppression")
def suppression(d):
    d.vary("center_point_box", 1)
    limits = [d.tensor(2, [1], 0, 7), d.tensor(3, [1], 0, 0.6), d.tensor(4, [1], -1, 1)]
    inputs = [d.tensor(0, [2, 6, 4], 0, 3), d.tensor(1, [2, 2, 6], -1, 2)]
    return inputs + [d.pick(limit, limit, None) for limit in limits]


@proposes("DFT")
def dft(d):
    shape = d.ints(d.int(2, 3), 2, 6)
    inverse, onesided = d.vary("inverse", 1), d.vary("onesided", 1)
    parts = (2 if inverse else 1) if onesided else d.int(1, 2)
    axis = d.maybe(d.pick(1, len(shape) - 1, -2))
    x = d.tensor(0, [*shape, parts], -1, 1)
    return [x, d.maybe(np.array(d.int(2, 8))), *d.operand("axis", axis)]


@proposes("STFT")
def stft(d):
    length, parts = d.int(2, 6), 1 if d.vary("onesided", 0) else d.int(1, 2)
    window, given = d.tensor(0, [length], 0, 1), np.array(length)
    frame = d.pick((window, None), (None, given), (window, given))
    return [d.tensor(0, [2, 11, parts], -1, 1), np.array(d.int(1, 4)), *frame]


@proposes("HannWindow HammingWindow BlackmanWindow")
def window(d):
    d.vary("periodic", 0)
    d.vary("output_datatype", 11)
    return [d.tensor(0, [], 2, 12)]


@proposes("MelWeightMatrix")
def mel(d):
    d.vary("output_datatype", 11)
    counts = d.int(2, 8), d.pick(16, 31, 64), 8192
    return [
        *map(np.array, counts),
        *(np.array(hz, "f") for hz in (d.pick(0, 90), d.pick(3e3, 4e3))),
    ]


@proposes("RNN GRU LSTM")
def recurrent(d):
    gates, count = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.name]
    (steps, batch, width), size = d.ints(3, 1, 4), d.set("hidden_size", d.int(1, 3))
    ways = 2 if d.vary("direction", "reverse", "bidirectional") == "bidirectional" else 1
    d.vary("clip", 0.4)
    d.vary("linear_before_reset", 1)
    d.vary("input_forget", 1)
    # With their numbers of parameters.
    functions = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "Elu": 1}
    functions |= {
        "LeakyRelu": 1,
        "ThresholdedRelu": 1,
        "Affine": 2,
        "ScaledTanh": 2,
        "HardSigmoid": 2,
    }
    if d.int(0, 1):
        names = d.set("activations", [d.pick(*functions) for _ in range(count * ways)])
        for least, attribute in enumerate(("activation_alpha", "activation_beta"), 1):
            values = [d.pick(0.3, 0.7) for name in names if functions[name] >= least]
            d.set(attribute, values or None)
    order = -1 if d.pick(0, 0, 0, 1) and d.set("layout", 1) else 1
    x, state = [*[steps, batch][::order], width], [*[ways, batch][::order], size]
    required = [x, [ways, gates * size, width], [ways, gates * size, size]]
    optional = [[ways, 2 * gates * size], state, state, [ways, 3 * size]]
    bias, *rest = (d.maybe(d.tensor(0, shape, -1, 1)) for shape in optional)
    inputs = [
        *(d.tensor(0, s, -1, 1) for s in required),
        bias,
        d.maybe(d.tensor(4, [batch], 1, steps)),
    ]
    return inputs + rest[: 3 if d.name == "LSTM" else 1]
