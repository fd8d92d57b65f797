"""Finds out whether onnxruntime refused a model only for a version or an operator that it lacks."""

from collections.abc import Callable
from functools import cache
from typing import Any

import onnx
from onnx import ModelProto, TensorProto, helper

from onnxforge.backends.protocol import BackendError
from onnxforge.model import NotAModelError, load_model
from onnxforge.model.opsets import opsets
from onnxforge.model.walk import scopes
from onnxforge.operators.table import canonical_domain
from onnxforge.wording import as_text

_MAX_PROBED_VERSION = 1024
_OLDEST_VERSIONS = {"IR": 3, "": 7}

_OpenSession = Callable[[bytes], object]


def check_support(path: str, refusal: BackendError, open_session: _OpenSession) -> None:
    """Raise a more exact refusal, if onnxruntime is too old for the model or lacks an operator."""
    try:
        proto = load_model(path).proto
    except NotAModelError:
        return  # The refusal is right as it is.
    if too_new := _too_new(proto, open_session):
        raise BackendError(too_new, "too-new")
    if _lacks_operator(proto):
        raise BackendError(str(refusal), "unsupported", refusal.nodes)


def _too_new(proto: ModelProto, open_session: _OpenSession) -> str | None:
    """Say which version is past this runtime, having tried it on a model of one node."""
    import onnxruntime

    versions = [("IR", proto.ir_version), *opsets(proto).items()]
    for function in proto.functions:
        versions += opsets(function).items()
    for what, version in versions:
        low, high = _OLDEST_VERSIONS.get(what, 1), min(version, _MAX_PROBED_VERSION)
        if high <= low or _loads(open_session, what, high) or not _loads(open_session, what, low):
            continue
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if _loads(open_session, what, middle) else (low, middle)
        noun = "IR version" if what == "IR" else f"{what} opset".strip()
        return (
            f"{noun} {version} is too new for onnxruntime {onnxruntime.__version__}, "
            f"which takes {noun} {low} at most"
        )
    return None


@cache
def _loads(open_session: _OpenSession, what: str, version: int) -> bool:
    """Try the simplest model with this IR version, or with this opset of a domain."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y])
    versions = {**_OLDEST_VERSIONS, what: version}
    ir_version = versions.pop("IR")
    imports = [helper.make_opsetid(domain, number) for domain, number in versions.items()]
    probe = ModelProto(ir_version=ir_version, opset_import=imports, graph=graph)
    try:
        open_session(probe.SerializeToString())
    except Exception:  # Its exceptions share no other base.
        return False
    return True


def _lacks_operator(proto: ModelProto) -> bool:
    """Tell whether the model has a standard or custom operator that this runtime has not."""
    if not (known := _operators()):
        return False
    known |= {(canonical_domain(f.domain), f.name) for f in proto.functions}
    used = {
        (canonical_domain(node.domain), as_text(node.op_type))
        for scope in scopes(proto)
        for node in scope.body.node
    }
    return any(domain or onnx.defs.has(name) for domain, name in used - known)


@cache
def _operators() -> frozenset[tuple[str, str]]:
    from onnxruntime.capi import _pybind_state

    # Not every build lists its operators.
    schemas: list[Any] = getattr(_pybind_state, "get_all_operator_schema", list)()
    return frozenset((schema.domain, schema.name) for schema in schemas)
