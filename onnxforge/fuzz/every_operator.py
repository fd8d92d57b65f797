"""The generator that draws from all operators: by its proposer, or else blindly from its schema."""

from functools import cache
from typing import Any

from onnx import AttributeProto, defs

from onnxforge.errors import ForgeError
from onnxforge.fuzz import ops  # noqa: F401
from onnxforge.fuzz.draft import Draft
from onnxforge.fuzz.finishing import RandomCase, finish
from onnxforge.fuzz.proposal import PROPOSERS, Proposal
from onnxforge.fuzz.settings import GeneratorSettings
from onnxforge.operators import OperatorKey
from onnxforge.operators.schemas import find_operator

#: No result of these is certain, or they read files.
NEVER_DRAWN = frozenset(
    [
        "Bernoulli",
        "ImageDecoder",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    ]
)

_TRIES_PER_OPERATOR = 3
_OPERATORS_PER_NODE = 12
_DRAFTS = 40


def random_case(seed: int | str, settings: GeneratorSettings | None = None) -> RandomCase:
    """Return the model of a seed, with its inputs and expected outputs."""
    settings = settings or GeneratorSettings()
    # The opset of one draft may have none of the chosen operators.
    for number in range(_DRAFTS):
        draft = Draft(f"{seed} {number}", settings)
        while len(draft.steps) < settings.nodes and add_operator(draft):
            pass
        if draft.steps:
            return finish(draft)
    raise ForgeError("no model can be made of these operators, opsets and dtypes")


def add_operator(draft: Draft, names: tuple[str, ...] = ()) -> bool:
    """Add one of the named operators, or else of the settings. Tell whether any would fit."""
    choices = _in_opset(names or draft.settings.operators, draft.opset)
    count = len(draft.steps)
    for _ in range(_OPERATORS_PER_NODE if choices else 0):
        name = draft.random.choice(choices)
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
    found = (find_operator(name, "", opset) for name in sorted(names or operator_names()))
    return tuple(
        operator.name
        for operator in found
        if operator and not operator.schema.deprecated and operator.name not in NEVER_DRAWN
    )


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
    count = p.between(1, 4) if p.operator.inputs[0].variadic else len(p.operator.inputs)
    others = [p.tensor(index, p.compatible(x.shape)) for index in range(1, count)]
    is_symmetric = len({formal.variable for formal in p.operator.inputs}) == 1
    return p.shuffled([x, *others]) if is_symmetric else [x, *others]
