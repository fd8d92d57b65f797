"""Describes a model for people: a summary, its graph as text, and a drawing."""

from onnxforge.show.listing import list_model
from onnxforge.show.mermaid import draw_mermaid
from onnxforge.show.summary import Summary, summarize

__all__ = ["Summary", "draw_mermaid", "list_model", "summarize"]
