"""Fourier transforms and their windows."""

from onnxforge.inference.attribute_values import FLAG, ElementType
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import (
    SCALAR,
    as_scalar,
    at_least,
    axes_of,
    rank_at_least,
    scalars,
)
from onnxforge.inference.rows import Holds, Let, Shapes

RANK_2_SIGNAL = "signal must be [batch, length, 1] or [batch, length, 2], with a third axis"

define(
    "DFT",
    rank_at_least(2, "input"),
    Shapes(input="[*_, 1] | [*_, 2]", dft_length=SCALAR, axis=SCALAR),
    axes_of("input"),
    at_least(1, "dft_length", "a length"),
    attributes={"onesided": FLAG, "inverse": FLAG},
    adapters={1: as_scalar, 2: as_scalar},
)
define(
    "STFT",
    Shapes(when="len(signal) != 2", signal="[batch, length, 1] | [batch, length, 2]"),
    scalars("frame_step frame_length"),
    at_least(1, "frame_step", "a step"),
    at_least(1, "frame_length", "a length"),
    Let(frame="items(frame_length)[0]"),
    Shapes(window="[frame]"),
    Holds("frame <= signal[1]", "a frame of {frame} is longer than the signal"),
    # Last, because onnxruntime accepts it, and would refuse any fault above.
    Holds("len(signal) != 2", RANK_2_SIGNAL),
    attributes={"onesided": FLAG},
    adapters={1: as_scalar, 3: as_scalar},
    needs_defaults=True,
    misjudged=lambda call: not call.has("onesided"),
)
define(
    "BlackmanWindow HammingWindow HannWindow",
    scalars("size"),
    at_least(0, "size"),
    attributes={"output_datatype": ElementType()},
    adapters={0: as_scalar},
)
define(
    "MelWeightMatrix",
    scalars("num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz"),
    attributes={"output_datatype": ElementType()},
    adapters={0: as_scalar, 1: as_scalar},
)
