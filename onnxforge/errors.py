"""The exception behind every expected failure, and the kinds that several layers raise."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class ForgeError(Exception):
    """A failure that is the input's or the machine's doing. Its message names the cause."""

    exit_status = 2
    """What the command line exits with: 2 if the job could not be tried, 1 if the answer is no."""


class UnsupportedError(ForgeError):
    """A recipe cannot be built with these parameters, or in this environment.

    Raise it in a recipe. It is an error when the recipe was asked for by name, and a reason to
    skip the recipe under a glob.
    """


class TooNewError(UnsupportedError):
    """The model needs a newer opset or IR version than the one asked for."""


def os_cause(error: OSError) -> str:
    """Return the system's words for an error, to end a sentence with: "permission denied"."""
    cause = error.strerror or str(error)
    return cause[:1].lower() + cause[1:]


@contextmanager
def file_errors(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn an OSError into a ForgeError such as "m.onnx: cannot read: permission denied"."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ForgeError(f"{path}: cannot {verb}: {os_cause(error)}") from error


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Have every error in the block say first where it arose."""
    try:
        yield
    except ForgeError as error:
        if str(error).startswith(f"{label}: "):
            raise
        raise ForgeError(f"{label}: {error}") from error
