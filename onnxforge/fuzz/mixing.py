"""Mixes the two generators, and checks what a user asks of them."""

import copy
from collections.abc import Iterable

from onnxforge.errors import ForgeError
from onnxforge.fuzz.draft import OLDEST_OPSET, Draft
from onnxforge.fuzz.drawing import NEVER_DRAWN
from onnxforge.fuzz.every_operator import add_operator, operator_names
from onnxforge.fuzz.near_misses import add_near_miss
from onnxforge.fuzz.settings import GeneratorSettings
from onnxforge.operators.schemas import NEWEST_OPSETS
from onnxforge.system.globs import Globs
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.wording import suggest

MOST_NODES = 1000
VARIED_SIZE = 0
"""As `GeneratorSettings.nodes`: each model has a size of its own."""

_SIZES = (6, 10, 14, 18, 18)
# The last pattern may go beyond the size, or long ones would rarely be drawn.
_MOST_VARIED_NODES = 50
_PATTERN_SHARES = (0.0, 0.0, 0.0, 0.25, 1.0, 1.0)
_DRAFTS = 60


class NoModelError(ForgeError):
    """The settings leave nothing to draw."""


def chosen_settings(
    nodes: int | None,
    operators: str | Iterable[str],
    opset: int | None,
    dtypes: str | Iterable[str],
) -> GeneratorSettings:
    """Resolve `--nodes`, `--op`, `--opset` and `--dtype`, or refuse them."""
    if nodes is not None and not 1 <= nodes <= MOST_NODES:
        raise ForgeError(f"--nodes must be from 1 to {MOST_NODES:,}, not {nodes}")
    if opset is not None and not OLDEST_OPSET <= opset <= NEWEST_OPSETS[""]:
        raise ForgeError(f"--opset must be from {OLDEST_OPSET} to {NEWEST_OPSETS['']}, not {opset}")
    names: set[str] = set()
    for pattern in Globs(operators).patterns:
        matches = Globs(pattern).matches
        if not (found := set(filter(matches, operator_names()))):
            if any(map(matches, NEVER_DRAWN)):
                raise ForgeError(f"--op {pattern}: its results are not certain, so it is not drawn")
            hint = suggest(pattern, operator_names())
            raise ForgeError(f"--op {pattern}: it matches no operator of the default domain.{hint}")
        names |= found
    wanted = {dtype_of(name).name for name in ([dtypes] if isinstance(dtypes, str) else dtypes)}
    if any(dtype_of(name).kind == "complex" for name in wanted):
        raise ForgeError("--dtype: random models do not compute with complex numbers")
    opsets = () if opset is None else (opset,)
    return GeneratorSettings(
        nodes or VARIED_SIZE, tuple(sorted(names)), opsets, tuple(sorted(wanted))
    )


def mixed_draft(seed: int, number: int, settings: GeneratorSettings) -> Draft:
    """Draw one model of a run. No two runs with different seeds share a stream of choices."""
    # The opset of one draft may have none of the chosen operators.
    for attempt in range(_DRAFTS):
        draft = Draft(f"mixed {seed} {number} {attempt}", settings)
        size = settings.nodes or draft.pick(*_SIZES)
        most = settings.nodes or _MOST_VARIED_NODES
        share = draft.pick(*_PATTERN_SHARES)
        while len(draft.steps) < size:
            if not ((draft.chance(share) and add_near_miss(draft, most)) or add_operator(draft)):
                break
        if draft.steps:
            return draft
    raise NoModelError("no model can be made of these operators, opsets and dtypes")


def first_steps(draft: Draft, count: int) -> Draft:
    """Return the draft as it was after this many nodes."""
    part = copy.copy(draft)
    part.steps = draft.steps[:count]
    made = {name for step in part.steps for name in step.node.output}
    part.values = [value for value in draft.values if value.origin != "node" or value.name in made]
    return part
