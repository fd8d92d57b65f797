"""Which opsets a model imports, and which IR version it needs."""

from collections.abc import Iterator

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, TypeProto, helper

from onnxforge.model.outline import Body
from onnxforge.model.walk import Scope, scope_tensors, scopes
from onnxforge.operators.registry import OUTPUT_DTYPE_ATTRIBUTES
from onnxforge.operators.table import canonical_domain
from onnxforge.tensors.dtypes import DTYPES

FIRST_IR_WITH_OPSETS = 3
FIRST_IR_WITH_FREE_INITIALIZERS = 4
STANDARD_OPSETS: dict[str, tuple[int, int]] = onnx.defs.C.schema_version_map()
"""The first and the last version of each domain that onnx defines."""


def opsets(owner: ModelProto | FunctionProto) -> dict[str, int]:
    """Return the highest imported version of each domain. The default one is always spelt ""."""
    versions: dict[str, int] = {}
    for entry in owner.opset_import:
        domain = canonical_domain(entry.domain)
        versions[domain] = max(entry.version, versions.get(domain, entry.version))
    return versions


def importer(model: ModelProto, body: Body) -> ModelProto | FunctionProto:
    """Return the model or function whose imports hold for `body`."""
    return body.root.proto if isinstance(body.root.proto, FunctionProto) else model


def imports_of(model: ModelProto, body: Body) -> dict[str, int]:
    """Return the version of each domain that the nodes of `body` may use."""
    imports = opsets(importer(model, body))
    if not imports and 0 < model.ir_version < FIRST_IR_WITH_OPSETS:
        return {"": 1}
    return imports


def passed_inputs(model: ModelProto, body: Body) -> int:
    """Count the inputs that a body is passed. Until IR 4, a subgraph's initializers follow."""
    count = len(body.inputs)
    if body.owner and 0 < model.ir_version < FIRST_IR_WITH_FREE_INITIALIZERS:
        initializers = set(body.initializers)
        while count and body.inputs[count - 1] in initializers:
            count -= 1
    return count


def lowest_ir_version(proto: ModelProto) -> int:
    """Return the lowest IR version that allows the model's opsets and the features that it uses."""
    needed = [FIRST_IR_WITH_OPSETS]
    importers: list[ModelProto | FunctionProto] = [proto, *proto.functions]
    for owner in importers:
        needed += [_opset_ir_version(*entry) for entry in opsets(owner).items()]
    if proto.training_info:
        needed.append(7)
    if proto.configuration:
        needed.append(11)
    for scope in scopes(proto):
        needed.append(max(_scope_ir_versions(scope), default=0))
    return max(needed)


def _opset_ir_version(domain: str, version: int) -> int:
    # onnx lists only the opsets that it released, so take the nearest one at or above.
    released = sorted(
        (opset, ir_version)
        for (name, opset), ir_version in helper.OP_SET_ID_VERSION_MAP.items()
        if name == (domain or "ai.onnx")
    )
    if not released:
        return FIRST_IR_WITH_OPSETS
    return int(next((ir for opset, ir in released if opset >= version), released[-1][1]))


def _scope_ir_versions(scope: Scope) -> Iterator[int]:
    body = scope.body
    if isinstance(body, GraphProto):
        # Before IR 4, every initializer had to be an input as well.
        if not {tensor.name for tensor in body.initializer} <= {value.name for value in body.input}:
            yield 4
        for value in (*body.input, *body.output, *body.value_info):
            yield 10 if value.metadata_props else 0
            yield _type_ir_version(value.type)
    else:
        yield 10 if body.overload or body.value_info else 9 if body.attribute_proto else 8
    yield 10 if body.metadata_props else 0
    for site in scope_tensors(scope):
        yield 10 if site.tensor.metadata_props else 0 if site.sparse is None else 6
        yield _dtype_ir_version(site.tensor.data_type)
    for node in body.node:
        if node.metadata_props or node.overload:
            yield 10
        for attribute in node.attribute:
            if attribute.name in OUTPUT_DTYPE_ATTRIBUTES and not node.domain:
                yield _dtype_ir_version(attribute.i)


def _dtype_ir_version(number: int) -> int:
    return DTYPES[number].ir_version if number in DTYPES else 0


def _type_ir_version(value_type: TypeProto) -> int:
    match value_type.WhichOneof("value"):
        case "tensor_type":
            return _dtype_ir_version(value_type.tensor_type.elem_type)
        case "sequence_type":
            return _type_ir_version(value_type.sequence_type.elem_type)
        case "map_type":
            return _type_ir_version(value_type.map_type.value_type)
        case "optional_type":
            return max(8, _type_ir_version(value_type.optional_type.elem_type))
        case "sparse_tensor_type":
            return max(8, _dtype_ir_version(value_type.sparse_tensor_type.elem_type))
    return 0
