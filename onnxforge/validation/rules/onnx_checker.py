"""The catch-all: onnx's own full checker, on a copy that gives it no cause for a false alarm."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import onnx
from google.protobuf.message import EncodeError
from onnx import GraphProto, ModelProto, TensorProto

from onnxforge.inference import ValueFacts
from onnxforge.inference.propagate import MAX_DEPTH, TOO_MANY_AXES
from onnxforge.model import ExternalDataError, Model
from onnxforge.model.edits import remove_entries
from onnxforge.model.external import is_external
from onnxforge.model.markers import is_stripped
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.model.tokens import TOKEN_PREFIX
from onnxforge.model.walk import MAIN, Scope, TensorSite, scope_tensors, scopes
from onnxforge.tensors.encoding import element_count
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.validation.findings import is_waived
from onnxforge.validation.misjudged import misjudged_node
from onnxforge.validation.rules import branches, declarations, inference, names, nodes, storage
from onnxforge.wording import as_text

# Faults that the checker does not see, or that the copy is cured of. Any other would stop it, and
# it would only say the same thing again.
_HARMLESS = frozenset(
    rule.name
    for rule in (
        names.empty_graph_name,
        names.duplicate_node_name,
        declarations.MISSING_SHAPE,
        storage.MISSING_EXTERNAL_DATA,
        storage.TRUNCATED_EXTERNAL_DATA,
        storage.EXTERNAL_DATA_OUTSIDE_FOLDER,
    )
)
# Faults that only the checker's inference sees, so that its other checks can still be made.
_SEEN_BY_INFERENCE = frozenset(
    rule.name
    for rule in (
        nodes.TYPE_MISMATCH,
        inference.SHAPE_MISMATCH,
        inference.INDEX_OUT_OF_RANGE,
        inference.BAD_OPERAND_VALUE,
        inference.DECLARED_TYPE_MISMATCH,
        inference.DECLARED_SHAPE_MISMATCH,
        branches.branch_mismatch,
    )
)
# Inference reads the values of shapes, axes and scales, and fails on those that are not inline.
_OPERAND_ELEMENTS: dict[int, int] = {TensorProto.INT32: 1 << 16, TensorProto.INT64: 1 << 16}
_OTHER_OPERAND_ELEMENTS = 64
_CHECKER_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    # C++ exceptions that onnx does not wrap arrive as these.
    RuntimeError,
    ValueError,
    IndexError,
    OverflowError,
    MemoryError,
)


@rule(
    "check-skipped",
    "note",
    "coverage",
    "Part of a check was left out, because it would take too long or cannot judge this model.",
    why="Calls are followed 100 deep, and following calls and trying branches together visit at "
    "most 300,000 nodes beyond ten times the model's own. Calls alone visit 30,000, or 2,000 if "
    "they are past the limit on unfolding. Every node is still checked once. "
    "onnx's inference also refuses a few sound nodes, such as an Attention with symbolic lengths.",
    fix="Nothing need be wrong. Inline the functions to have all their calls checked.",
    phase=Phase.CATCH_ALL,
    once=True,
)
def check_skipped(main: Body, context: CheckContext) -> Iterator[Issue]:
    if context.propagator and context.propagator.cut_short:
        yield Issue("there are too many different calls or branches to follow shapes through all")


@rule(
    "checker-rejected",
    "error",
    "coverage",
    "onnx's full checker refuses the model for a reason that no other rule names.",
    why="Many tools run that checker first, so nothing that it rightly refuses passes here. It "
    "stops at its first error, so it is asked only when no other fault would stop it. A repeated "
    "key in `metadata_props` is one such reason.",
    fix="The message is onnx's own, and says what it objects to.",
    phase=Phase.CATCH_ALL,
    once=True,
)
def checker_rejected(main: Body, context: CheckContext) -> Iterator[Issue]:
    broken = {error.rule for error in context.errors}
    if broken <= _HARMLESS | _SEEN_BY_INFERENCE:
        yield from _ask_checker(context, broken)
    if not broken <= _HARMLESS and all(is_waived(e, context.ignored) for e in context.errors):
        yield _skipped(
            "onnx's checker was not run in full, because it would stop at an ignored error"
        )


def _skipped(message: str, at: Node | None = None) -> Issue:
    return Issue(message, at, rule=check_skipped)


def _ask_checker(context: CheckContext, broken: set[str]) -> Iterator[Issue]:
    """Report the first objection of onnx's checker to a model that breaks the rules `broken`."""
    outline = context.outline
    lacks_ranks = declarations.MISSING_SHAPE.name in broken
    serialized = context.serialized
    if serialized is not None and not lacks_ranks and _needs_no_copy(context.model, outline):
        proto, has_operands = context.model.proto, True
    else:
        serialized = None
        proto, has_operands = _checkable_copy(context.model, outline)
    _, depth = outline.call_graph.inlined(outline.main)
    obstacle = None
    if outline.excess_of_calls or depth > MAX_DEPTH:
        obstacle = "the calls are too many or too deep"
    elif context.propagator and context.propagator.lost_a_rank:
        obstacle = TOO_MANY_AXES
    elif not has_operands:
        obstacle = "a constant's values are missing"
    may_infer = broken <= _HARMLESS
    full = may_infer and not obstacle
    if may_infer and obstacle:
        yield _skipped(f"onnx's own inference was not run, because {obstacle}")
    try:
        if lacks_ranks:
            _check_without_ranks(proto, full=full)
        else:
            onnx.checker.check_model(serialized or proto.SerializeToString(), full_check=full)
    except EncodeError:
        yield _skipped("onnx's checker was not run: the graph alone is past 2 GB")
    except _CHECKER_ERRORS as error:
        yield _refusal(error, outline, proto)


def _refusal(error: Exception, outline: Outline, checkable: ModelProto) -> Issue:
    # A message that quotes a name that is not UTF-8 arrives inside the failure to decode it.
    words = as_text(error.object) if isinstance(error, UnicodeDecodeError) else str(error)
    words = " ".join(words.split())
    if isinstance(error, onnx.shape_inference.InferenceError):
        with suppress(*_CHECKER_ERRORS):  # If even lenient inference fails, the refusal stands.
            if node := misjudged_node(outline, checkable):
                message = f"onnx's inference misjudges such a node, so it is not heeded: {words}"
                return _skipped(message, node)
    return Issue(f"onnx's checker says: {words}")


def _check_without_ranks(proto: ModelProto, *, full: bool) -> None:
    """Run the two halves of the full check apart: only the first insists on shapes."""
    shapeless = proto.SerializeToString()
    for value in (*proto.graph.input, *proto.graph.output):
        if (kind := value.type.WhichOneof("value")) in ("tensor_type", "sparse_tensor_type"):
            getattr(value.type, kind).shape.SetInParent()
    onnx.checker.check_model(proto.SerializeToString())
    if full:
        onnx.shape_inference.infer_shapes(shapeless, check_type=True, strict_mode=True)


def _needs_no_copy(model: Model, outline: Outline) -> bool:
    """Whether `_checkable_copy` would change nothing, for a model of a single graph."""
    proto = model.proto
    if model.payloads or len(outline.bodies) > 1 or proto.training_info or not proto.graph.name:
        return False
    return not proto.graph.sparse_initializer and not any(
        site.sparse is not None or is_external(site.tensor) or site.tensor.doc_string
        for site in outline.main.tensors
    )


def _checkable_copy(model: Model, outline: Outline) -> tuple[ModelProto, bool]:
    """Return a copy in which no tensor needs a file, and none is sparse, stripped or lazy.

    Also tell whether it holds all the values that inference may ask for.
    """
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    has_operands = True
    for scope, sites in _places_to_fix(proto, outline):
        for site in sites:
            if site.sparse is not None:
                # It has been checked, and the checker would want to read the indices.
                model.clear_payload(site.tensor)
                site.tensor.dims[:] = [0]
            elif _is_absent(site.tensor) and not _settle(model, site.tensor):
                has_operands &= scope.path == MAIN and site.kind == "initializer"
        if isinstance(graph := scope.body, GraphProto):
            if not graph.name:
                graph.name = "unnamed"
            _densify(graph)
    _hide_missing_values(proto.graph)
    return proto, has_operands


def _places_to_fix(
    copy: ModelProto, outline: Outline
) -> Iterator[tuple[Scope, Iterable[TensorSite]]]:
    """Yield the scopes with their tensors, sparing a walk over nodes that hold nothing to fix."""
    held = (site for site in outline.main.tensors if site.kind != "initializer")
    if len(outline.bodies) > 1 or any(site.sparse or _is_absent(site.tensor) for site in held):
        yield from ((scope, scope_tensors(scope)) for scope in scopes(copy))
    else:
        main = Scope(copy.graph, MAIN)
        count = sum(site.kind == "initializer" for site in outline.main.tensors)
        yield main, islice(scope_tensors(main), count)


def _is_absent(tensor: TensorProto) -> bool:
    """Whether the tensor's values are stripped, in a data file or yet to be read."""
    if is_external(tensor) or is_stripped(tensor):
        return True
    return TOKEN_PREFIX in tensor.SerializeToString()


def _settle(model: Model, tensor: TensorProto) -> bool:
    """Put a possible operand's values inline, and mark any others as elsewhere.

    Return False for a possible operand whose data file cannot be read.
    """
    limit = _OPERAND_ELEMENTS.get(tensor.data_type, _OTHER_OPERAND_ELEMENTS)
    is_operand = element_count(tensor) <= limit and not is_stripped(tensor)
    if is_operand:
        with suppress(ExternalDataError):  # which has been reported
            tensor.CopyFrom(model.inline(tensor))
            return True
    model.clear_payload(tensor)
    _mark_elsewhere(tensor)
    return not is_operand


def _mark_elsewhere(tensor: TensorProto) -> None:
    # The checker looks for no file at a location that starts with "#".
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="#")


def _densify(graph: GraphProto) -> None:
    """Turn sparse initializers into dense ones: onnx's inference lets no operator read them."""
    densified = set()
    for sparse in graph.sparse_initializer:
        dense = graph.initializer.add()
        dense.CopyFrom(sparse.values)
        dense.dims[:] = sparse.dims
        _mark_elsewhere(dense)
        densified.add(dense.name)
    del graph.sparse_initializer[:]
    for value in (*graph.input, *graph.value_info, *graph.output) if densified else ():
        if value.name in densified and value.type.HasField("sparse_tensor_type"):
            value.type.CopyFrom(ValueFacts.from_type(value.type)._replace(kind="tensor").to_type())


def _hide_missing_values(graph: GraphProto) -> None:
    """Turn initializers without values into inputs, which inference does not try to read."""
    inputs = {value.name for value in graph.input}
    hidden = list(filter(_is_hidden, graph.initializer))
    for tensor in hidden:
        if tensor.name not in inputs:
            declared = ValueFacts.tensor(tensor.data_type, tensor.dims).to_type()
            graph.input.add(name=tensor.name, type=declared)
    if hidden:
        remove_entries(graph.initializer, _is_hidden)


def _is_hidden(initializer: TensorProto) -> bool:
    # protobuf would refuse a name that is not UTF-8 for the new input.
    return is_external(initializer) and isinstance(initializer.name, str)
