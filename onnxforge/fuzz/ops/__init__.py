"""The proposers, by family. Importing this package files them."""

from onnxforge.fuzz.ops import elementwise  # noqa: F401
