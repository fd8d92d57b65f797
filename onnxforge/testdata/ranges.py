"""Works out the range of values that each input's users can take.

An operator states what it needs of an operand, and that need travels back through the operators
that hand values on, until it reaches an input.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from onnx import TensorProto

from onnxforge.tensors.dtypes import DTYPES
from onnxforge.testdata.trace import Step, Trace, Wire

# Only a graph with a cycle narrows one wire's need more often than this to any purpose.
_MAX_NARROWINGS = 32


@dataclass(frozen=True)
class Need:
    """The values that will do. Both ends are included."""

    low: float = -math.inf
    high: float = math.inf
    full: bool = False
    """Whether to take the highest value everywhere, as for lengths and trip counts."""
    distinct: bool = False
    """Whether a repeated value makes the result depend on the order of writing."""
    last_axis: tuple[int, ...] = ()
    """For tuples of indices: the size of the axis that each item indexes."""
    rounded: bool = False
    """Whether fractions are cut off, so that small floats would all become 0."""

    def meet(self, other: "Need") -> "Need":
        """Return what satisfies both, or this need alone if nothing does."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high:
            return self
        full, distinct = self.full or other.full, self.distinct or other.distinct
        last_axis, rounded = self.last_axis or other.last_axis, self.rounded or other.rounded
        return Need(low, high, full, distinct, last_axis, rounded)

    def between(self, low: float, high: float) -> "Need":
        """Return the need of an operand that is turned into these values by arithmetic."""
        return replace(self, low=low, high=high, last_axis=())


POSITIVE = Need(low=0.1)
_NOT_NEGATIVE = Need(low=0)
_WITHIN_ONE = Need(-0.9, 0.9)
_SMALL = Need(1, 3)
_ZERO = Need(0, 0)
_TRIPS = 3

Rule = Need | Callable[[Step], Need]


def _below(size: int | None) -> Need:
    return Need(0, max((size or 1) - 1, 0))


def _index(operand: int, axis: int) -> Rule:
    """The operand indexes this axis of another."""
    return lambda step: _below(step.size(operand, axis))


def _length(operand: int, axis: int) -> Rule:
    """The operand says how much of this axis of another is in use."""
    return lambda step: Need(1, step.size(operand, axis) or 1, full=True)


def _gathered(step: Step) -> Need:
    return _below(step.size(0, step.integer("axis", 0)))


def _scattered(step: Step) -> Need:
    return replace(_gathered(step), distinct=True)


def _index_tuples(step: Step) -> Need:
    first = step.integer("batch_dims", 0)
    sizes = tuple(step.size(0, first + item) or 1 for item in range(min(step.size(1, -1) or 1, 64)))
    distinct = step.operator == "ScatterND"
    return replace(_below(min(sizes)), last_axis=sizes, distinct=distinct)


def _recurrent_lengths(step: Step) -> Need:
    return Need(1, step.size(0, step.integer("layout", 0)) or 1, full=True)


def _reversed_lengths(step: Step) -> Need:
    return Need(1, step.size(0, step.integer("time_axis", 0)) or 1)


def _unpooled(step: Step) -> Need:
    sizes = (step.size(0, axis) or 1 for axis in range(len(step.operand(0).shape or ())))
    return replace(_below(math.prod(sizes)), distinct=True)


def _cache_offsets(step: Step) -> Need:
    axis = step.integer("axis", -2)
    return _below((step.size(0, axis) or 1) - (step.size(1, axis) or 1) + 1)


def _base(step: Step) -> Need:
    """Only whole, positive exponents take a base of any sign."""
    exponents = step.numbers(1)
    harmless = exponents is not None and all(item >= 0 and item % 1 == 0 for item in exponents)
    return Need() if harmless else POSITIVE


def _trip_count(step: Step) -> Need:
    carried = max(len(step.inputs) - 2, 0)
    rows = [(wire.declared.shape or (None,))[0] for wire in step.outputs[carried:]]
    return Need(0, next((size for size in rows if isinstance(size, int)), _TRIPS), full=True)


def _loop_condition(step: Step) -> Need:
    """True, unless nothing else would ever end the loop."""
    body = next((attribute.g for attribute in step.node.attribute if attribute.HasField("g")), None)
    if step.has(0) or body is None or len(body.input) < 2 or not body.output:
        return Need(1, 1)
    copies = {n.output[0]: n.input[0] for n in body.node if n.op_type == "Identity" and n.input}
    result = body.output[0].name
    return _ZERO if copies.get(result, result) == body.input[1].name else Need(1, 1)


def _converted(step: Step) -> Need:
    """A negative number has no defined unsigned form."""
    target = DTYPES.get(step.outputs[0].value.dtype) if step.outputs else None
    if target is None or target.kind not in ("int", "uint"):
        return POSITIVE if target is DTYPES[TensorProto.FLOAT8E8M0] else Need()
    # What does not fit a narrow integer has no defined form either.
    high = 2 ** (target.bits - (target.kind == "int")) - 1 if target.bits < 8 else math.inf
    return Need(0 if target.kind == "uint" or target.bits < 8 else -math.inf, high, rounded=True)


_RULES: dict[str, dict[int, Rule]] = {
    "Acos": {0: _WITHIN_ONE},
    "Acosh": {0: Need(low=1.1)},
    "Asin": {0: _WITHIN_ONE},
    "Atanh": {0: _WITHIN_ONE},
    "Attention": {6: _length(1, -2)},
    "BatchNormalization": {4: POSITIVE},
    "Bernoulli": {0: Need(0, 1)},
    "BitShift": {0: _NOT_NEGATIVE, 1: _SMALL},
    "Cast": {0: _converted},
    "CastLike": {0: _converted},
    "Clip": {1: Need(-0.9, 0), 2: Need(0.1, 9)},
    "ConstantOfShape": {0: _SMALL},
    "DequantizeLinear": {1: POSITIVE},
    "Div": {1: POSITIVE},
    "Dropout": {1: Need(0.1, 0.5), 2: _ZERO},
    "Expand": {1: Need(1, 1)},
    "GRU": {4: _recurrent_lengths},
    "Gather": {1: _gathered},
    "GatherElements": {1: _gathered},
    "GatherND": {1: _index_tuples},
    "GroupedMatMul": {2: _index(1, 0)},
    "LSTM": {4: _recurrent_lengths},
    "Log": {0: POSITIVE},
    "Loop": {0: _trip_count, 1: _loop_condition},
    "MaxRoiPool": {1: Need(0, 0.9)},
    "MaxUnpool": {1: _unpooled},
    "Mod": {1: POSITIVE},
    "NegativeLogLikelihoodLoss": {1: _index(0, 1), 2: POSITIVE},
    "NonMaxSuppression": {2: _SMALL, 3: Need(0.3, 0.7), 4: Need(-1, 0)},
    "OneHot": {0: lambda step: _below(int((step.numbers(1) or [1])[0])), 1: _SMALL},
    "Pack": {0: Need(0, 1)},
    "Pad": {1: Need(0, 1)},
    "Pow": {0: _base, 1: _SMALL},
    "QLinearConv": {1: POSITIVE, 4: POSITIVE, 6: POSITIVE},
    "QLinearMatMul": {1: POSITIVE, 4: POSITIVE, 6: POSITIVE},
    "QuantizeLinear": {1: POSITIVE},
    "RNN": {4: _recurrent_lengths},
    "Range": {2: POSITIVE},
    "Reciprocal": {0: POSITIVE},
    "ReduceLogSum": {0: POSITIVE},
    "Reshape": {1: Need(1, 1)},
    "Resize": {2: Need(1, 1), 3: _SMALL},
    "ReverseSequence": {1: _reversed_lengths},
    "RoiAlign": {1: Need(0, 1), 2: _index(0, 0)},
    "RotaryEmbedding": {3: _index(1, 0)},
    "Scatter": {1: _scattered},
    "ScatterElements": {1: _scattered},
    "ScatterND": {1: _index_tuples},
    "SequenceAt": {1: _ZERO},
    "SequenceErase": {1: _ZERO},
    "SequenceInsert": {2: _ZERO},
    "Slice": {1: _ZERO, 2: _SMALL, 4: Need(1, 1)},
    "SoftmaxCrossEntropyLoss": {1: _index(0, 1), 2: POSITIVE},
    "Sqrt": {0: POSITIVE},
    "TensorScatter": {2: _cache_offsets},
    "Tile": {1: _SMALL},
    "TopK": {1: Need(1, 1)},
    "Trilu": {1: Need(0, 1)},
    "ai.onnx.ml.ArrayFeatureExtractor": {1: _index(0, -1)},
    "com.microsoft.EmbedLayerNormalization": {0: _index(2, 0), 1: _index(4, 0), 8: _index(3, 0)},
    "com.microsoft.GatherBlockQuantized": {1: _index(0, 0)},
    "com.microsoft.RotaryEmbedding": {1: _index(2, 0)},
}


_EVERY = slice(None)
_FIRST = slice(1)

# The operands whose values reach the output as they are.
_HANDED_ON: dict[str, slice] = {
    **dict.fromkeys(
        """Abs Cast CastLike Ceil Compress DepthToSpace Dropout Expand Flatten Floor Gather
        GatherElements GatherND GlobalAveragePool GlobalMaxPool Identity MaxPool AveragePool
        Optional OptionalGetElement Pad ReduceMax ReduceMean ReduceMin Relu Reshape Resize
        ReverseSequence Round SequenceAt SequenceErase ConcatFromSequence Slice SpaceToDepth Split
        SplitToSequence Squeeze Tile Transpose Unsqueeze""".split(),  # noqa: SIM905
        _FIRST,
    ),
    **dict.fromkeys(("Concat", "Max", "Mean", "Min", "SequenceConstruct"), _EVERY),
    "SequenceInsert": slice(2),
    "Where": slice(1, 3),
}

# These give a positive result for positive operands.
_KEEP_SIGN: dict[str, slice] = {
    **dict.fromkeys(("Conv", "Einsum", "Gemm", "MatMul", "Sum"), _EVERY),
    **dict.fromkeys(("CumSum", "LeakyRelu", "ReduceProd", "ReduceSum", "Tanh"), _FIRST),
}

Requests = Iterator[tuple[Wire, Need]]


def _through_add(step: Step, need: Need) -> Requests:
    for index, other in ((0, 1), (1, 0)):
        offsets = step.numbers(other)
        if offsets:
            yield (
                step.inputs[index],
                need.between(need.low - min(offsets), need.high - max(offsets)),
            )
        else:
            yield step.inputs[index], need.between(max(need.low, 0), need.high / 2)


def _through_sub(step: Step, need: Need) -> Requests:
    first, second = step.numbers(0), step.numbers(1)
    if first:
        yield step.inputs[1], need.between(max(first) - need.high, min(first) - need.low)
        return
    taken = second or [0, 1 if need.high == math.inf else 0]
    yield step.inputs[0], need.between(need.low + max(taken), need.high + min(taken))
    yield step.inputs[1], Need(min(taken), max(taken))


def _scaled(need: Need, factor: float) -> Need:
    """Return the need of what is multiplied by `factor`."""
    if factor == 0 or not math.isfinite(factor):
        return Need()
    # A need for a positive number asks for no particular size.
    if need.high == math.inf and need.low <= POSITIVE.low:
        factor = math.copysign(1, factor)
    return need.between(*sorted((need.low / factor, need.high / factor)))


def _through_mul(step: Step, need: Need) -> Requests:
    if step.inputs[0] is step.inputs[1]:
        return
    for index, other in ((0, 1), (1, 0)):
        factors = step.numbers(other)
        if factors:
            yield step.inputs[index], _scaled(need, max(factors, key=abs))
        elif need.low >= 0 and need.high >= 0:
            yield step.inputs[index], need.between(need.low, math.sqrt(need.high))


def _through_div(step: Step, need: Need) -> Requests:
    divisor = min(step.numbers(1) or [1], key=abs)
    yield step.inputs[0], _scaled(need, 1 / divisor if divisor else 0)


_ARITHMETIC: dict[str, tuple[int, Callable[[Step, Need], Requests]]] = {
    "Add": (2, _through_add),
    "Sub": (2, _through_sub),
    "Mul": (2, _through_mul),
    "Div": (2, _through_div),
    "Neg": (1, lambda step, need: iter([(step.inputs[0], _scaled(need, -1))])),
}


def _passed_back(wire: Wire, need: Need) -> Requests:
    """Yield what must hold of the wires that this one is made from."""
    for source in wire.sources:
        yield source, need
    if wire.trip_count is not None:
        yield wire.trip_count, Need(0, need.high + 1)
    step = wire.producer
    if step is None:
        return
    if step.operator in _HANDED_ON:
        yield from ((operand, need) for operand in step.inputs[_HANDED_ON[step.operator]])
    elif step.operator in _KEEP_SIGN and need.low >= 0:
        signed = Need(low=need.low) if need.high == math.inf else _ZERO
        yield from ((operand, signed) for operand in step.inputs[_KEEP_SIGN[step.operator]])
    elif step.operator in _ARITHMETIC:
        operand_count, through = _ARITHMETIC[step.operator]
        if len(step.inputs) == operand_count:
            yield from through(step, need)


def _stated(step: Step) -> Requests:
    for index, rule in _RULES.get(step.operator, {}).items():
        if step.has(index):
            yield step.inputs[index], rule if isinstance(rule, Need) else rule(step)


def input_needs(trace: Trace) -> dict[str, Need]:
    """Return what each input's users need of it. Where they disagree, the first user counts."""
    needs: dict[Wire, Need] = {}
    narrowings: Counter[Wire] = Counter()
    for step in trace.steps:
        pending = list(_stated(step))
        while pending:
            wire, need = pending.pop()
            known = needs.get(wire, Need())
            if need.low <= need.high and need.low < math.inf and need.high > -math.inf:
                needs[wire] = known.meet(need)
            if needs.get(wire, known) != known and narrowings[wire] < _MAX_NARROWINGS:
                narrowings[wire] += 1
                pending += _passed_back(wire, need)
    return {name: needs.get(wire, Need()) for name, wire in trace.inputs.items()}
