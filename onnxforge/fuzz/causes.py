"""Tells whether two failures have one cause."""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass

from onnxforge.backends.messages import lasting_words
from onnxforge.backends.verdict import Verdict
from onnxforge.fuzz.drawing import CONTROL_FLOW
from onnxforge.fuzz.every_operator import operator_names
from onnxforge.fuzz.optimizer_passes import MANY_RULES

EVERY_MODEL = "it fails on every model"
"""As `FaultCause.words`: the runtime itself is broken, so no operator is to blame."""

# Shorter messages, such as "exit status 1", are the same for unrelated faults.
_TELLING_WORDS = 6
# Runtimes compute the shapes of each such family in one place.
_FAMILY = re.compile(r"^Reduce|^ArgM|^Global|Pool$")
# These only carry a fault to where it shows.
_CARRIERS = frozenset({"Constant", "Identity", "Transpose", "QuantizeLinear", "DequantizeLinear"})


@dataclass(frozen=True)
class FaultCause:
    """What is known of why a model fails."""

    symptom: str
    """"values", "shape", "dtype" and so on for wrong outputs; else "load", "run" or the status."""
    operators: frozenset[str]
    passes: tuple[str, ...] = ()
    """Those of onnxruntime's optimiser that the failure needs."""
    words: str = ""
    """The runtime's message without names and numbers, if that is enough to know it by."""

    @classmethod
    def of(
        cls, verdict: Verdict, operators: Iterable[str], passes: tuple[str, ...]
    ) -> "FaultCause":
        """Describe a failure of a model with these operators."""
        symptom, words = str(verdict.status), []
        if verdict.comparison is not None:
            symptom = verdict.comparison.kind or symptom
        elif verdict.status == "error":
            symptom = verdict.stage or symptom
            words = lasting_words(verdict.message, operator_names())  # Drawn names have digits.
        telling = " ".join(words) if len(words) >= _TELLING_WORDS else ""
        return cls(symptom, frozenset(operators), passes, telling)

    def explains(self, other: "FaultCause", blamed: Set[str] | None = None) -> bool:
        """Tell whether this cause, of a reduced model, accounts for another failure.

        `blamed` are the operators at which the other model starts to fail, if it is not reduced.
        """
        if EVERY_MODEL in (self.words, other.words):
            return self.words == other.words
        if self.passes or other.passes:
            return self._explains_rewrite(other)
        if self.words and self.words == other.words:
            return True
        # A wrong shape ends the run where it no longer fits.
        if self.symptom != other.symptom and {self.symptom, other.symptom} != {"shape", "run"}:
            return False
        ours, theirs, last = (
            self._grouped(names)
            for names in (self.operators, other.operators, blamed or other.operators)
        )
        # Reducing inlines a body if it can, so one that is left is not itself at fault.
        ours = ours & CONTROL_FLOW or ours - {"Constant"} or ours
        return ours <= theirs and not ours.isdisjoint(last)

    def _grouped(self, operators: Set[str]) -> set[str]:
        if self.symptom == "values":
            return set(operators)
        return {found[0] if (found := _FAMILY.search(name)) else name for name in operators}

    def _explains_rewrite(self, other: "FaultCause") -> bool:
        # One wrong rewrite shows as values, as a shape or as a failed run, as the sizes fall.
        apart = ("load", "crash", "timeout")
        if self.symptom != other.symptom and (self.symptom in apart or other.symptom in apart):
            return False
        ours, theirs = set(self.passes), set(other.passes)
        if (ours & theirs) - MANY_RULES:
            return True
        is_nested = bool(ours & theirs) and (ours <= theirs or theirs <= ours)
        is_same_message = bool(self.words) and self.words == other.words
        return is_nested and (is_same_message or self.operators - _CARRIERS <= other.operators)
