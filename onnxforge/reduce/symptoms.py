"""Tells whether two failures are the same one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxforge.backends.tolerance import assumed_tolerance
from onnxforge.backends.verdict import Verdict
from onnxforge.model.outline import Outline
from onnxforge.testdata.comparison import Comparison, compare_value
from onnxforge.testdata.runtime_values import RuntimeValue
from onnxforge.wording import as_text

# How much smaller an error may get. One faulty kernel may add to it in dozens of layers.
_LIKE_ERROR = 1 / 30
# Inner values are often on another scale than the outputs, so this says less.
_LIKE_ABSOLUTE_ERROR = 1 / 300

_DIFFERING_WORDS = 0.1
_PATH_OR_ADDRESS = re.compile(r"[^\s'\"(\[]*[/\\][^\s'\")\]]*|0x[0-9a-fA-F]+")
_TOKEN = re.compile(r"\w(?:[\w.:#-]*\w)?")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_ENDING = re.compile(r"exit status \d+|\bSIG[A-Z]+\b")


class MessageLikeness:
    """Compares messages without what reducing changes: names, numbers and paths."""

    def __init__(self, outline: Outline) -> None:
        self._operators = {as_text(node.op_type) for node in outline.nodes()}
        names = {name for body in outline.bodies for name in body.definitions}
        names.update(node.proto.name for node in outline.nodes())
        graph = outline.proto.graph
        for info in (*graph.input, *graph.output, *graph.value_info):
            names.update(dim.dim_param for dim in info.type.tensor_type.shape.dim)
        self._names = set(map(as_text, names)) - self._operators - {""}

    def are_alike(self, first: str, second: str) -> bool:
        """Whether they name the same operators and end alike, and few other words differ."""
        one, other = self._words(first), self._words(second)
        differing = set(one) ^ set(other)
        return (
            same_ending(first, second)
            and one[-1:] == other[-1:]
            and differing.isdisjoint(self._operators)
            and len(differing) <= _DIFFERING_WORDS * len({*one, *other})
        )

    def _words(self, message: str) -> list[str]:
        words = []
        for token in _TOKEN.findall(_PATH_OR_ADDRESS.sub(" ", message)):
            # A runtime makes names of its own by adding to the model's.
            if self._names.isdisjoint((token, token.partition(".")[0], token.rpartition(".")[0])):
                plain = token if token in self._operators else _NUMBER.sub("", token)
                words += re.findall(r"[^\W_]\w*", plain)
        return words


def same_ending(first: str, second: str) -> bool:
    """Whether two messages tell of the same exit status or signal, or of none."""
    return _ENDING.findall(first)[:1] == _ENDING.findall(second)[:1]


@dataclass(frozen=True)
class WrongOutput:
    """One output that differs from the expected value."""

    name: str
    comparison: Comparison
    size: float
    """The largest error over the largest expected value; at most 1, as for NaN or a shape."""
    absolute: float | None
    """For floats: `size`, on the scale of the expected values."""

    def is_like(self, original: "WrongOutput") -> bool:
        """Whether this differs in the same way, and not by much less."""
        own, other = self.absolute, original.absolute
        return (
            self.comparison.kind == original.comparison.kind
            and self.size >= _LIKE_ERROR * original.size
            and not (own and other and own < _LIKE_ABSOLUTE_ERROR * other)
        )

    @property
    def verdict(self) -> Verdict:
        """The verdict on a model with this output alone."""
        message = f"output '{as_text(self.name)}': {self.comparison.message}"
        return Verdict("wrong", "compare", message, self.comparison.max_error, 0, self.comparison)


def wrong_outputs(
    expected: Mapping[str, RuntimeValue],
    actual: Sequence[RuntimeValue],
    rtol: float,
    atol: float,
    random: bool = False,
) -> Iterator[WrongOutput]:
    """Yield each output that is not within the tolerance."""
    for (name, wanted), found in zip(expected.items(), actual, strict=True):
        comparison = compare_value(wanted, found, rtol=rtol, atol=atol, random=random)
        if not comparison.matches:
            yield _measured(name, wanted, comparison)


def _measured(name: str, expected: RuntimeValue, comparison: Comparison) -> WrongOutput:
    is_whole = isinstance(expected, np.ndarray) and expected.dtype.kind in "iu"
    peak = assumed_tolerance([np.asarray(expected, float) if is_whole else expected]).peak
    if not (comparison.max_error and peak):
        return WrongOutput(name, comparison, 1.0, None)
    error = min(comparison.max_error, peak)
    return WrongOutput(name, comparison, error / peak, None if is_whole else error)
