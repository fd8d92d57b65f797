"""Our operators, written from the spec, a file to a family. `kernels.py` says how to write one."""

from onnxforge.backends.reference.ops import control_flow  # noqa: F401
