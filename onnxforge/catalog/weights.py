"""Models with one weight that matters: dense, 2:4 sparse, and stripped."""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from onnxforge import Graph, recipe, sparsify, strip_weights


@recipe(opset=13)
def matmul(g: Graph, dtype: DTypeLike = np.float32) -> None:
    """An input times a weight."""
    a = g.input("a", dtype, [8, 16])
    g.output("c", g.MatMul(a, g.weight("b", dtype, [16, 8]), name="matmul"))


matmul_fp16 = matmul.case("matmul.fp16", dtype=np.float16, summary="matmul in float16.")
matmul_bf16 = matmul.case("matmul.bf16", dtype="bfloat16", summary="matmul in bfloat16.")


@recipe(opset=13)
def conv(g: Graph, dtype: DTypeLike = np.float32) -> None:
    """A convolution of 16 channels into 4."""
    a = g.input("a", dtype, [1, 16, 8, 8])
    b = g.weight("b", dtype, [4, 16, 4, 4])
    g.output("c", g.Conv(a, b, kernel_shape=[4, 4], name="conv"))


@recipe(opset=13)
def transpose_matmul(g: Graph, dtype: DTypeLike = np.float32) -> None:
    """A weight that reaches its MatMul through a Transpose."""
    a = g.input("a", dtype, [8, 16])
    b = g.Transpose(g.weight("b", dtype, [8, 16], fan_in=16), name="transpose")
    g.output("c", g.MatMul(a, b, name="matmul"))


@recipe(opset=13)
def qdq_conv(g: Graph) -> None:
    """A weight that reaches its Conv through QuantizeLinear and DequantizeLinear."""
    # With these scales, the usual range of a weight would quantize to nothing but zeros.
    x = g.weight("x", np.float32, [1, 3, 3, 130], between=(-3, 3))
    scale = g.constant("y_scale", [2, 4, 5], np.float32)
    zero_point = g.constant("y_zero_point", [84, 24, 196], np.uint8)
    kernel = g.constant("Weights_0", np.ones([3, 3, 3, 3], np.float32))

    rounded = g.DequantizeLinear(g.QuantizeLinear(x, scale, zero_point), scale, zero_point)
    g.output("y", g.Conv(rounded, kernel, kernel_shape=[3, 3], name="Conv_0"))


sparse_matmul = matmul.derive("sparse.matmul", sparsify, summary="matmul, pruned to 2:4.")
sparse_conv = conv.derive("sparse.conv", sparsify, summary="conv, pruned to 2:4.")

# Polygraphy's selection leaves the scales and zero points, as tools that read these models expect.
strip = partial(strip_weights, select="polygraphy")
weightless = [
    full.derive(f"weightless.{full.name}", strip, summary=f"{full.name}, stripped.")
    for full in (
        matmul_fp16,
        matmul_bf16,
        sparse_matmul,
        conv,
        sparse_conv,
        transpose_matmul,
        qdq_conv,
    )
]
