"""RNN, GRU and LSTM."""

from collections.abc import Mapping

from onnxforge.inference.attribute_values import FLAG, POSITIVE, Allowed, words
from onnxforge.inference.operator_rules import define
from onnxforge.inference.problems import ATTRIBUTE_VALUE
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within


def _recurrent(gates: int, activations: str) -> list[Row]:
    states = ("initial_h", "initial_c")
    stacked = "hidden" if gates == 1 else f"{gates} * hidden"
    return [
        Let(directions="2 if direction == 'bidirectional' else 1", hidden="hidden_size"),
        Let(batch_first="has(layout) and layout == 1"),
        Shapes(when="batch_first", X="[batch, steps, features]"),
        Shapes(when="not batch_first", X="[steps, batch, features]"),
        Let(when="not has(hidden_size)", hidden="R[2]"),
        Shapes(W=f"[directions, {stacked}, features]", R=f"[directions, {stacked}, hidden]"),
        Shapes(B=f"[directions, {2 * gates} * hidden]", P="[directions, 3 * hidden]"),
        Shapes(sequence_lens="[batch]"),
        Shapes(when="batch_first", **dict.fromkeys(states, "[batch, directions, hidden]")),
        Shapes(when="not batch_first", **dict.fromkeys(states, "[directions, batch, hidden]")),
        Within("sequence_lens", "0", "steps", "the length of a sequence of X"),
        Holds(
            f"len(activations) in ({activations})",
            f"the node needs {{({activations})[0]}} activations",
            when="has(activations)",
            rule=ATTRIBUTE_VALUE,
        ),
    ]


_ATTRIBUTES: Mapping[str, Allowed] = {
    "direction": words("forward reverse bidirectional"),
    "hidden_size": POSITIVE,
    "layout": FLAG,
    "activations": words(
        "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu "
        "Softsign Softplus",
        any_case=True,
    ),
}
# GRU-1 misspells its own default.
_GRU_DIRECTION = words("forward reverse bidirectional", until={"foward": 3})

# RNN's default names two activations whatever its direction, and exporters copy that.
define("RNN", *_recurrent(1, "directions, 2"), attributes=_ATTRIBUTES)
define(
    "GRU",
    *_recurrent(3, "2 * directions,"),
    attributes={**_ATTRIBUTES, "direction": _GRU_DIRECTION},
)
define("LSTM", *_recurrent(4, "3 * directions,"), attributes=_ATTRIBUTES)
