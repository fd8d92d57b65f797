"""Shape rules for the operators that onnxruntime's optimiser, quantizers and genai write.

Where an operator's description and onnxruntime's kernel differ, a row allows what either does.
"""

from onnxforge.inference.ops.microsoft import attention, fused, quantized  # noqa: F401
