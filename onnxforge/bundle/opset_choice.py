"""Chooses a bundle's opset and IR version."""

from functools import cache

import onnx
from onnx import ModelProto, helper

from onnxforge.errors import ForgeError
from onnxforge.model.opsets import lowest_ir_version
from onnxforge.tensors.dtypes import DType, known_to_onnx

DEFAULT_OPSET = 18
DEFAULT_IR_VERSION = 10

# Before these, every initializer had to be an input, and Cast named its type with a string.
_OLDEST_IR_VERSION = 4
_OLDEST_OPSET = 7


def choose_versions(
    needs: dict[tuple[str, DType], str], opset: int | None, ir_version: int | None
) -> tuple[int, int]:
    """Return the opset and the IR version, given a place where each operator meets each dtype."""
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and opset not in range(_OLDEST_OPSET, newest + 1):
        raise ForgeError(f"the opset must be from {_OLDEST_OPSET} to {newest}, not {opset!r}")
    if ir_version is not None and ir_version not in range(_OLDEST_IR_VERSION, onnx.IR_VERSION + 1):
        raise ForgeError(
            f"the IR version must be from {_OLDEST_IR_VERSION} to {onnx.IR_VERSION}, "
            f"not {ir_version!r}"
        )
    usual = range(_OLDEST_OPSET, DEFAULT_OPSET + 1)
    chosen = opset or max(n for n in usual if ir_version is None or _ir_of(n) <= ir_version)
    least_ir = _OLDEST_IR_VERSION
    for (operator, dtype), place in needs.items():
        if not known_to_onnx(dtype):
            raise ForgeError(f"{place}: onnx {onnx.__version__} has no {dtype.name}; upgrade onnx")
        first = first_opset(operator, dtype) or _OLDEST_OPSET
        if opset is not None and first > opset:
            raise ForgeError(f"{place}: {dtype.name} needs opset {first}, not {opset}")
        needed_ir = max(dtype.ir_version, _ir_of(first))
        if ir_version is not None and needed_ir > ir_version:
            raise ForgeError(
                f"{place}: {dtype.name} needs IR version {needed_ir}, not {ir_version}"
            )
        chosen, least_ir = max(chosen, first), max(least_ir, needed_ir)
    if ir_version is not None and _ir_of(chosen) > ir_version:
        raise ForgeError(f"opset {chosen} needs IR version {_ir_of(chosen)}, not {ir_version}")
    return chosen, ir_version or max(DEFAULT_IR_VERSION, least_ir, _ir_of(chosen))


@cache
def _ir_of(opset: int) -> int:
    return lowest_ir_version(ModelProto(opset_import=[helper.make_opsetid("", opset)]))


@cache
def first_opset(operator: str, dtype: DType) -> int | None:
    """Return the first opset in which the operator gives this type, if there is one."""
    for opset in range(_OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if f"tensor({dtype.onnx_name})" in onnx.defs.get_schema(operator, opset).outputs[0].types:
            return opset
    return None
