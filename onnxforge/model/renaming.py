"""The part of `edits` that rewrites names, so that each still means the right value."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from onnx import FunctionProto

from onnxforge.model.outline import Body, Node, Outline

ScopedName = tuple[Body, str]
"""A value: the body that defines it, and its name there."""


def resolve(body: Body, name: str, index: int) -> ScopedName:
    """Return the value that a node at `index` reads as `name`. An unknown name is `body`'s own."""
    scope = body.scope_of(name) or body
    producer = scope.definitions.get(name)
    if producer is None:
        return scope, name
    while body is not scope and body.owner:
        index = body.owner.index
        body = body.owner.body
    # A name that is read before it shadows an outer one means the outer value.
    outer = scope.visible_outside(name) if producer.index >= index else None
    return outer or scope, name


class Renaming:
    """New names for values, and new values for readers."""

    def __init__(self, outline: Outline, fresh_name: Callable[[str], str]) -> None:
        self._outline = outline
        self._fresh_name = fresh_name
        self.names: dict[ScopedName, str] = {}
        self.rewired: dict[ScopedName, ScopedName] = {}
        """What the nodes of the outline read instead."""
        self.replaced: dict[ScopedName, ScopedName] = {}
        """What stands for a value that goes."""
        self._by_new_name: dict[Body, dict[str, ScopedName]] = {}

    def settle(self) -> None:
        """Resolve chains of replacements, and rename each value that would hide another."""
        if not (self.names or self.rewired or self.replaced):
            return
        self._shorten_chains()
        self._rename_hiding_values(self._outline.all_bodies)

    def _rename_hiding_values(self, bodies: list[Body]) -> None:
        exposed = {*self.names, *self.rewired.values(), *self.replaced.values()}
        defined = self._by_new_name
        for body in bodies:
            defined[body] = {}
            for value in ((body, name) for name in body.definitions):
                name = self._name_of(value)
                hidden = [defined[outer][name] for outer in _around(body) if name in defined[outer]]
                if hidden and not exposed.isdisjoint([value, *hidden]):
                    name = self.names[value] = self._fresh_name(name)
                if defined[body].setdefault(name, value) != value:
                    raise ValueError(f"two values of {body.path} would be named '{name}'")

    def _shorten_chains(self) -> None:
        for start in self.replaced:
            chain, end = set(), start
            while end in self.replaced and end not in chain:
                chain.add(end)
                end = self.replaced[end]
            self.replaced.update(dict.fromkeys(chain, end))

    def _name_of(self, value: ScopedName) -> str:
        return self.names.get(value, value[1])

    def apply(self, inserted: list[Node], set_inputs: Collection[tuple[Node, int]]) -> None:
        """Rewrite the model. Neither `inserted` nodes nor `set_inputs` are rewired."""
        if not (self.names or self.rewired or self.replaced):
            return
        old_bodies = self._outline.all_bodies
        new_bodies = [b for node in inserted for held in node.bodies for b in held.with_subgraphs()]
        self._rename_hiding_values(new_bodies)
        for body in (*old_bodies, *new_bodies):
            self._rewrite_declarations(body)
        for node in (node for body in old_bodies for node in body.nodes):
            self._rewrite_node(node, self.rewired, set_inputs)
        for node in (*inserted, *(node for body in new_bodies for node in body.nodes)):
            self._rewrite_node(node, {}, ())
        self._rewrite_training_bindings()

    def _rewrite_node(
        self,
        node: Node,
        rewired: dict[ScopedName, ScopedName],
        set_inputs: Collection[tuple[Node, int]],
    ) -> None:
        proto, changed = node.proto, {}
        for position, name in enumerate(proto.input):
            value = resolve(node.body, name, node.index)
            if (node, position) not in set_inputs:
                value = rewired.get(value, value)
            if name != (new := self._name_of(self.replaced.get(value, value))):
                proto.input[position] = changed[name] = new
        for position, name in enumerate(proto.output):
            if name != (new := self._name_of((node.body, name))):
                proto.output[position] = changed[name] = new
        for configuration in proto.device_configurations:
            for sharding in configuration.sharding_spec:
                if sharding.tensor_name in changed:
                    sharding.tensor_name = changed[sharding.tensor_name]

    def _rewrite_declarations(self, body: Body) -> None:
        proto = body.proto
        self._rewrite_fields(body, proto.value_info, "name")
        if isinstance(proto, FunctionProto):
            for names in (proto.input, proto.output):
                for position, name in enumerate(names):
                    if (body, name) in self.names:
                        names[position] = self.names[body, name]
            return
        sparse = [tensor.values for tensor in proto.sparse_initializer]
        self._rewrite_fields(
            body, [*proto.input, *proto.output, *proto.initializer, *sparse], "name"
        )
        self._rewrite_fields(body, proto.quantization_annotation, "tensor_name")
        for annotation in proto.quantization_annotation:
            self._rewrite_fields(body, annotation.quant_parameter_tensor_names, "value")

    def _rewrite_training_bindings(self) -> None:
        bodies = {id(body.proto): body for body in self._outline.all_bodies}
        for training in self._outline.proto.training_info:
            algorithm = bodies.get(id(training.algorithm), self._outline.main)
            initialization = bodies.get(id(training.initialization), self._outline.main)
            self._rewrite_fields(algorithm, training.update_binding, "key")
            self._rewrite_fields(algorithm, training.update_binding, "value")
            self._rewrite_fields(algorithm, training.initialization_binding, "key")
            self._rewrite_fields(initialization, training.initialization_binding, "value")

    def _rewrite_fields(self, body: Body, messages: Iterable[Any], field: str) -> None:
        for message in messages:
            value = resolve(body, getattr(message, field), len(body.nodes))
            if value in self.names:
                setattr(message, field, self.names[value])


def _around(body: Body) -> Iterator[Body]:
    while body.outer:
        body = body.outer
        yield body
