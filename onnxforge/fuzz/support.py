"""Learns what a runtime does not support, so that the generators stop drawing it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from onnxforge.fuzz.draft import OLDEST_OPSET
from onnxforge.fuzz.settings import GeneratorSettings, NodeSignature
from onnxforge.operators.schemas import NEWEST_OPSETS

# After so many refusals, something that has never run is left out.
_KERNEL_REFUSALS, _OPERATOR_REFUSALS, _DTYPE_REFUSALS, _OPSET_REFUSALS = 2, 3, 6, 2
# A guess may be wrong, so one model in so many is drawn as if nothing had been learnt.
_RETRY_EVERY = 10
_BLAMES_OPSET = re.compile(r"\bopset|\bIR version", re.IGNORECASE)

_Avoidable = NodeSignature | tuple[str, int]


class LearntSupport:
    """What one worker has seen a runtime run and refuse. It contains what is to be left out."""

    def __init__(self) -> None:
        self._has_run: set[Hashable] = set()
        self._refusals: Counter[Hashable] = Counter()

    def ran(self, signatures: Iterable[_Avoidable], opset: int) -> None:
        """Note the nodes of a model that ran."""
        self._has_run.add(opset)
        for signature in signatures:
            self._has_run.update(trait for trait, _ in _traits(signature))

    def refused(self, signatures: Iterable[_Avoidable], opset: int, message: str) -> None:
        """Note the node that a model did not get past, with the nodes of its subgraphs."""
        if opset not in self._has_run and _BLAMES_OPSET.search(message):
            self._refusals[opset] += 1
            return
        self._refusals.update({trait for one in signatures for trait, _ in _traits(one)})

    def __contains__(self, item: object) -> bool:
        return isinstance(item, tuple) and any(self._is_lacking(*one) for one in _traits(item))

    def _is_lacking(self, trait: Hashable, refusals: int) -> bool:
        return self._refusals.get(trait, 0) >= refusals and trait not in self._has_run

    def narrowed(self, settings: GeneratorSettings, number: int) -> GeneratorSettings:
        """Return the settings for the model of this number."""
        if number % _RETRY_EVERY == 0:
            return settings
        opsets = settings.opsets or range(OLDEST_OPSET, NEWEST_OPSETS[""] + 1)
        kept = tuple(opset for opset in opsets if not self._is_lacking(opset, _OPSET_REFUSALS))
        return replace(settings, opsets=kept or settings.opsets, avoid=self)


def _traits(signature: _Avoidable) -> Iterator[tuple[Hashable, int]]:
    """Yield what a refusal may be due to, each with the refusals that it takes to leave it out."""
    yield signature[0], _OPERATOR_REFUSALS
    if isinstance(signature, NodeSignature):
        yield signature, 1
        yield signature[:2], _KERNEL_REFUSALS
        yield (signature.operator, signature.inputs[:1], signature.outputs[:1]), _KERNEL_REFUSALS
        for dtype in {*signature.inputs, *signature.outputs} - {""}:
            yield ("dtype", dtype), _DTYPE_REFUSALS
