"""The sizes past which a model is refused. docs/formats.md states them for users."""

import os
from typing import NamedTuple

from onnxforge.errors import ForgeError

MAX_PROTOBUF_BYTES = 2**31 - 1
"""protobuf's own limit on one message, and so on a model file."""

MAX_MESSAGE_DEPTH = 100
"""protobuf's own limit on nesting. A subgraph takes three levels, so about 30 can nest."""

MAX_NODES = 2_000_000
"""Nodes in a graph, and items in its other lists. Large models have a few hundred thousand."""

MAX_TEXT_BYTES = 2**28
"""The size of a text file: a model, a recipe, an index or a list."""

MAX_RANK = 64
"""numpy's limit on the axes of a tensor whose values we read."""

MAX_WRITTEN_BYTES = 64 * 2**30
"""The default of `--max-size`. A file of a few bytes can claim tensors of any size."""

MAX_LAYERS = 1000
"""The default of `--max-layers`, for each numbered list of layers, blocks or experts."""

MAX_TABLE_ROWS = 2**16
"""In a table that an architecture computes, such as its rotary frequencies. Most have hundreds."""

MAX_COMPUTED_ITEMS = 2**28
"""In an array that an architecture computes in memory: a rotary cache, or an example input."""

MAX_TOKENS = 2_000_000
"""In a made-up tokenizer, which is held in memory. The largest published ones have half that."""

MAX_CALLED_NODES = 200_000
"""What function calls may unfold to, beyond ten times the model's own nodes. Calls that double
at each level make billions of nodes from a small file."""
MAX_CALLED_NODES_FOR_WEIGHTS = 2_000_000
"""The same for the weight commands, which scripts rely on to take this many."""
CALLED_NODES_VARIABLE = "ONNXFORGE_MAX_CALLED_NODES"
"""Takes the place of both. It is no flag, since nearly every command needs it."""


def max_called_nodes(own_nodes: int, default: int) -> int:
    """Return how many nodes the calls of a model with `own_nodes` may unfold to."""
    text = os.environ.get(CALLED_NODES_VARIABLE) or str(default)
    try:
        return int(text) + 10 * own_nodes
    except ValueError:
        raise ForgeError(f"{CALLED_NODES_VARIABLE} must be a whole number, not {text!r}") from None


class BuildLimits(NamedTuple):
    """How large an architecture may be. One mistyped setting could otherwise fill the disk."""

    seeded_bytes: int = MAX_WRITTEN_BYTES
    """In one model file. Weights that come from a checkpoint exist already, and do not count."""
    layers: int = MAX_LAYERS

    @property
    def tokens(self) -> int:
        """`MAX_TOKENS`, raised in proportion with the limit on weights."""
        return max(MAX_TOKENS, MAX_TOKENS * self.seeded_bytes // MAX_WRITTEN_BYTES)
