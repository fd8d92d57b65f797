"""The builder's exception."""

from onnxforge.errors import ForgeError


class GraphError(ForgeError):
    """A call to the builder that no model can express, valid or not."""

    exit_status = 1
