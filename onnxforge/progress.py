"""Lets any layer announce long work, without knowing whether anyone draws it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def uncounted(_units: int) -> None:
    """Take the place of an `Advance` where nobody follows the work."""


@contextmanager
def task(description: str, total: int) -> Iterator[Advance]:
    """Announce `total` units of work, and yield the function that counts finished ones.

    Only the outermost task is shown: the steps of a long job do not each get a bar.
    """
    display = _display.get()
    if display is None:
        yield uncounted
        return
    with shown_by(None), display(description, total) as advance:
        yield advance


@contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    """Hand the tasks announced inside this block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
