"""Makes a smaller model of a large one."""

from onnxforge.reduce.extraction import Extraction, extract

__all__ = ["Extraction", "extract"]
