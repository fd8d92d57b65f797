"""The recurrent layers: RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, kernel
from onnxforge.backends.reference.ops.elementwise import sigmoid

_Activation = Callable[[Array], Array]

# By name: the function of x, alpha and beta, and the defaults of those that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float | None, ...]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (None, None)),
    "elu": (lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)), (1.0,)),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: np.where(x >= 0, x, alpha * x), (0.01,)),
    "relu": (lambda x: np.maximum(x, 0), ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (None, None)),
    "sigmoid": (sigmoid, ()),
    "softplus": (lambda x: np.logaddexp(0, x), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "tanh": (np.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: np.where(x >= alpha, x, 0), (1.0,)),
}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _activations(node: KernelNode, directions: int) -> list[_Activation]:
    supplies = iter(node.get("activation_alpha", ())), iter(node.get("activation_beta", ()))

    def bind(name: str) -> _Activation:
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(supply, value) for supply, value in zip(supplies, defaults, strict=False)]
        if None in values:
            raise NotImplementedError(f"the spec has no default alpha or beta for {name}")
        return lambda x: function(x, *values)

    return [bind(name) for name in node.get("activations") or _USUAL[node.op_type] * directions]


@dataclass(frozen=True)
class _RecurrentCell:
    """One direction of a layer. A step takes the projected input and the states."""

    node: KernelNode
    recurrence: Array
    bias: Array
    peepholes: Array
    activations: Sequence[_Activation]

    def gate(self, number: int, x: Array) -> Array:
        limit = self.node.get("clip", np.inf)
        return self.activations[number](np.clip(x, -limit, limit))

    def rnn(self, x: Array, hidden: Array) -> list[Array]:
        return [self.gate(0, x + hidden @ self.recurrence.T + self.bias)]

    def gru(self, x: Array, hidden: Array) -> list[Array]:
        given, held = np.split(x, 3, 1), np.split(hidden @ self.recurrence.T + self.bias, 3, 1)
        update, reset = (self.gate(0, given[part] + held[part]) for part in (0, 1))
        if self.node.get("linear_before_reset"):
            carried = reset * held[2]
        else:
            carried = (reset * hidden) @ np.split(self.recurrence, 3)[2].T
            carried += np.split(self.bias, 3)[2]
        return [(1 - update) * self.gate(1, given[2] + carried) + update * hidden]

    def lstm(self, x: Array, hidden: Array, cell: Array) -> list[Array]:
        entry, output, forget, candidate = np.split(
            x + hidden @ self.recurrence.T + self.bias, 4, 1
        )
        peep_entry, peep_output, peep_forget = np.split(self.peepholes, 3)
        entry = self.gate(0, entry + peep_entry * cell)
        forget = (
            1 - entry if self.node["input_forget"] else self.gate(0, forget + peep_forget * cell)
        )
        cell = forget * cell + entry * self.gate(1, candidate)
        return [self.gate(0, output + peep_output * cell) * self.activations[2](cell), cell]


@kernel("RNN GRU LSTM", wide=True)
def _recurrent(
    node: KernelNode,
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    first_hidden: Array | None = None,
    first_cell: Array | None = None,
    peepholes: Array | None = None,
) -> tuple[Array, ...]:
    def by_time(values: Array) -> Array:
        return values.swapaxes(0, 1) if node.get("layout") else values

    x = by_time(x)
    (steps, batch, _), (directions, rows, size) = x.shape, recurrence.shape
    bias = np.zeros((directions, 2 * rows)) if bias is None else bias
    peepholes = np.zeros((directions, 3 * size)) if peepholes is None else peepholes
    lengths = np.full(batch, steps) if lengths is None else lengths
    if np.any((lengths < 0) | (lengths > steps)):
        raise ValueError("a sequence length is out of range")
    firsts = [first_hidden, first_cell] if node.op_type == "LSTM" else [first_hidden]
    if not lengths.all() and any(first is not None for first in firsts):
        raise NotImplementedError("the last state of an empty sequence is not defined")
    states = np.stack(
        [
            np.zeros((directions, batch, size)) if first is None else by_time(first)
            for first in firsts
        ]
    )
    activations, count = _activations(node, directions), len(_USUAL[node.op_type])
    outputs = np.zeros((steps, directions, batch, size))
    for way in range(directions):
        cell = _RecurrentCell(
            node, recurrence[way], bias[way, rows:], peepholes[way], activations[way * count :]
        )
        step = {"RNN": cell.rnn, "GRU": cell.gru, "LSTM": cell.lstm}[node.op_type]
        projected = x @ weight[way].T + bias[way, :rows]
        is_backward = way == 1 or node["direction"] == "reverse"
        for time in range(steps)[:: -1 if is_backward else 1]:
            active = time < lengths
            stepped = np.stack(step(projected[time], *states[:, way]))  # type: ignore[operator]
            states[:, way, active] = stepped[:, active]
            outputs[time, way, active] = stepped[0, active]
    return outputs.transpose(2, 0, 1, 3) if node.get("layout") else outputs, *map(by_time, states)
