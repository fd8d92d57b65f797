"""The line of a recipe that made a node or a tensor."""

import linecache
import os
import sys
from dataclasses import dataclass
from types import CodeType

CallSite = tuple[CodeType, int]
"""Code and an offset into it. Finding the line costs time, so that waits until it is asked for."""

_PLUMBING = ("onnxforge.graph.", "onnx_graphsurgeon.")


@dataclass(frozen=True)
class SourceLine:
    """A line of Python source."""

    file: str
    line: int
    text: str

    @classmethod
    def at(cls, site: CallSite) -> "SourceLine":
        """Find the line that holds a call site."""
        code, offset = site
        lines = (line for start, end, line in code.co_lines() if start <= offset < end)
        line = next(lines, None) or code.co_firstlineno
        return cls(code.co_filename, line, linecache.getline(code.co_filename, line).strip())

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}    {self.text}".rstrip()


def call_site() -> CallSite:
    """Give the nearest caller outside the builder."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    return frame.f_code, frame.f_lasti
