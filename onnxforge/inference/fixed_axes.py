"""Finds the axes that a model's inputs leave open, and that one node pins to one size.

A node is inferred again by itself with numbers in place of one symbol. It pins the axis if it
fails on a size that divides by nearly anything, and passes on exactly one of the sizes that its
constants suggest. A size that only a weight fixes, such as the channels of a Conv, is left alone:
exporters open those as a matter of course.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxforge.inference import symbols
from onnxforge.inference.declared import DeclaredSize
from onnxforge.inference.facts import ValueFacts
from onnxforge.inference.node import infer_node
from onnxforge.inference.propagate import ModelFacts
from onnxforge.model.outline import Body, Node
from onnxforge.wording import quoted

_ANY_SIZE = 2**10 * 3**2 * 5 * 7
_MOST_CANDIDATES = 16
_MOST_STEPS_BACK = 8

_RECURRENT = frozenset({"RNN", "GRU", "LSTM", "DynamicQuantizeLSTM"})
_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Where", "And", "Or", "Expand"})
_WITH_TRACED_SIZES = frozenset(
    {"Reshape", "Concat", "Split", "Squeeze", "ScatterND", "ScatterElements", "GatherND"}
)
_PRODUCTS = frozenset({"MatMul", "Gemm", "FusedGemm", "MatMulInteger", "MatMulNBits"})
_PINNING = _RECURRENT | _BROADCASTING | _WITH_TRACED_SIZES | _PRODUCTS


@dataclass(frozen=True)
class FixedAxis:
    """A symbol that can stand for only one size."""

    symbol: str
    size: int
    node: Node
    reason: str


def fixed_axes(
    main: Body, facts: ModelFacts, opsets: Mapping[str, int], open_axes: Collection[str]
) -> list[FixedAxis]:
    """Return the first pin of each of the `open_axes` in the main graph."""
    found: dict[str, FixedAxis] = {}
    values = facts.values[main]
    tried: set[Hashable] = set()
    for node in main.order:
        if (op_type := node.proto.op_type) not in _PINNING:
            continue
        inputs = tuple(map(values.get, node.inputs))
        settings = tuple(given.i for given in node.attributes) if node.attributes else ()
        use = (op_type, inputs, settings)
        if use not in tried:
            tried.add(use)
            for pin in _pins_of(node, facts.inputs_of(node), opsets, open_axes):
                found.setdefault(pin.symbol, pin)
    for symbol, declared in facts.declared_sizes.items():
        if symbol in open_axes and symbol not in found:
            found |= {pin.symbol: pin for pin in _declared_pin(main, facts, symbol, declared)}
    return list(found.values())


def _pins_of(
    node: Node, inputs: Sequence[ValueFacts], opsets: Mapping[str, int], open_axes: Collection[str]
) -> Iterator[FixedAxis]:
    op_type = node.proto.op_type
    constants = [value for value in inputs if _is_traced(op_type, value)]
    if not constants and op_type != "Squeeze":
        return

    def passes(symbol: str, size: int) -> bool:
        sized = [_with_size(value, symbol, size) for value in inputs]
        return not infer_node(node.proto, sized, opsets).problems

    for symbol in _symbols_at_stake(op_type, inputs):
        if symbol not in open_axes or passes(symbol, _ANY_SIZE):
            continue
        sizes = [size for size in _candidates(symbol, inputs, constants) if passes(symbol, size)]
        if op_type in _BROADCASTING:
            sizes = [size for size in sizes if size != 1]  # Any constant takes a size of 1.
        if op_type == "Reshape" and len(sizes) > 1:
            # Several axes share the items, and each was traced with the size in its place.
            pairs = zip(inputs[0].shape or (), inputs[-1].contents or (), strict=False)
            sizes = [size for own, size in pairs if own == symbol and size in sizes]  # type: ignore[misc]
        if len(sizes) == 1:
            sized = [_with_size(value, symbol, sizes[0] + 1) for value in inputs]
            for problem in infer_node(node.proto, sized, opsets).problems[:1]:
                cause = _reshape_before(node) if op_type in _PRODUCTS else node
                where = "" if cause is node else f"{node} fails, since "
                reason = f"at {sizes[0] + 1}, {where}{problem.message}"
                yield FixedAxis(symbol, sizes[0], cause, reason)


def _reshape_before(product: Node) -> Node:
    """The node that folded an axis into the features of a product, or else the product."""
    node: Node | None = product
    for _ in range(_MOST_STEPS_BACK):
        node = node.body.producer(node.inputs[0]) if node and node.inputs else None
        if node and (node.is_standard("Reshape") or node.is_standard("Flatten")):
            return node
    return product


def _is_traced(op_type: str, value: ValueFacts) -> bool:
    """Whether an operand has sizes that an exporter may have taken from its example."""
    if op_type in ("Reshape", "Expand", "Split"):
        return value.contents is not None
    if not (shape := value.static_shape):
        return False
    return op_type not in _BROADCASTING or len(shape) > 1  # A vector is a bias.


def _symbols_at_stake(op_type: str, inputs: Sequence[ValueFacts]) -> list[str]:
    sizes = [size for value in inputs for size in value.shape or ()]
    if op_type in _RECURRENT:
        sizes = list((inputs[0].shape or ())[:2])  # The weights fix the last axis.
    if op_type in _PRODUCTS:
        # As in "512*batch", which a Reshape to [1, -1] makes.
        last = (inputs[0].shape or ())[-1:]
        sizes = [size for size in last if isinstance(size, str) and "*" in size]
    return list(dict.fromkeys(name for size in sizes for name in symbols.names_in(size)))


def _candidates(
    symbol: str, inputs: Sequence[ValueFacts], constants: Sequence[ValueFacts]
) -> list[int]:
    """The sizes in the constants, and those that give the data as many items as they ask for."""
    data = inputs[0].shape or ()
    suggested = [1]
    for value in constants:
        items = [item for item in value.contents or () if isinstance(item, int | str)]
        known = [item for item in items if isinstance(item, int)]
        sizes = [size for size in value.shape or () if isinstance(size, int)]
        quotient = symbols.divide(
            symbols.product(items),
            symbols.product(symbols.substitute(size, {symbol: 1}) for size in data),
        )
        unit = symbols.substitute(data[-1], {symbol: 1}) if data else None
        suggested += [size // unit for size in sizes if isinstance(unit, int) and unit > 1]
        suggested += [
            *sizes,
            *([quotient] if isinstance(quotient, int) else []),
            sum(known),
            *known,
        ]
    return [size for size in dict.fromkeys(suggested) if 0 < size < 2**31][:_MOST_CANDIDATES]


def _with_size(value: ValueFacts, symbol: str, size: int) -> ValueFacts:
    sizes = {symbol: size}
    shape = value.shape and tuple(symbols.substitute(dim, sizes) for dim in value.shape)
    items = value.contents and tuple(
        symbols.substitute(item, sizes) if isinstance(item, str) else item
        for item in value.contents
    )
    return value._replace(shape=shape, contents=items)


def _declared_pin(
    main: Body, facts: ModelFacts, symbol: str, declared: DeclaredSize
) -> Iterator[FixedAxis]:
    name, size = declared.value, declared.size
    node = main.producer(name)
    if node is None:
        return
    if declared.is_stated:
        yield FixedAxis(symbol, size, node, f"{quoted(name)} is declared with that size")
    elif name in main.outputs and (cause := _where_lost(node, facts, symbol, size)):
        reason = (
            f"the output {quoted(name)} is declared with that axis, "
            f"but from this node on it has size {size} whatever the input"
        )
        yield FixedAxis(symbol, size, cause, reason)


def _where_lost(last: Node, facts: ModelFacts, symbol: str, size: int) -> Node | None:
    """Follow a size back to the node that gives it in place of a symbol, as traced indices do."""
    waiting, seen = [last], {last}
    for node in waiting:
        inputs = facts.inputs_of(node)
        if any(symbol in (value.shape or ()) for value in inputs):
            return node
        for name, value in zip(node.inputs, inputs, strict=True):
            producer = node.body.producer(name) if size in (value.shape or ()) else None
            if producer is not None and producer not in seen:
                seen.add(producer)
                waiting.append(producer)
    return None
