"""The exception behind every expected failure, and help with wording it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ForgeError(Exception):
    """A failure that is the input's or the machine's doing. Its message names the cause."""

    exit_status = 2
    """What the command line exits with: 2 if the job could not be tried, 1 if the answer is no."""


def suggest(name: str, candidates: Iterable[str], least_likeness: float = 0.5) -> str:
    """Return a sentence to append that offers the candidate nearest to `name`, or ""."""
    import difflib

    by_folded_name = {candidate.casefold(): candidate for candidate in sorted(candidates)}
    nearest = difflib.get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=least_likeness)
    return f" Did you mean '{by_folded_name[nearest[0]]}'?" if nearest else ""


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
