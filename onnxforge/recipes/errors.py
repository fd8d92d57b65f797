"""The ways in which a recipe gives no model."""

from __future__ import annotations

from onnxforge.errors import ForgeError


class BuildError(ForgeError):
    """A recipe raised, or its model does not have exactly the expected errors."""

    exit_status = 1


class UnsupportedError(ForgeError):
    """A recipe cannot be built with these parameters, or in this environment.

    Raise it in a recipe. It is an error when the recipe was asked for by name, and a reason to
    skip the recipe under a glob.
    """


class TooNewError(UnsupportedError):
    """The model needs a newer opset or IR version than the one asked for."""


class MissingModuleError(UnsupportedError):
    """The recipe needs an optional dependency that is not installed."""


class OutputError(ForgeError):
    """The output folder cannot be written, which ends the whole build."""
