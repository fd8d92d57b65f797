"""Proposers for If, Loop, Scan and SequenceMap, whose bodies are random graphs too."""

import numpy as np

from onnxforge.fuzz.draft import DraftValue
from onnxforge.fuzz.drawing import CONTROL_FLOW, add_operator
from onnxforge.fuzz.estimates import Estimate, largest_error, with_error
from onnxforge.fuzz.ops.sequences import sequence
from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.fuzz.settings import Refused
from onnxforge.fuzz.subgraphs import DraftBody, add_with_bodies

_MAX_DEPTH = 2
# A body that runs again meets other values, so it keeps to operators that take any.
_REPEATABLE_NAMES = (
    "Abs Add ArgMax Cast Clip Concat Cos CumSum Elu Erf Flatten Gemm Greater If LayerNormalization "
    "LeakyRelu MatMul Max Min Mul Neg Pad ReduceMax ReduceSum Relu Reshape Sigmoid Sin Slice "
    "Softmax Sub Tanh Transpose Unsqueeze Where"
)
_REPEATABLE = tuple(_REPEATABLE_NAMES.split())


def _start(p: Proposal) -> DraftBody:
    if p.draft.depth >= _MAX_DEPTH:
        raise Refused("it is nested too deeply")
    body = DraftBody(p.draft)
    if p.name != "If":
        body.draft.repeats = True
    return body


def _grow(p: Proposal, body: DraftBody) -> list[DraftValue]:
    """Add a few nodes, and return the tensors that they give."""
    draft = body.draft
    chosen = tuple(name for name in draft.settings.operators if name not in CONTROL_FLOW)
    names = chosen or _REPEATABLE
    if draft.repeats:
        names = tuple(name for name in names if name in _REPEATABLE) or _REPEATABLE
    elif not chosen and not draft.settings.operators:
        names = ()
    start = len(draft.values)
    for _ in range(p.between(1, 2)):
        add_operator(draft, names)
    return [v for v in draft.values[start:] if v.origin == "node" and v.facts.kind == "tensor"]


def _like(body: DraftBody, made: list[DraftValue], model: DraftValue) -> DraftValue:
    """Return a result of a body that has the type and shape of `model`."""
    wanted = model.facts.without_contents()
    for value in reversed(made):
        if value.facts.without_contents() == wanted:
            return value
    name = "Xor" if model.dtype.kind == "bool" else body.draft.pick("Add", "Mul", "Sub")
    return body.draft.add(name, model, _operand_like(body, model))


def _operand_like(body: DraftBody, model: DraftValue) -> DraftValue:
    def fits(value: DraftValue) -> bool:
        is_like = value.dtype == model.dtype and value.shape in ((), model.shape)
        return is_like and value is not model

    return body.draft.existing(fits) or body.draft.constant(body.draft.array(model.dtype, [], 1, 2))


def _operand(p: Proposal, low: int = 0) -> DraftValue:
    return Proposal(p.draft, "Add").first(low, 4, fits=lambda value: value.data.size < 200)


def _part(whole: DraftValue, data: object) -> Estimate:
    return with_error(data, largest_error([whole.estimate]), whole.estimate.noise)


@proposes("If")
def _if(p: Proposal) -> None:
    x, branches = _operand(p), {}
    for name in ("then_branch", "else_branch"):
        branches[name] = body = _start(p)
        body.close([_like(body, _grow(p, body), x)])
    computed = p.draft.existing(lambda value: value.dtype.kind == "bool" and value.data.size == 1)
    condition = computed or p.given(p.draft.array("bool", p.pick([], [1])), 0.5)
    add_with_bodies(p.draft, "If", [condition], branches, {}, 1)


@proposes("Loop")
def _loop(p: Proposal) -> None:
    x, body, turns = _operand(p), _start(p), p.pick(0, 1, 2, 3, 3)
    turn = body.parameter(Estimate(np.array(0, np.int64)))
    going = body.parameter(Estimate(np.array(True)))
    state = body.parameter(x.estimate)
    made = _grow(p, body)
    stops_itself = turns and p.chance(0.4)
    if stops_itself:
        going = body.draft.add("Less", turn, np.array(turns - 1, np.int64))
    # After no iteration, the shape of a scan output is open.
    scanned = made[-1:] if turns and p.chance(0.6) else []
    body.close([going, _like(body, made, state), *scanned])
    limit = p.pick(None, p.integers(turns + 2)) if stops_itself else p.integers(turns)
    condition = p.given(np.array(True)) if stops_itself or p.chance(0.5) else None
    add_with_bodies(p.draft, "Loop", [limit, condition, x], {"body": body}, {}, 1 + len(scanned))


@proposes("Scan")
def _scan(p: Proposal) -> None:
    if p.opset < 9:
        raise Refused("this version has a batch axis")
    x = _operand(p, 1)
    (axis,) = p.vary("scan_input_axes", [p.axis(x.rank)]) or [0]
    if x.shape[axis] > 4:
        raise Refused("it would take long")
    row = np.asarray(x.data.take(0, axis))
    initial = p.given(p.draft.array(x.dtype, row.shape), 0.5)
    body = _start(p)
    state, item = body.parameter(initial.estimate), body.parameter(_part(x, row))
    total = body.draft.add(p.pick("Add", "Sub", "Mul"), state, item)
    made = [total, *_grow(p, body)]
    body.close([_like(body, made, state), made[-1]])
    p.set("num_scan_inputs", 1)
    p.vary("scan_input_directions", [0], [1], [1])
    p.vary("scan_output_directions", [0], [1], [1])
    p.vary("scan_output_axes", [p.axis(made[-1].rank + 1)])
    add_with_bodies(p.draft, "Scan", [initial, x], {"body": body}, p.attributes, 2)


@proposes("SequenceMap")
def _sequence_map(p: Proposal) -> None:
    items = sequence(p)
    if len({item.shape for item in items.data}) > 1:
        raise Refused("the body is drawn for one shape")
    body = _start(p)
    item = body.parameter(_part(items, items.data[0]))
    body.close([_like(body, _grow(p, body), item)])
    add_with_bodies(p.draft, "SequenceMap", [items], {"body": body}, {}, 1)
