"""Breaks a valid model on purpose, in exactly one known way."""

from onnxforge.faults.definition import Fault
from onnxforge.faults.injection import NotApplicableError, inject_all, inject_fault
from onnxforge.faults.registry import list_faults
from onnxforge.faults.twin import Twin

__all__ = ["Fault", "NotApplicableError", "Twin", "inject_all", "inject_fault", "list_faults"]
