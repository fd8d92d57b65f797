"""What a build tells its caller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from onnx import ModelProto

from onnxforge.errors import ForgeError
from onnxforge.model.index import Case, Expectation

Status = Literal["built", "unchanged", "drifted", "skipped", "left-out", "refused", "failed"]


@dataclass(frozen=True)
class RecipeResult:
    """What became of one recipe.

    | Status | Meaning |
    |---|---|
    | built, unchanged | Its files are current: at least one was written, or none had to be |
    | drifted | A check found a file missing or different |
    | skipped | It matched a glob, and does not support this build, or is newer than the folder |
    | left-out | It matched a glob, and needs a newer opset or IR version |
    | refused | As the last two, but it was asked for by name |
    | failed | It raised, or its errors are not the expected ones |
    """

    name: str
    status: Status
    path: Path | None = None
    """Its model; for a folder recipe, the folder; for a recipe with no model, its first file."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file, by its path within the output folder."""
    expect: tuple[Expectation, ...] = ()
    messages: tuple[str, ...] = ()
    """Why it was not built, or how it drifted."""
    warnings: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """The warnings that say that its output is not what it seems, which `-q` does not hide."""
    cases: tuple[Case, ...] = ()
    """With test data, one for each model file."""
    notes: tuple[str, ...] = ()
    """What a check found that a new build would add to the entry of an earlier release."""
    ignore: tuple[str, ...] = ()
    """The findings that its recipe waives."""

    def to_json(self) -> dict[str, object]:
        """The result as `build --json` gives it."""
        return {
            "name": self.name,
            "status": self.status,
            "files": dict(sorted(self.files.items())),
            "expect": [expectation.to_json() for expectation in self.expect],
            "messages": list(self.messages),
            "warnings": list(self.warnings),
            "caveats": list(self.caveats),
            **({"cases": [case.to_json() for case in self.cases]} if self.cases else {}),
            **({"notes": list(self.notes)} if self.notes else {}),
        }


def why_not_built(result: RecipeResult) -> str:
    """Return a recipe's name and messages as one message, with its further lines indented."""
    return f"{result.name}: " + "\n  ".join(result.messages)


@dataclass(frozen=True)
class BuildResult:
    """What a build did to a folder, or with `check` what it found there."""

    recipes: tuple[RecipeResult, ...]
    pruned: tuple[str, ...] = ()
    """The files that pruning removed, or with `check` would remove."""
    warnings: tuple[str, ...] = ()
    checked: bool = False

    @property
    def ok(self) -> bool:
        """Whether the folder is now as the recipes describe it."""
        bad = self.with_status("drifted", "refused", "failed")
        return not bad and not (self.checked and self.pruned)

    def with_status(self, *statuses: Status) -> list[RecipeResult]:
        """The results that have one of these statuses."""
        return [result for result in self.recipes if result.status in statuses]

    def to_json(self) -> dict[str, object]:
        """The result as `build --json` gives it."""
        return {
            "ok": self.ok,
            "recipes": [result.to_json() for result in self.recipes],
            "pruned": list(self.pruned),
            "warnings": list(self.warnings),
        }


@dataclass(frozen=True)
class Built:
    """One recipe, built in memory."""

    name: str
    models: Mapping[str, ModelProto]
    """Its models by file name, each with all its weights inline."""
    files: Mapping[str, bytes]
    """Its other files."""
    expect: tuple[Expectation, ...]
    warnings: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """The warnings that say that it is not what it seems."""

    @property
    def model(self) -> ModelProto:
        """The recipe's one model."""
        if len(self.models) != 1:
            made = ", ".join([*self.models, *self.files])
            raise ForgeError(f"{self.name} makes {made}: choose from .models or .files.")
        return next(iter(self.models.values()))
