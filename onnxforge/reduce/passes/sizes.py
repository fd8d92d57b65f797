"""The pass that shrinks axes. All axes of one size shrink together, so that they still fit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge.errors import ForgeError
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.reduce.candidate import Candidate, facts_of
from onnxforge.reduce.search import Reducer
from onnxforge.testdata.runtime_values import RuntimeValue

# The operands whose items are sizes.
_SIZES = {
    "Reshape": (1,),
    "Expand": (1,),
    "ConstantOfShape": (0,),
    "Split": (1,),
    "Slice": (1, 2),
    "Resize": (3,),
    "TopK": (1,),
    "CenterCropPad": (1,),
}
# The operands whose length follows from a rank or from the operator.
_LISTS = {"Slice": (3, 4), "Pad": (1, 3), "Tile": (1,), "Resize": (1, 2), "Upsample": (1,)}
_LISTS |= dict.fromkeys(("Squeeze", "Unsqueeze"), (1,))
_INDEXED = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
_SIZE_ATTRIBUTES = ("group", "hidden_size", "K", "N", "split")

_NewSizes = Mapping[int, int]


def shrink_axes(reducer: Reducer) -> None:
    """Try the smallest valid sizes at once, and then one size at a time."""
    smallest = reducer.best
    if not smallest.oracle and smallest.has_unknown_operators:
        return  # Nothing could tell whether other sizes are valid.
    while smaller := next(filter(reducer.is_sound, _smaller(smallest)), None):
        smallest = smaller
    if smallest is reducer.best or reducer.accepts(smallest):
        return
    refused: set[tuple[tuple[int, int], ...]] = set()
    while steps := [s for s in _steps(reducer.best) if tuple(s.items()) not in refused]:
        for step in steps:
            if reducer.accepts(_resized(reducer.best, step)):
                break
            refused.add(tuple(step.items()))


def _smaller(base: Candidate) -> Iterator[Candidate]:
    return filter(None, (_resized(base, step) for step in _steps(base)))


def _steps(base: Candidate) -> Iterator[_NewSizes]:
    main = base.outline.main
    graph = base.model.proto.graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    shapes |= {name: _shape_of(value) for name, value in base.inputs.items()}
    found = {
        size for name, shape in shapes.items() if _role(main, name) == "data" for size in shape
    }
    sizes = sorted((size for size in found if size > 1), reverse=True)
    if not sizes:
        return
    # Sizes that a Reshape makes are in no input, but must shrink with their product.
    made = {size for value in base.values.values() for size in _shape_of(value) if size > 1}
    every = sorted({*sizes, *made}, reverse=True)
    yield dict.fromkeys(every, 1)
    for size in every:
        for new in dict.fromkeys(n for n in (1, 2, size // 2) if 0 < n < size):
            if size in sizes:
                yield {size: new}
            multiples = {other: other // size * new for other in every if other % size == 0}
            if len(multiples) > 1 and not multiples.keys().isdisjoint(sizes):
                yield multiples
                yield from ({size: new, other: multiples[other]} for other in [*multiples][:-1])


def _shape_of(value: RuntimeValue) -> tuple[int, ...]:
    if isinstance(value, list) and value:
        return _shape_of(value[0])
    return value.shape if isinstance(value, np.ndarray) else ()


def _role(main: Body, name: str) -> str:
    for node in main.readers(name):
        position = node.inputs.index(name)
        if position in _SIZES.get(node.op_type, ()):
            return "sizes"
        is_axes = node.op_type.startswith("Reduce") and position == 1
        if is_axes or position in _LISTS.get(node.op_type, ()):
            return "list"
    return "data"


def _resized(base: Candidate, new: _NewSizes) -> Candidate | None:
    main = base.outline.main
    candidate = base.edited()
    candidate.forget_shapes()
    graph = candidate.model.proto.graph
    is_smaller = False

    def resized(name: str, value: Any) -> Any:
        nonlocal is_smaller
        if isinstance(value, list):
            return [resized(name, item) for item in value]
        if not isinstance(value, np.ndarray) or (role := _role(main, name)) == "list":
            return value
        if role == "sizes":
            items = [new.get(item, item) for item in value.ravel().tolist()]
            return np.array(items, value.dtype).reshape(value.shape)
        part = np.array(
            value[tuple(slice(new.get(size, size)) for size in value.shape)], value.dtype
        )
        is_smaller |= part.size < value.size
        return _within_range(base, name, part, new)

    try:
        for tensor in graph.initializer:
            if (
                _role(main, tensor.name) == "sizes"
                or _is_index(main, tensor.name)
                or (not new.keys().isdisjoint(tensor.dims))
            ):
                array = resized(tensor.name, base.model.array(tensor))
                tensor.CopyFrom(candidate.tensor(tensor.name, array))
    except ForgeError:  # A weight is damaged, which may be the very fault.
        return None
    candidate.inputs = {name: resized(name, value) for name, value in base.inputs.items()}
    for info in graph.input:
        if _role(main, info.name) == "data":
            declared = info.type.sequence_type.elem_type if _is_sequence(info.type) else info.type
            for dim in declared.tensor_type.shape.dim:
                if dim.dim_value in new:
                    dim.dim_value = new[dim.dim_value]
    for node in Outline.of(candidate.model.proto).nodes():
        _resize_node(node, new)
    return candidate if is_smaller else None


def _is_sequence(declared: Any) -> bool:
    return bool(declared.HasField("sequence_type"))


def _is_index(main: Body, name: str) -> bool:
    return any(n.op_type in _INDEXED and n.inputs[1:2] == [name] for n in main.readers(name))


def _within_range(base: Candidate, name: str, indices: NDArray[Any], new: _NewSizes) -> Any:
    """Indices into an axis that shrinks are wrapped around it."""
    main = base.outline.main
    for node in main.readers(name):
        if node.op_type in _INDEXED and node.inputs[1:2] == [name] and indices.dtype.kind == "i":
            source = node.inputs[0]
            known = facts_of({**base.inputs, **base.values}.get(source))
            shape = known.shape or base.facts.value(main, source).shape or ()
            axis = next((a.i for a in node.attributes if a.name == "axis"), 0)
            if -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int):
                indices = np.asarray(indices % new[size]) if size in new else indices
    return indices


def _resize_node(node: Node, new: _NewSizes) -> None:
    for attribute in node.attributes:
        is_kernel = attribute.name == "kernel_shape" and "Conv" in node.op_type
        if is_kernel or attribute.name in _SIZE_ATTRIBUTES:
            attribute.ints[:] = [new.get(size, size) for size in attribute.ints]
            if attribute.i in new:
                attribute.i = new[attribute.i]
    for body in node.bodies:
        graph: Any = body.proto
        graph.ClearField("value_info")
        for info in (*graph.input, *graph.output):
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_value in new:
                    dim.dim_value = new[dim.dim_value]
