"""The forms of a model: what was asked for, and the passes over its finished graph."""
