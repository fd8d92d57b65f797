"""Converts torch's tensors. torch is imported only to give one back."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from onnxforge.errors import ForgeError
from onnxforge.system.payloads import StreamedPayload
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.lazy_tensor import LazyTensor, check_fits_memory, pieces

# torch names these types as numpy and ml_dtypes do.
_DTYPES = {f"torch.{dtype.numpy.name}": dtype for dtype in DTYPES.values() if dtype.bits >= 8}


def is_tensor(value: object) -> bool:
    """Tell whether `value` is a torch tensor. If torch was never imported, it cannot be."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def from_tensor(tensor: Any) -> LazyTensor:
    """Return a tensor of any layout and device, which is not copied as a whole."""
    torch = sys.modules["torch"]
    if tensor.is_nested or tensor.layout != torch.strided:
        raise ForgeError("a sparse or nested tensor cannot be packed; make it dense first")
    if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = "tensor on the meta device" if tensor.is_meta else type(tensor).__name__
        raise ForgeError(f"a {kind} has no values of its own to pack")
    if str(tensor.dtype) not in _DTYPES:
        raise ForgeError(f"ONNX has no dtype for {tensor.dtype}")
    dtype, source = _DTYPES[str(tensor.dtype)], tensor.detach()

    def in_row_order() -> Iterator[memoryview]:
        for piece in pieces(source) if source.numel() else ():
            # A copy settles strides, the device, and a pending conjugation or negation.
            flat = torch.empty(piece.numel(), dtype=piece.dtype, device="cpu")
            flat.view(piece.shape).copy_(piece)
            yield flat.view(torch.uint8).numpy().data

    payload = StreamedPayload(dtype.raw_size(source.numel()), in_row_order)
    return LazyTensor(dtype, tuple(source.shape), payload)


def to_tensor(stored: LazyTensor, device: Any) -> Any:
    """Return the values as a new tensor on `device`."""
    torch = import_optional("torch")
    dtype = getattr(torch, stored.dtype.numpy.name, None) if stored.dtype.bits >= 8 else None
    if dtype is None:
        raise ForgeError(f"this torch has no {stored.dtype.name}; as_numpy=True gives an array")
    check_fits_memory(stored.size)
    tensor = torch.empty(stored.shape, dtype=dtype, device="cpu")
    if stored.count:
        stored.read_into(tensor.view(-1).view(torch.uint8).numpy())
    try:
        return tensor.to(torch.device(device))
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise ForgeError(f"it cannot be put on the device '{device}': {cause}") from error


def import_optional(module: str) -> Any:
    """Return a module of torch or transformers, which only some values need."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ForgeError(
            f"it needs {package}, which cannot be imported ({error}): "
            f"pip install {package}, or pass as_numpy=True"
        ) from error
