"""The ways in which a recipe gives no model."""

from __future__ import annotations

from onnxforge.errors import ForgeError, UnsupportedError


class BuildError(ForgeError):
    """A recipe raised, or its model does not have exactly the expected errors."""

    exit_status = 1


class MissingModuleError(UnsupportedError):
    """The recipe needs an optional dependency that is not installed."""


class OutputError(ForgeError):
    """The output folder cannot be written, which ends the whole build."""
