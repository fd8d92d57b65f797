"""What a graph or function states of its values, and how that compares with what is inferred."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from onnx import GraphProto

from onnxforge.inference.facts import ValueFacts, conflict, merge, union
from onnxforge.inference.placed_problems import PlacedProblem
from onnxforge.inference.symbols import contradicts
from onnxforge.model.outline import Body
from onnxforge.wording import quoted

if TYPE_CHECKING:
    from onnxforge.model import Model

_CONFLICT_RULES = {"type": "declared-type-mismatch", "shape": "declared-shape-mismatch"}
_SYMBOL_RULE = "symbolic-dimension-conflict"


@dataclass(frozen=True)
class StatedValues:
    """What a body says of its values, before any of its nodes runs."""

    inputs: tuple[ValueFacts, ...]
    """The declared inputs of a graph. A function declares none."""
    constants: dict[str, ValueFacts]
    declared: dict[str, list[ValueFacts]]
    """What the outputs, and then the `value_info`, say of each name."""

    @classmethod
    def of(cls, body: Body, model: Model | None) -> StatedValues:
        """Read the statements of `body`. `model` is where its tensors keep their data."""
        graph = body.proto
        if not isinstance(graph, GraphProto):
            return cls((), {}, _declared_values(body))
        stored = [ValueFacts.from_tensor(tensor, model) for tensor in body.dense_initializers]
        stored += map(ValueFacts.from_sparse, graph.sparse_initializer)
        inputs = tuple(ValueFacts.from_type(value.type) for value in graph.input)
        return cls(inputs, by_name(body.initializers, stored), _declared_values(body))


def by_name(names: Iterable[str], values: Iterable[ValueFacts]) -> dict[str, ValueFacts]:
    """Pair names with values. A name that is repeated keeps what all its values have in common."""
    named: dict[str, ValueFacts] = {}
    for name, value in zip(names, values, strict=False):
        named[name] = union(named[name], value) if name in named else value
    return named


def _declared_values(body: Body) -> dict[str, list[ValueFacts]]:
    entries = body.proto.value_info[:]
    if isinstance(body.proto, GraphProto):
        entries[:0] = body.proto.output
    declared: dict[str, list[ValueFacts]] = {}
    by_bytes: dict[bytes, ValueFacts] = {}  # Few types are distinct, and reading one is slow.
    for entry in entries:
        key = entry.type.SerializeToString()
        if key not in by_bytes:
            by_bytes[key] = ValueFacts.from_type(entry.type)
        known = declared.setdefault(entry.name, [])
        if by_bytes[key] not in known:
            known.append(by_bytes[key])
    return declared


class DeclaredSize(NamedTuple):
    """A number that a symbol meets in the declaration of a value."""

    size: int
    value: str
    is_stated: bool
    """Whether the declaration has the number, and inference the symbol."""


class Reconciler:
    """Checks what is declared of values against what is inferred of them."""

    def __init__(self, *, overrule: bool = False) -> None:
        self._overrule = overrule
        self.sizes: dict[str, DeclaredSize] = {}
        """The first number that each symbol met."""
        self._conflicting: set[str] = set()

    def reconcile(
        self,
        body: Body,
        name: str,
        declared: ValueFacts,
        actual: ValueFacts,
        problems: list[PlacedProblem],
    ) -> ValueFacts:
        """Return what the two say together, and add a problem where they disagree."""
        kind = conflict(declared, actual)
        if kind is None:
            # In a subgraph or function, a size may hold for just one branch or call.
            if body.owner is None and body.function is None and declared.shape != actual.shape:
                problems.extend(self._check_symbols(body, name, declared, actual))
            return merge(declared, actual)
        producer = body.definitions.get(name)
        source = "this node gives" if producer else "it is"
        message = f"{quoted(name)} is declared as {declared}, but {source} {actual}"
        at = producer or body
        problems.append(PlacedProblem(_CONFLICT_RULES[kind], message, at, name, inferred=actual))
        if self._overrule:
            return actual
        # Either may be the wrong one, so what follows is checked only against what both say.
        return union(declared, actual)

    def _check_symbols(
        self, body: Body, name: str, declared: ValueFacts, actual: ValueFacts
    ) -> Iterator[PlacedProblem]:
        for said, size in zip(declared.shape or (), actual.shape or (), strict=False):
            symbol, other = (said, size) if isinstance(said, str) else (size, said)
            if not isinstance(symbol, str) or other is None or symbol in self._conflicting:
                continue
            if isinstance(other, int):
                met = DeclaredSize(other, name, isinstance(said, int))
                first_size, first_name, _ = self.sizes.setdefault(symbol, met)
                if first_size == other:
                    continue
                message = f"is {first_size} in {quoted(first_name)} and {other} in {quoted(name)}"
            elif contradicts(symbol, other):
                message = f"stands for {other} in {quoted(name)}, which is declared as {declared}"
            else:
                continue
            self._conflicting.add(symbol)
            message = f"the dimension {quoted(symbol)} {message}"
            yield PlacedProblem(_SYMBOL_RULE, message, body.definitions.get(name) or body, name)
