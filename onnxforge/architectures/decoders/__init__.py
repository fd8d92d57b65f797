"""Decoders: language models that continue a text."""
