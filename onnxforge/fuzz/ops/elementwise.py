"""Proposers for the elementwise operators that have a domain, or attributes to choose."""

import math
from typing import Any

import numpy as np

from onnxforge.fuzz.proposal import Proposal, dtypes_of, proposes
from onnxforge.fuzz.settings import Refused
from onnxforge.tensors.dtypes import dtype_of

_DOMAINS = {
    "Acos": (-1, 1),
    "Acosh": (1, math.inf),
    "Asin": (-1, 1),
    "Atanh": (-0.99, 0.99),
    "Log": (0.01, math.inf),
    "Log1p": (-0.9, math.inf),
    "Sqrt": (0, math.inf),
}


@proposes(" ".join(_DOMAINS))
def _within_domain(p: Proposal) -> list[Any]:
    return [p.first(empty=True, within=_DOMAINS[p.name])]


@proposes("Gelu")
def _gelu(p: Proposal) -> list[Any]:
    p.vary("approximate", "tanh", "tanh", "none")
    return [p.first(empty=True)]


@proposes("Div Mod")
def _division(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    is_float = x.dtype.kind == "float"
    p.set("fmod", 1 if is_float and p.opset < 28 else p.pick(None, 0, 1))
    shape = p.compatible(x.shape)
    if p.chance(0.4):
        return [x, p.tensor(1, shape, (0.25, math.inf))]
    divisor = p.draft.array(x.dtype, shape, -4, 4)
    divisor[np.abs(divisor.astype(np.float64)) < 0.25] = 3
    return [x, p.given(divisor, 0.4)]


@proposes("Pow")
def _power(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    if p.chance(0.7):
        p.bind(1, x.dtype)
    shape = p.compatible(x.shape)
    if x.dtype.kind == "float" and (x.data > 0).all() and p.chance(0.6):
        return [x, p.tensor(1, shape, (-3, 3))]
    exponent = p.draft.array("int64", p.pick(shape, []), 0, 3)
    return [x, p.given(exponent.astype(p.dtype(1).numpy))]


@proposes("BitShift")
def _shift(p: Proposal) -> list[Any]:
    p.vary("direction", "LEFT", "RIGHT")
    x = p.first(empty=True, within=(0, 15))
    return [x, p.tensor(1, p.compatible(x.shape), (0, 3))]


@proposes("Max Mean Min Sum")
def _variadic(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    shapes = [p.compatible(x.shape) if p.opset >= 8 else x.shape for _ in range(p.between(0, 3))]
    return p.shuffled([x, *(p.tensor(0, shape) for shape in shapes)])


@proposes("PRelu")
def _slopes(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    return [x, p.tensor(1, p.narrower(x.shape))]


@proposes("SwiGLU GeGLU")
def _gated(p: Proposal) -> list[Any]:
    p.vary("alpha", 0.5, 1.702)
    p.vary("approximate", "tanh", "none")
    x = p.first(1)
    return [x, p.tensor(1, x.shape)]


@proposes("Where")
def _where(p: Proposal) -> list[Any]:
    x = p.first(empty=True, index=1)
    branches = p.shuffled([x, p.tensor(2, p.compatible(x.shape))])
    return [p.tensor(0, p.compatible(x.shape)), *branches]


@proposes("Clip")
def _clip(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    low, high = np.sort(p.draft.array(x.dtype, [2], -2, 3))
    if p.has("min"):
        p.vary("min", float(low))
        p.vary("max", float(high))
        return [x]
    # The spec says what crossed bounds give from opset 13.
    bounds = (high, low) if p.opset >= 13 and p.chance(0.1) else (low, high)
    return [x, *(p.maybe(p.given(np.array(bound, x.dtype.numpy))) for bound in bounds)]


@proposes("Dropout")
def _dropout(p: Proposal) -> list[Any]:
    x = p.first(empty=True)
    if p.has("ratio"):
        p.vary("ratio", 0.3)
        return [x]
    p.outputs = p.between(1, 2)
    ratio, training = p.pick((0.3, False), (0.3, False), (0, True))
    return [x, p.given(np.array(ratio, np.float32)), p.maybe(p.given(np.array(training)))]


@proposes("Cast CastLike")
def _cast(p: Proposal) -> list[Any]:
    x = p.first(empty=True, fits=lambda value: value.dtype.kind != "string")
    allowed = [d for d in dtypes_of(p.operator.output(0)) if d.kind != "complex"]
    target = p.draft.pick_dtype(allowed)
    if not p.draft.settings.dtypes and p.chance(0.5):
        target = p.pick(*(dtype for dtype in allowed if dtype.bits >= 8))
    if "e8m0" in x.dtype.name + target.name:
        raise Refused("it has no zero and no sign")
    if target.kind == "float" and target.bits == 8:
        p.vary("saturate", 0, 1)
    p.set("to", target.number)
    return [x] if p.name == "Cast" else [x, p.given(p.draft.array(target, p.shape(0, 1)), 0.5)]


@proposes("BitCast")
def _bit_cast(p: Proposal) -> list[Any]:
    x = p.first(fits=lambda value: value.estimate.error is None)
    if x.dtype.kind not in ("int", "uint"):
        raise Refused("a zero may have either sign")
    p.set("to", dtype_of(f"{p.pick('int', 'uint')}{x.dtype.bits}").number)
    return [x]
