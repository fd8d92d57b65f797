"""The rules of validation, each beside its check."""
