"""The result of injecting a fault."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from onnx import ModelProto

from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.model.index import Expectation
from onnxforge.validation import Finding


@dataclass(frozen=True)
class Twin:
    """A model that is invalid in exactly one known way. A recipe may return it as it is."""

    fault: str
    error: Finding
    """What `validate` finds in it."""
    path: Path | None
    """Where it was written, if it was."""
    warnings: tuple[str, ...]
    lazy_model: Model | bytes = field(repr=False, compare=False)
    """For onnxforge itself, which writes the twin without reading its weights."""

    @property
    def expect(self) -> tuple[Expectation, ...]:
        """The one error, as `expect` and the index declare it."""
        return (self.error.expectation,)

    @cached_property
    def model(self) -> ModelProto:
        """The twin in memory. The data file of `truncated-external-data` is not part of it."""
        if isinstance(self.lazy_model, bytes):
            raise ForgeError(f"the twin of {self.fault} is no ModelProto; take its `content`")
        return self.lazy_model.to_proto()

    @property
    def content(self) -> bytes:
        """The twin as the bytes of a binary file."""
        return (
            self.lazy_model
            if isinstance(self.lazy_model, bytes)
            else self.model.SerializeToString()
        )

    def to_json(self) -> dict[str, object]:
        """Return the twin as `break --json` gives it."""
        return {
            "fault": self.fault,
            "path": None if self.path is None else str(self.path),
            "expect": [expectation.to_json() for expectation in self.expect],
            "message": self.error.message,
        }
