"""QuantizeLinear and DequantizeLinear."""

from collections.abc import Mapping

from onnxforge.inference.attribute_values import NOT_NEGATIVE, Allowed, ElementType
from onnxforge.inference.call import Call
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import SCALAR, axes_of
from onnxforge.inference.rows import Let, Row, Shapes


def _quantization(scale: str, zero_point: str) -> list[Row]:
    single = f"len({scale}) <= 1 and prod({scale}) == 1"
    return [
        Let(blocked="opset >= 21 and block_size > 0"),
        Let(per_axis=f"not blocked and not ({single})"),
        axes_of("x", when="blocked or per_axis"),
        Shapes(when="opset < 13", **{scale: SCALAR}),
        Let(axis_size="x[axis]"),
        Shapes(when="not blocked", **{scale: "[] | [1] | [axis_size]"}),
        Shapes(
            when=f"blocked and not ({single})",
            **{scale: "[*replace(x, axis, (axis_size + block_size - 1) // block_size)]"},
        ),
        Shapes(when=single, **{zero_point: SCALAR}),
        Shapes(when=f"not ({single})", **{zero_point: f"[*{scale}]"}),
    ]


def _one_scale_for_blocks(call: Call) -> str | None:
    data, scale = call.input(0).shape, call.input(1).shape
    if not call.attributes.get("block_size") or data is None or scale is None:
        return None
    if len(scale) == len(data):
        return None
    facts = f"{call.quote('block_size')} and {call.describe(1)}"
    return f"{facts}: blocks need a scale of the rank of x, so drop block_size"


_ATTRIBUTES: Mapping[str, Allowed] = {
    "output_dtype": ElementType(optional=True),
    "precision": ElementType(optional=True),
    "block_size": NOT_NEGATIVE,
}

define(
    "QuantizeLinear",
    *_quantization("y_scale", "y_zero_point"),
    attributes=_ATTRIBUTES,
    doubts=_one_scale_for_blocks,
    reads_contents="never",
)
define(
    "DequantizeLinear",
    *_quantization("x_scale", "x_zero_point"),
    attributes=_ATTRIBUTES,
    doubts=_one_scale_for_blocks,
    reads_contents="never",
)
