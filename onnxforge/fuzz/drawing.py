"""Adds one random operator to a draft: by its proposer, or else blindly from its schema."""

import itertools
from functools import cache
from typing import Any

from onnx import AttributeProto, defs

from onnxforge.backends.randomness import RANDOM_OPERATORS
from onnxforge.fuzz.draft import Draft, is_usable
from onnxforge.fuzz.proposal import PROPOSERS, Proposal
from onnxforge.operators import OperatorKey
from onnxforge.operators.schemas import find_operator

# The reference leaves these to onnx's evaluator, which is no judge of a runtime.
_UNCHECKED = (
    "CausalConvWithState DequantizePacked GroupedMatMul ImageDecoder LinearAttention Pack Unpack"
)
NEVER_DRAWN = RANDOM_OPERATORS.union(_UNCHECKED.split())
CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})

_MOST_OPTIONS = 4
_TRIES_PER_OPERATOR = 3
_OPERATORS_PER_NODE = 12


def add_operator(draft: Draft, names: tuple[str, ...] = ()) -> bool:
    """Add one of the named operators, or else of the settings. Tell whether any would fit."""
    choices = _in_opset(names or draft.settings.operators, draft.opset)
    count = len(draft.steps)
    for _ in range(_OPERATORS_PER_NODE if choices else 0):
        name = draft.random.choices(choices, cum_weights=_shares(choices, draft.opset))[0]
        for _ in range(_TRIES_PER_OPERATOR):
            with draft.attempt(name):
                proposal = Proposal(draft, name)
                proposer = PROPOSERS.get(OperatorKey("", name, draft.opset)) or _from_schema
                if (operands := proposer(proposal)) is not None:
                    proposal.add(operands)
            if len(draft.steps) > count:
                return True
    return False


@cache
def operator_names() -> tuple[str, ...]:
    """Return the operators that may be drawn, at any opset."""
    names = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    return tuple(sorted(names - NEVER_DRAWN))


@cache
def _in_opset(names: tuple[str, ...], opset: int) -> tuple[str, ...]:
    chosen = sorted(set(names or operator_names()) - NEVER_DRAWN)
    return tuple(name for name in chosen if is_usable(name, opset))


@cache
def _shares(names: tuple[str, ...], opset: int) -> list[float]:
    """Return cumulative weights. An operator with more options has more ways to go wrong."""
    weights = []
    for operator in filter(None, (find_operator(name, "", opset) for name in names)):
        options = len(operator.attribute_types) + sum(not one.required for one in operator.inputs)
        weights.append(1 + min(options, _MOST_OPTIONS) / 3)
    return list(itertools.accumulate(weights))


def _from_schema(p: Proposal) -> list[Any]:
    """Propose operands that broadcast, and attributes by their type and name."""
    if not p.operator.inputs or not all(formal.dtypes for formal in p.operator.inputs):
        return []
    x = p.first(empty=True)
    for name, kind in sorted(p.operator.attribute_types.items()):
        if kind == AttributeProto.FLOAT:
            p.vary(name, 0.25, 0.5, 1.5, 2.0)
        elif kind == AttributeProto.INT:
            p.vary(name, p.axis(x.rank) if name == "axis" else p.between(0, 1))
    count = len(p.operator.inputs)
    others = [p.tensor(index, p.compatible(x.shape)) for index in range(1, count)]
    is_symmetric = len({formal.variable for formal in p.operator.inputs}) == 1
    return p.shuffled([x, *others]) if is_symmetric else [x, *others]
