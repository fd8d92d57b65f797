"""Describes a model for people: a summary, its graph as text, a drawing, and how two differ."""

from onnxforge.show.describing import describe_lines, show_model
from onnxforge.show.diffing import DiffResult, diff_models
from onnxforge.show.listing import list_model
from onnxforge.show.mermaid import draw_mermaid
from onnxforge.show.summary import Summary, summarize

__all__ = [
    "DiffResult",
    "Summary",
    "describe_lines",
    "diff_models",
    "draw_mermaid",
    "list_model",
    "show_model",
    "summarize",
]
