"""Finds the private text of a model, and removes or replaces it."""

from onnxforge.weights.scrubbing.name_map import NameMap
from onnxforge.weights.scrubbing.scrubber import parse_kinds, remaining_text, scrub_model

__all__ = ["NameMap", "parse_kinds", "remaining_text", "scrub_model"]
