"""Changes a model's graphs. Every command that edits a user's graph does it through this module.

Nodes and tensors are edited in place and never copied, so large weights stay on disk.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from onnxforge.model.opsets import FIRST_IR_WITH_FREE_INITIALIZERS, passed_inputs
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.model.renaming import Renaming, ScopedName, resolve
from onnxforge.model.walk import scopes


class GraphEdits:
    """A batch of edits, which `apply` makes in one pass over the model.

    Nothing changes before that, so every edit speaks of nodes, indices and names as `outline` has
    them. A name means the value that its `body` sees. The result need not be a valid model.
    """

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self._inserted: list[Node] = []
        self._removed: set[Node] = set()
        self._discarded: dict[int, tuple[Any, dict[int, Any]]] = {}
        """Fields and their unwanted messages by `id`, which lasts while they are held here."""
        self._moved: dict[Node, int] = {}
        self._new_inputs: dict[tuple[Node, int], str] = {}
        self._undefined: defaultdict[Body, set[str]] = defaultdict(set)
        """Names whose definition goes, or takes another name."""
        self._added_inputs: dict[str, TypeProto] = {}
        self._added_initializers: dict[ScopedName, TensorProto] = {}
        self._renaming = Renaming(outline, self.fresh_name)
        self._fresh_names: set[str] = set()
        self._uses_of_stem: Counter[str] = Counter()

    def fresh_name(self, stem: str) -> str:
        """Return a name that no node or value has, and that this batch has not given out."""
        while stem in self._used_names:
            stem += "_"
        name = stem
        while name in self._fresh_names or name in self._used_names:
            self._uses_of_stem[stem] += 1
            name = f"{stem}_{self._uses_of_stem[stem]}"
        self._fresh_names.add(name)
        return name

    @cached_property
    def _used_names(self) -> set[str]:
        names: set[str] = set()
        for body in self.outline.all_bodies:
            names.update(body.definitions, body.free, body.outputs)
            names.update(node.proto.name for node in body.nodes)
            names.update(value.name for value in body.proto.value_info)
        return names

    def insert(self, body: Body, index: int, *nodes: NodeProto) -> None:
        """Put copies of `nodes` before the node at `index`, or last if that is past the end."""
        self._inserted += [Node(node, body, index) for node in nodes]

    def move(self, node: Node, index: int) -> None:
        """Put `node` before the node at `index` of its body."""
        self._moved[node] = index

    def remove(self, node: Node) -> None:
        """Remove `node`. What reads its outputs is left as it is."""
        self._removed.add(node)

    def remove_value(self, body: Body, name: str) -> None:
        """Remove an initializer, or an input of the main graph with its default."""
        self._undefined[body].add(name)

    def discard(self, field: Any, entries: Iterable[Any]) -> None:
        """Remove these very messages from a repeated field, and none that merely equals one."""
        _, unwanted = self._discarded.setdefault(id(field), (field, {}))
        unwanted.update((id(entry), entry) for entry in entries)

    def set_input(self, node: Node, position: int, name: str) -> None:
        """Have one input of `node` read `name`."""
        self._new_inputs[node, position] = name

    def rewire(self, body: Body, old: str, new: str) -> None:
        """Have every node that reads `old` read `new`, in subgraphs too.

        Inserted nodes and the outputs of graphs stay on `old`, so `new` may be made from it.
        """
        self._renaming.rewired[_seen_in(body, old)] = _seen_in(body, new)

    def bypass(self, node: Node, source: str) -> None:
        """Remove `node`, and let `source` stand for its first output.

        An output of the graph keeps its name, through an Identity.
        """
        body, name = node.body, node.outputs[0]
        self.remove(node)
        if (body, name) in self._graph_outputs:
            self.insert(body, node.index, helper.make_node("Identity", [source], [name]))
        elif name:
            self._renaming.replaced[body, name] = resolve(body, source, node.index)

    @cached_property
    def _graph_outputs(self) -> set[ScopedName]:
        return {(body, name) for body in self.outline.all_bodies for name in body.outputs}

    def rename(self, body: Body, old: str, new: str) -> None:
        """Rename a value wherever it is defined, read or described. Two values may swap names."""
        self._renaming.names[_seen_in(body, old)] = new
        self._fresh_names.add(new)

    def make_input(self, body: Body, name: str, value_type: TypeProto) -> str:
        """Feed a value from a new input of the model, and return the name of that input.

        That is `name`, unless the value lies in a subgraph. Its producer stays, as dead code.
        """
        scope, _ = _seen_in(body, name)
        if scope.root is not self.outline.main:
            raise ValueError(f"'{name}' lies in {scope.path}, which sees no input of the model")
        self._undefined[scope].add(name)
        input_name = name
        if scope is not self.outline.main:
            input_name = self.fresh_name(name)
            self.insert(scope, 0, helper.make_node("Identity", [input_name], [name]))
            # An input of a subgraph may hide an outer name, but the output of a node may not.
            if scope.visible_outside(name) and (scope, name) not in self._renaming.names:
                self.rename(scope, name, self.fresh_name(name))
        self._added_inputs[input_name] = value_type
        return input_name

    def make_initializer(self, body: Body, name: str, tensor: TensorProto) -> None:
        """Give a value the contents of `tensor`. Its producer stays, as dead code.

        A function has no initializers, and gets a Constant node. IR version 3 is raised to 4.
        """
        scope, _ = _seen_in(body, name)
        self._undefined[scope].add(name)
        if isinstance(scope.proto, FunctionProto):
            self.insert(scope, 0, helper.make_node("Constant", [], [name], value=tensor))
        else:
            self._added_initializers[scope, name] = tensor

    def apply(self) -> None:
        """Make the edits. After this, the outline and the batch are out of date.

        Raises ValueError, with nothing changed, if two values of a graph would get one name.
        """
        self._renaming.settle()
        for field, unwanted in self._discarded.values():
            keep_in_order(field, [entry for entry in field if id(entry) not in unwanted])
        for (node, position), name in self._new_inputs.items():
            node.proto.input[position] = name
        for body, names in self._undefined.items():
            self._remove_definitions(body, names)
        self._add_definitions()
        inserted = self._arrange_nodes()
        self._drop_descriptions()
        self._renaming.apply(inserted, self._new_inputs.keys())

    def _remove_definitions(self, body: Body, names: set[str]) -> None:
        # Outputs of nodes, and inputs of subgraphs and functions, go by position: they must stay.
        for node in body.nodes:
            for position, name in enumerate(node.outputs):
                if name in names:
                    node.proto.output[position] = self.fresh_name(f"{name}_unused")
        proto = body.proto
        if isinstance(proto, GraphProto):
            remove_entries(proto.initializer, lambda tensor: tensor.name in names)
            remove_entries(proto.sparse_initializer, lambda sparse: sparse.values.name in names)
        if body is self.outline.main:
            remove_entries(proto.input, lambda value: value.name in names)
            return
        for position, name in enumerate(body.inputs):
            if name in names and isinstance(proto, FunctionProto):
                proto.input[position] = self.fresh_name(f"{name}_unused")
            elif name in names and isinstance(proto, GraphProto):
                proto.input[position].name = self.fresh_name(f"{name}_unused")

    def _add_definitions(self) -> None:
        model = self.outline.proto
        for name, value_type in self._added_inputs.items():
            model.graph.input.add(name=name, type=value_type)
        for (body, name), tensor in self._added_initializers.items():
            assert isinstance(body.proto, GraphProto)
            body.proto.initializer.append(tensor)
            body.proto.initializer[-1].name = name
            model.ir_version = max(model.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)

    def _arrange_nodes(self) -> list[Node]:
        """Insert, move and remove nodes. Return the inserted ones, as the model now holds them."""
        inserted = []
        placed: defaultdict[Body, list[tuple[int, NodeProto]]] = defaultdict(list)
        for node in self._inserted:
            node.body.proto.node.append(node.proto)
            inserted.append(Node(node.body.proto.node[-1], node.body, node.index))
            placed[node.body].append((node.index, inserted[-1].proto))
        for node, index in self._moved.items():
            if node not in self._removed:
                placed[node.body].append((index, node.proto))
        leaving = {*self._removed, *self._moved}
        for body in {*placed, *(node.body for node in leaving)}:
            staying = [(node.index, node.proto) for node in body.nodes if node not in leaving]
            # The sort is stable, so what is placed at an index comes before what stays there.
            entries = sorted([*placed[body], *staying], key=lambda entry: entry[0])
            keep_in_order(body.proto.node, [proto for _, proto in entries])
        return inserted

    def _drop_descriptions(self) -> None:
        """Drop the `value_info` and the annotations of values that no longer exist."""
        gone = {(body, name) for body, names in self._undefined.items() for name in names}
        gone.update((node.body, name) for node in self._removed for name in node.outputs)
        gone.difference_update(self._added_initializers)
        gone.difference_update((node.body, n) for node in self._inserted for n in node.outputs)
        gone.difference_update((self.outline.main, name) for name in self._added_inputs)
        for body in self.outline.all_bodies if gone else ():
            _drop_descriptions_in(body, gone)


def _drop_descriptions_in(body: Body, gone: set[ScopedName]) -> None:
    remove_entries(body.proto.value_info, lambda value: _seen_in(body, value.name) in gone)
    if isinstance(body.proto, GraphProto):
        annotations = body.proto.quantization_annotation
        remove_entries(annotations, lambda entry: _seen_in(body, entry.tensor_name) in gone)


def _seen_in(body: Body, name: str) -> ScopedName:
    return resolve(body, name, len(body.nodes))


def remove_entries(field: Any, unwanted: Callable[[Any], bool]) -> None:
    """Remove messages from a repeated field, in linear time and without copying the others."""
    kept = [entry for entry in field if not unwanted(entry)]
    if len(kept) < len(field):
        keep_in_order(field, kept)


def keep_in_order(field: Any, kept: Sequence[Any]) -> None:
    """Leave only `kept` in a repeated field, in this order, without copying them."""
    # Of protobuf's operations, only `sort` moves a message without copying it.
    places = {id(entry): place for place, entry in enumerate(kept)}
    field.sort(key=lambda entry: places.get(id(entry), len(kept)))
    del field[len(kept) :]


def set_outputs(graph: GraphProto, types: Mapping[str, TypeProto]) -> None:
    """Give a graph these outputs. One that it has already keeps its declaration, if it has one."""
    declared = {info.name: info for info in graph.output if info.type.WhichOneof("value")}
    kept = [declared.get(name) or graph.output.add(name=name, type=types[name]) for name in types]
    keep_in_order(graph.output, kept)


def weights_to_inputs(model: ModelProto, weights: Iterable[TensorProto]) -> None:
    """Replace these initializers of the main graph by inputs of the same type and shape."""
    edits = GraphEdits(Outline.of(model))
    for tensor in weights:
        declared = helper.make_tensor_type_proto(tensor.data_type, list(tensor.dims))
        edits.make_input(edits.outline.main, tensor.name, declared)
    edits.apply()


def drop_unused_imports(model: ModelProto) -> None:
    """Remove the imports of domains that no node uses. The default domain stays."""
    used = {"", "ai.onnx", *(node.domain for scope in scopes(model) for node in scope.body.node)}
    remove_entries(model.opset_import, lambda entry: entry.domain not in used)


def sort_body(edits: GraphEdits, body: Body) -> None:
    """Add to `edits` the moves that sort the nodes of one graph."""
    places = {node: place for place, node in enumerate(body.order)}
    for node, place in places.items():
        edits.move(node, place)
    for inner, name in _newly_shadowing(body, places):
        edits.rename(inner, name, edits.fresh_name(name))


def set_ir_version(outline: Outline, version: int) -> None:
    """Set the IR version. From 4 on, a subgraph no longer lists its initializers as inputs."""
    for body in outline.all_bodies if version >= FIRST_IR_WITH_FREE_INITIALIZERS else ():
        del body.proto.input[passed_inputs(outline.proto, body) :]
    outline.proto.ir_version = version


def _newly_shadowing(body: Body, places: dict[Node, int]) -> Iterator[ScopedName]:
    """Yield each value of a subgraph whose namesake in `body` moves from behind it to before it."""
    for node in body.nodes:
        for inner in (inner for held in node.bodies for inner in held.with_subgraphs()):
            for name in inner.definitions:
                namesake = body.definitions.get(name)
                moves = namesake and namesake.index > node.index and places[namesake] < places[node]
                if moves and (inner.definitions[name] or not is_bound_by_name(inner, name)):
                    yield inner, name


def is_bound_by_name(body: Body, name: str) -> bool:
    """Whether a custom operator may look for this input or output of its subgraph by name.

    onnxruntime's BeamSearch does. The standard operators go by position.
    """
    is_custom = body.owner is not None and body.owner.domain not in ("", "ai.onnx")
    return is_custom and (name in body.inputs or name in body.outputs)


def drop_dead_code(outline: Outline, *, inputs: bool = False) -> None:
    """Remove the nodes, initializers and functions that no output depends on.

    With `inputs`, unused inputs of the model go too. Otherwise they stay, with their defaults.
    """
    live_values, live_nodes = _find_live(outline)
    edits = GraphEdits(outline)
    for body in outline.all_bodies:
        for node in body.nodes:
            if node not in live_nodes:
                edits.remove(node)
        unused = set(body.initializers).difference(body.inputs)
        if inputs and body is outline.main:
            unused.update(body.inputs)
        for name in unused:
            if (body, name) not in live_values:
                edits.remove_value(body, name)
    edits.apply()
    called = {id(callee.proto) for node in live_nodes if (callee := outline.callee(node))}
    remove_entries(outline.proto.functions, lambda function: id(function) not in called)


def _find_live(outline: Outline) -> tuple[set[ScopedName], set[Node]]:
    """Return the values and the nodes that the outputs, or the model's training, depend on."""
    # Default graphs of functions and training graphs belong to no node, but to the body outside.
    unowned = defaultdict(list)
    for body in outline.all_bodies:
        if body.outer and not body.owner:
            unowned[body.outer].append(body)
    values: set[ScopedName] = set()
    nodes: set[Node] = set()
    entered: set[Body] = set()
    bodies = [outline.main]
    pending = [
        (scope, binding.key)
        for training in outline.proto.training_info
        for binding in (*training.initialization_binding, *training.update_binding)
        for scope in (outline.main, *unowned[outline.main])
    ]
    while bodies or pending:
        if bodies:
            body = bodies.pop()
            if body not in entered:
                entered.add(body)
                bodies += unowned[body]
                pending += [_seen_in(body, name) for name in body.outputs]
            continue
        scope, name = pending.pop()
        values.add((scope, name))
        node = scope.definitions.get(name)
        if node and node not in nodes:
            nodes.add(node)
            pending += [resolve(scope, read, node.index) for read in node.inputs]
            bodies += filter(None, [*node.bodies, outline.callee(node)])
    return values, nodes
