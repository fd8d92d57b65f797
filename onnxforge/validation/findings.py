"""What validation speaks in: rules, the findings that cite them, and where a finding lies."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from onnxforge.model.index import Expectation
from onnxforge.model.outline import Body, Node, Position
from onnxforge.wording import as_text

Severity = Literal["error", "warning", "note"]
Stage = Literal["access", "file", "structure", "schema", "shapes", "usage", "coverage", "run"]


@dataclass(frozen=True)
class Rule:
    """One way in which a model can be wrong, with why it matters and how to fix it."""

    name: str
    severity: Severity
    stage: Stage
    summary: str
    why: str
    fix: str

    @property
    def static_error(self) -> bool:
        """Whether a finding of this rule is a fault in the model itself, which makes it invalid."""
        return self.severity == "error" and self.stage not in ("access", "run")


@dataclass(frozen=True)
class Finding:
    """One thing that validation found, and where.

    `callers` holds the calls, outermost first, when a fault in a function's body shows only with
    their arguments.
    """

    rule: str
    severity: Severity
    message: str
    node: str | None = None
    tensor: str | None = None
    graph: str | None = None
    op_type: str | None = None
    position: Position | None = None
    callers: tuple[Position, ...] = ()
    fixable: bool = False
    """Whether `fix` has a safe repair for it."""
    has_unsafe_repair: bool = False

    @property
    def place(self) -> str:
        """The place in words, such as `MatMul 'project' in main`; empty for the whole model."""
        if self.node is not None:
            subject = f"{self.op_type or 'node'} '{self.node}'"
        elif self.tensor is not None:
            subject = f"tensor '{self.tensor}'"
        else:
            return f"graph {self.graph}" if self.graph else ""
        return f"{subject} in {self.graph}" if self.graph else subject

    @property
    def headline(self) -> str:
        """The severity, the rule and the place, on one line."""
        label = f"{self.severity}[{self.rule}]"
        return f"{label}: {self.place}" if self.place else label

    @property
    def expectation(self) -> Expectation:
        """The expectation that declares this finding."""
        return Expectation(self.rule, self.node)

    def to_json(self) -> dict[str, str | bool | None]:
        """Return the finding as the JSON report gives it."""
        return {
            "rule": self.rule,
            "severity": self.severity,
            "message": self.message,
            "node": self.node,
            "tensor": self.tensor,
            "graph": self.graph,
            "fixable": self.fixable,
        }

    def __str__(self) -> str:
        return f"{self.headline}\n  {self.message}"


def make_finding(
    rule: Rule, message: str, at: Node | Body | None = None, tensor: str | None = None
) -> Finding:
    """Make a finding of `rule` at a node, in a graph, or in the model as a whole."""
    name = None if tensor is None else as_text(tensor)
    if isinstance(at, Node):
        op_type = as_text(at.proto.op_type)
        return Finding(
            rule.name, rule.severity, message, at.label, name, at.body.path, op_type, at.position
        )
    return Finding(rule.name, rule.severity, message, None, name, at.path if at else None)


def is_waived(finding: Finding, waivers: Collection[str]) -> bool:
    """Whether `waivers` has its rule, or `RULE@NAME` with its node, or else with its tensor."""
    name = finding.tensor if finding.node is None else finding.node
    return finding.rule in waivers or (name is not None and f"{finding.rule}@{name}" in waivers)
