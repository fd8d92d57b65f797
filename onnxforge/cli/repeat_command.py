"""Writes the command line that runs one case of `test` again."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxforge.suite.results import CaseScore


@dataclass(frozen=True)
class RepeatCommand:
    """The flags of a run that decide how a case comes out."""

    runtime_flags: Mapping[str, Sequence[str]]
    """The words that choose each runtime, by its name."""
    shared_flags: Sequence[str] = ()

    def of(self, case: CaseScore, runtime: str) -> str:
        """Return the command for a POSIX shell."""
        return f"{self.start(case)} {self.end(runtime)}".rstrip()

    def start(self, case: CaseScore) -> str:
        """Return the part that chooses the case."""
        target, *flags = case.arguments or [case.name]
        target = f"./{target}" if target.startswith("-") else target
        return _joined(["onnxforge", "test", target, *flags])

    def end(self, runtime: str) -> str:
        """Return the part that chooses the runtime and the settings."""
        return _joined([*self.runtime_flags[runtime], *self.shared_flags])


def _joined(words: Sequence[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if word.isprintable() and "##" not in word:
        return shlex.quote(word)
    # The console would spell these characters out, which only $'...' reads back.
    spelt = (
        chr(byte) if bytes([byte]).isalnum() or byte in b"/._-" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelt)}'"
