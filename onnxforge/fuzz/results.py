"""What `fuzz` returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class FuzzFinding:
    """One cause of failures, with the reduced case that shows it."""

    folder: str
    """Its name in the output folder."""
    status: str
    operators: tuple[str, ...]
    count: int
    """How many models of this run failed for this cause."""
    seed: int
    message: str
    nodes: int
    passes: tuple[str, ...] = ()
    """The passes of onnxruntime's optimiser that the failure needs."""

    def to_json(self) -> dict[str, object]:
        """The finding as `fuzz --json` gives it."""
        return {name: list(v) if isinstance(v, tuple) else v for name, v in asdict(self).items()}


@dataclass(frozen=True)
class FuzzResult:
    """The models that were written or tried, and what they found."""

    models: int
    findings: tuple[FuzzFinding, ...] = ()
    runtime: str | None = None
    version: str | None = None
    counts: Mapping[str, int] = field(default_factory=dict)
    """The models by status. "skipped" are failures that rounding explains, or that went away."""
    warnings: tuple[str, ...] = ()
    interrupted: bool = False

    def to_json(self) -> dict[str, object]:
        """The result as `fuzz --json` gives it."""
        return {
            "models": self.models,
            "findings": [finding.to_json() for finding in self.findings],
            "runtime": self.runtime,
            "version": self.version,
            "counts": dict(self.counts),
            "warnings": list(self.warnings),
            "interrupted": self.interrupted,
        }
