"""Puts nested tensors into an ONNX model that returns them, and takes them out again."""

from onnxforge.bundle.containers import register_container
from onnxforge.bundle.packing import pack
from onnxforge.bundle.unpacking import unpack

__all__ = ["pack", "register_container", "unpack"]
