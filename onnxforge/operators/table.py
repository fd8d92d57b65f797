"""The key of an operator, and the table that every package files its per-operator code in."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from onnx import NodeProto

from onnxforge.wording import as_text

ML_DOMAIN = "ai.onnx.ml"
MICROSOFT_DOMAIN = "com.microsoft"

#: Stands for the opset where none is imported, or where it does not matter.
LATEST = sys.maxsize

_Entry = TypeVar("_Entry")


class OperatorKey(NamedTuple):
    """An operator at one opset of its domain. The default domain is always spelt ""."""

    domain: str
    name: str
    opset: int = LATEST

    @staticmethod
    def of(node: NodeProto, opsets: Mapping[str, int] | None = None) -> OperatorKey:
        """The operator that a node names under these imports."""
        domain = canonical_domain(node.domain)
        opset = opset_of(domain, opsets) if opsets else None
        return OperatorKey(domain, as_text(node.op_type), LATEST if opset is None else opset)

    def is_standard(self, *names: str) -> bool:
        """Whether this is one of the named operators of the default domain."""
        return not self.domain and self.name in names


class OperatorTable(Generic[_Entry]):
    """One row for each operator, or for each range of its opsets.

    Operators that share a row are named in one string: "Add Sub Mul".
    """

    def __init__(self, rows: Mapping[str, _Entry] | None = None) -> None:
        """Start with `rows` for the default domain."""
        self._rows: dict[tuple[str, str], list[tuple[int, int, _Entry]]] = {}
        for names, row in (rows or {}).items():
            self.add(names, row)

    def add(
        self,
        names: str,
        row: _Entry,
        *,
        domain: str = "",
        since: int = -LATEST,
        until: int = LATEST,
    ) -> None:
        """File a row for the opsets from `since` to `until`, both included."""
        for name in names.split():
            rows = self._rows.setdefault((canonical_domain(domain), name), [])
            if any(first <= until and since <= last for first, last, _ in rows):
                raise ValueError(f"{name} of the domain {domain!r} already has a row")
            rows.append((since, until, row))

    def get(self, key: OperatorKey) -> _Entry | None:
        """The row that is in force for an operator, if there is one."""
        domain, name, opset = key
        for first, last, row in self._rows.get((domain, name), ()):
            if first <= opset <= last:
                return row
        return None

    def items(self) -> Iterator[tuple[OperatorKey, _Entry]]:
        """Every row, under the last opset that it holds for."""
        for (domain, name), rows in self._rows.items():
            for _, last, row in rows:
                yield OperatorKey(domain, name, last), row


def canonical_domain(domain: str | bytes) -> str:
    """A domain's name, with "" for both spellings of the default one."""
    return "" if domain in ("", "ai.onnx") else as_text(domain)


def opset_of(domain: str, opsets: Mapping[str, int]) -> int | None:
    """The imported version of a domain, under either name of the default one."""
    if domain in ("", "ai.onnx"):
        return opsets.get("", opsets.get("ai.onnx"))
    return opsets.get(domain)
