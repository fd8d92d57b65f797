"""Operators that work along axes: reductions, running sums, softmax and TopK."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import FLAG
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import Folder, Sizes
from onnxforge.inference.facts import INDEX_TYPES, Item
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import AXES, axes_of, like_input, scalars
from onnxforge.inference.rows import Shapes, Within


def _reduction(combine: Callable[[Any, Any], Item]) -> Folder:
    def fold(call: Call, sizes: Sizes) -> Any:
        data = call.input(0)
        if not data.contents or data.dtype not in INDEX_TYPES or math.prod(sizes) != 1:
            return None
        return [reduce(combine, data.contents)]

    return fold


_AXES_OF_DATA = (Shapes(axes=AXES), axes_of("data", "axes"))

define("ReduceSum", *_AXES_OF_DATA, fold=_reduction(symbols.add))
define("ReduceProd", *_AXES_OF_DATA, fold=_reduction(symbols.multiply))
define(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSumSquare",
    *_AXES_OF_DATA,
)
define("ArgMax ArgMin", axes_of("data"))
define(
    "Softmax LogSoftmax Hardmax",
    axes_of("input", when="opset >= 11"),
    Within(
        "axis", "-len(input)", "len(input)", "a place to cut the axes of input", when="opset < 11"
    ),
    recover=like_input,
)
define(
    "CumSum",
    scalars("axis"),
    axes_of("x"),
    attributes={"exclusive": FLAG, "reverse": FLAG},
    recover=like_input,
)
define("CumProd", scalars("axis"), axes_of("x"), attributes={"exclusive": FLAG, "reverse": FLAG})
define("LogCumSumExp", axes_of("X"))
define(
    "TopK",
    axes_of("X"),
    Shapes(K="[1]"),
    Within("K", "0", "X[axis]", "a count that axis {axis} can give"),
    Within("k", "0", "X[axis]", "a count that axis {axis} can give"),
)
