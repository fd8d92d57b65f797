"""Finds every independent fault of a model in one pass, each under the name of a rule."""

from onnxforge.model.outline import Position
from onnxforge.validation.expectations import Mismatch, check_expectations, match_expectations
from onnxforge.validation.findings import Finding, Rule, Severity
from onnxforge.validation.report import Report
from onnxforge.validation.rule_registry import RULES, explain, rule_named
from onnxforge.validation.validator import validate

__all__ = [
    "RULES",
    "Finding",
    "Mismatch",
    "Position",
    "Report",
    "Rule",
    "Severity",
    "check_expectations",
    "explain",
    "match_expectations",
    "rule_named",
    "validate",
]
