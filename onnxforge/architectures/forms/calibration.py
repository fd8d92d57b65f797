"""Finds the range of each value that `quantize=qdq` quantizes, by running the reference."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import NodeProto

from onnxforge.architectures.forms.int8 import CHANNEL_AXES, ValueRanges
from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.errors import UnsupportedError
from onnxforge.model import Model
from onnxforge.operators import OperatorKey

# A range keeps only this many bits, so that the last bit of a sum does not reach the file.
_BITS = 9


def calibrate(model: Model, feeds: Iterable[Mapping[str, Any]]) -> ValueRanges:
    """The ranges around each product. A feed that the model cannot take is passed over."""
    ranges: dict[str, tuple[float, float]] = {}

    def watch(
        key: OperatorKey, node: NodeProto, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        if key.name in CHANNEL_AXES and outputs[0].size:
            names, values = [*node.input[:2], node.output[0]], [*inputs[:2], outputs[0]]
            for name, value in zip(names, values, strict=True):
                low, high = ranges.get(name, (0.0, 0.0))
                bounds = float(value.min()), float(value.max())
                if not all(map(math.isfinite, bounds)):
                    raise UnsupportedError(f"'{name}' is not finite")
                ranges[name] = min(low, bounds[0]), max(high, bounds[1])

    evaluator = Evaluator(model)
    evaluator.hook = watch
    runs, cause = 0, "no inputs could be made"
    for feed in feeds:
        try:
            evaluator.run(feed)
            runs += 1
        except BackendError as error:
            cause = str(error)
    if not runs:
        raise UnsupportedError(f"quantize=qdq cannot calibrate the model: {cause}")
    return {name: (-_coarse(-low), _coarse(high)) for name, (low, high) in ranges.items()}


def _coarse(size: float) -> float:
    fraction, exponent = math.frexp(size)
    return math.ldexp(math.ceil(fraction * 2**_BITS), exponent - _BITS)
