"""The kinds of private text, as `--scrub` and the report name them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from onnxforge.errors import ForgeError
from onnxforge.operators import OperatorKey
from onnxforge.weights.analysis import Analysis
from onnxforge.weights.results import PrivateText
from onnxforge.weights.scrubbing import names, notes, strings
from onnxforge.weights.scrubbing.name_map import NameMap, is_placeholder
from onnxforge.wording import as_text, listed, suggest

KINDS = ("docs", "metadata", "names", "text")
_EXAMPLE_LENGTH = 60


def parse_kinds(scrub: str | Iterable[str]) -> set[str]:
    """Read kinds such as "docs,names" or "all"."""
    parts = [scrub] if isinstance(scrub, str) else list(scrub)
    kinds = {word.strip().lower() for part in parts for word in part.split(",")}
    if len(kinds) > 1:
        kinds.discard("")
    for kind in sorted(kinds - {*KINDS, "all"}):
        raise ForgeError(
            f"--scrub takes {listed(KINDS)}, with commas, or all; not {kind!r}."
            f"{suggest(kind, (*KINDS, 'all'))}"
        )
    return set(KINDS) if "all" in kinds else kinds


def scrub_model(analysis: Analysis, kinds: set[str]) -> NameMap:
    """Remove or replace these kinds of text. After this, the analysis is out of date."""
    name_map = NameMap()
    if "docs" in kinds:
        notes.scrub_docs(analysis.outline)
    if "metadata" in kinds:
        notes.scrub_metadata(analysis.outline)
    if "text" in kinds:
        strings.scrub_text(analysis, name_map)
    if "names" in kinds:
        names.scrub_names(analysis.outline, name_map)
    return name_map


def remaining_text(analysis: Analysis, scrubbed: set[str]) -> Iterator[PrivateText]:
    """Say what will remain once some kinds are scrubbed. Call it before they are."""
    outline = analysis.outline
    finders: dict[str, Callable[[], Iterable[str | bytes]]] = {
        "docs": lambda: notes.find_docs(outline),
        "metadata": lambda: notes.find_metadata(outline),
        "names": lambda: names.find_names(outline),
        "text": lambda: strings.find_text(analysis),
        "custom operators": lambda: _custom_operators(analysis),
    }
    for kind, find in finders.items():
        found = [] if kind in scrubbed else dict.fromkeys(find())
        if texts := [as_text(text) for text in found if text and not is_placeholder(text)]:
            # The longest is the likeliest to hold a path or a sentence.
            example = " ".join(max(texts, key=len).split())
            if len(example) > _EXAMPLE_LENGTH:
                example = f"{example[: _EXAMPLE_LENGTH - 3]}..."
            yield PrivateText(
                kind, len(texts), example, f"--scrub {kind}" if kind in KINDS else None
            )


def _custom_operators(analysis: Analysis) -> Iterator[str]:
    outline = analysis.outline
    nodes = chain.from_iterable(body.nodes for body in outline.all_bodies)
    one_of_each = {(node.domain, node.op_type): node for node in nodes if not outline.callee(node)}
    for (domain, name), node in one_of_each.items():
        if strings.is_custom(OperatorKey.of(node.proto)):
            yield f"{as_text(domain)}.{as_text(name)}".removeprefix(".")
