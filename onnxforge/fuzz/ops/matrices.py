"""Proposers for matrix products, attention and recurrent layers."""

from typing import Any

import numpy as np

from onnxforge.fuzz.draft import DraftValue
from onnxforge.fuzz.proposal import Proposal, proposes
from onnxforge.fuzz.settings import Refused

WEIGHTS = (-1, 1)
# With the number of parameters that each takes.
_ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "Elu": 1}
_ACTIVATIONS |= {"LeakyRelu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}
# The numbers of gates and of activations.
_CELLS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}


def right_factor(p: Proposal, x: DraftValue) -> list[int]:
    """Return the shape of a matrix that `x` can be multiplied by."""
    matrix = [x.shape[-1], p.pick(1, 2, 3, 4, 5, 9, x.shape[-1])]
    return p.pick(matrix, matrix, [*p.compatible(x.shape[:-2]), *matrix], matrix[:1])


@proposes("MatMul")
def _matmul(p: Proposal) -> list[Any]:
    x = p.first(1, empty=True)
    if x.rank > 1 and p.chance(0.25):
        return [p.tensor(0, [*p.narrower(x.shape[:-2]), p.between(1, 4), x.shape[-2]]), x]
    return [x, p.tensor(1, right_factor(p, x))]


@proposes("Gemm")
def _gemm(p: Proposal) -> list[Any]:
    x, columns = p.first(2, 2, empty=True), p.between(1, 5)
    rows, inner = x.shape[::-1] if p.vary("transA", 0, 1) else x.shape
    p.vary("alpha", 0.5, 2.0, -1.0)
    p.vary("beta", 0.0, 0.5, 2.0)
    weight = p.tensor(1, [columns, inner] if p.vary("transB", 0, 1) else [inner, columns])
    bias = p.tensor(2, p.narrower([rows, columns]))
    return [x, weight, p.maybe(bias) if p.opset >= 11 else bias]


@proposes("Einsum")
def _einsum(p: Proposal) -> list[Any]:
    x = p.first(1, 4)
    letters = p.shuffled("ijklmn")
    sizes = dict(zip(letters, [*x.shape, *p.several(6 - x.rank, 1, 3)], strict=True))
    hidden = p.between(1, x.rank) if p.chance(0.25) else 0
    first = letters[hidden : x.rank]
    if len(first) > 1 and sizes[first[0]] == sizes[first[-1]] and p.chance(0.5):
        first[-1] = first[0]
    terms, operands, dots = [first], [x], "..." * bool(hidden)
    for _ in range(p.pick(0, 1, 1, 1, 2)):
        terms.append(p.shuffled(letters[hidden : x.rank + 2])[: p.between(1, 3)])
        operands.append(p.tensor(0, [*x.shape[:hidden], *(sizes[one] for one in terms[-1])]))
    equation = p.pick(",", ", ").join(dots + "".join(term) for term in terms)
    if p.chance(0.8):
        used = p.shuffled(sorted({letter for term in terms for letter in term}))
        equation += "->" + dots + "".join(used[: p.between(0, len(used))])
    p.set("equation", equation)
    return operands


@proposes("Det")
def _determinant(p: Proposal) -> list[Any]:
    shape = p.several(p.between(0, 2), 1, 3) + [p.between(1, 4)] * 2
    return [p.first(2, fits=lambda value: value.shape[-1] == value.shape[-2] < 5, shape=shape)]


@proposes("Attention")
def _attention(p: Proposal) -> list[Any]:
    query = p.first(3, 4)
    if query.rank == 4:
        batch, heads, queries, size = query.shape
    else:
        batch, queries, width = query.shape
        heads = p.set("q_num_heads", p.divisor(width))
        size = width // heads
    shared, keys, value_size = p.divisor(heads), p.between(1, 4), p.pick(size, p.between(1, 4))
    shapes = [[batch, shared, keys, one] for one in (size, value_size)]
    if query.rank == 3:
        p.set("kv_num_heads", shared)
        shapes = [[batch, keys, shared * one] for one in (size, value_size)]
    p.vary("scale", 0.3, 1.0)
    softcap = p.vary("softcap", 0.0, 2.0)
    p.bind(2, query.dtype)
    past = p.pick(0, 0, 1, 3)
    # Versions of the spec differ on where the diagonal lies after past keys.
    p.vary("is_causal", 0, int(not past or keys == queries))
    for name in ("left_window_size", "right_window_size"):
        p.set(name, p.between(0, 2) if keys == queries and p.chance(0.2) else None)
    mask = None
    # Versions of the spec differ on whether the cap comes before the mask.
    if not softcap and p.chance(0.6):
        shape = [*p.pick([], [batch, 1], [1, heads], [batch, heads]), queries, past + keys]
        array = p.draft.array(p.pick(query.dtype, "bool"), shape)
        array[..., 0] = 1  # Every query sees a key.
        p.attributes.pop("left_window_size", None)
        mask = p.given(array, 0.5)
    operands = [query, p.tensor(1, shapes[0]), p.tensor(2, shapes[1]), mask]
    if past:
        p.outputs = 3
        # Only the probabilities are finite whatever is masked, and mean one thing in all versions.
        if p.chance(0.3):
            p.outputs = 4
            p.set("qk_matmul_output_mode", 3)
        operands += [p.tensor(1, [batch, shared, past, one]) for one in (size, value_size)]
    return operands


@proposes("RotaryEmbedding")
def _rotary(p: Proposal) -> list[Any]:
    shape = [*p.several(p.between(2, 3), 1, 3), p.pick(4, 8)]
    x = p.first(3, 4, fits=lambda value: value.shape[-1] % 2 == 0, shape=shape)
    batch, length, size = x.shape[0], *x.shape[-2:]
    if x.rank == 3:
        size //= p.set("num_heads", p.divisor(size // 2))
    p.vary("interleaved", 0, 1, 1)
    half = (p.vary("rotary_embedding_dim", 2 * p.between(1, size // 2)) or size) // 2
    positions = p.maybe(p.tensor(3, [batch, length], (0, length + 1)))
    table = [batch, length, half] if positions is None else [length + 2, half]
    return [x, p.tensor(1, table, WEIGHTS), p.tensor(2, table, WEIGHTS), positions]


@proposes("GRU LSTM RNN")
def _recurrent(p: Proposal) -> list[Any]:
    x = p.first(3, 3, fits=lambda value: max(value.shape[:2]) < 7)
    gates, activations = _CELLS[p.name]
    size = p.set("hidden_size", p.between(1, 4))
    ways = 2 if p.vary("direction", "forward", "reverse", "bidirectional") == "bidirectional" else 1
    p.set("clip", p.pick(None, None, 0.4))
    p.vary("linear_before_reset", 0, 1, 1)
    if p.chance(0.4):
        _set_activations(p, activations * ways)
    order = -1 if p.chance(0.15) and p.set("layout", 1) else 1
    steps, batch = x.shape[:2][::order]
    state = [*[ways, batch][::order], size]
    p.outputs = p.between(1, len(p.operator.outputs))
    lengths = p.given(np.array(p.several(batch, 1, steps), np.int32), 0.5)
    weights = [p.tensor(0, [ways, gates * size, one], WEIGHTS) for one in (x.shape[2], size)]
    shapes = [[ways, 2 * gates * size], state]
    if p.name == "LSTM":
        shapes += [state, [ways, 3 * size]]
    bias, *rest = (p.maybe(p.tensor(0, shape, WEIGHTS)) for shape in shapes)
    return [x, *weights, bias, p.pick(None, None, lengths), *rest]


def _set_activations(p: Proposal, count: int) -> None:
    if p.dtype().bits < 32:
        raise Refused("unbounded activations let rounding grow from step to step")
    names = p.set("activations", [p.pick(*_ACTIVATIONS) for _ in range(count)])
    for least, attribute in enumerate(("activation_alpha", "activation_beta"), 1):
        values = [p.pick(0.3, 0.7) for name in names if _ACTIVATIONS[name] >= least]
        p.set(attribute, values or None)
