"""What random models may hold."""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

FUNCTIONS = ("local functions", 1)
"""Stands in `GeneratorSettings.avoid` for all calls of local functions."""


class Refused(Exception):
    """A proposed node is invalid, or its result is not certain. The caller tries another."""


class NodeSignature(NamedTuple):
    """What a runtime picks a kernel by."""

    operator: str
    version: int
    inputs: tuple[str, ...]
    """The dtype of each input, "seq(float32)" for a sequence, and "" for an omitted one."""
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class GeneratorSettings:
    """The choices of a user, and what has been learnt of the runtime. Empty means any."""

    nodes: int = 18
    operators: tuple[str, ...] = ()
    opsets: tuple[int, ...] = ()
    dtypes: tuple[str, ...] = ()
    """The dtypes to compute in. Indices, conditions and scales keep those that they need."""
    avoid: Container[NodeSignature | tuple[str, int]] = frozenset()
    """Nodes to leave out: by signature, or by operator and version whatever the dtypes."""
