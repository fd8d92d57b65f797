"""Counts what is in a model: versions, inputs and outputs, operators and weights."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onnx import ModelProto, TensorProto, ValueInfoProto

from onnxforge.model import Model, walk
from onnxforge.model.calls import CallGraph
from onnxforge.model.descriptions import operator_name, quote
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.markers import is_stripped
from onnxforge.model.opsets import opsets
from onnxforge.model.outline import Outline
from onnxforge.tensors.dtypes import DTYPES, describe_dtype
from onnxforge.tensors.encoding import element_count
from onnxforge.tensors.type_text import describe_type
from onnxforge.weights import sparse_weights
from onnxforge.wording import as_text, count_of, describe_size, first_few

_NAMES_SHOWN = 5
_LARGEST_SIZE = 2**63


@dataclass(frozen=True)
class Port:
    """An input or an output of the model."""

    name: str
    type: str


@dataclass(frozen=True)
class WeightTotal:
    """The stored tensors of one dtype. Stripped ones count at their full size."""

    dtype: str
    tensors: int
    bytes: int


@dataclass(frozen=True)
class Summary:
    """What `show` says of a model before its graph. The fields are those of `show --json`."""

    ir_version: int
    opsets: dict[str, int]
    producer: str
    metadata: dict[str, str]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    operators: dict[str, int]
    """Counts over all graphs and functions, the most common first."""
    weights: tuple[WeightTotal, ...]
    sparse: tuple[str, ...]
    """The weights that follow the 2:4 pattern."""
    sparse_searched: bool
    """False if the model's calls unfold to too many nodes to look for those."""
    sparse_tensors: tuple[str, ...]
    """The tensors that are stored as indices and values."""
    stripped: tuple[str, ...]
    data_files: tuple[str, ...]

    def lines(self) -> Iterator[str]:
        """Yield the summary as text. It names no path, so that equal models give equal text."""
        yield f"IR version  {self.ir_version}"
        imports = ", ".join(f"{domain} {version}" for domain, version in self.opsets.items())
        yield f"opsets      {imports or 'none'}"
        if self.producer:
            yield f"producer    {self.producer}"
        yield from _section("metadata", [(k, quote(v)) for k, v in self.metadata.items()])
        yield from _section("inputs", [(port.name, port.type) for port in self.inputs])
        yield from _section("outputs", [(port.name, port.type) for port in self.outputs])
        yield from _section(
            f"operators: {count_of(sum(self.operators.values()), 'node')}",
            [(operator, f"{count:,}") for operator, count in self.operators.items()],
        )
        yield from _section(
            f"weights: {describe_size(sum(total.bytes for total in self.weights))}",
            [*map(_weight_row, self.weights), *self._special_weights()],
        )

    def _special_weights(self) -> Iterator[tuple[str, str]]:
        if not self.sparse_searched:
            yield "2:4 sparse", "not searched for, because the calls unfold too far"
        for title, names in (
            ("2:4 sparse", self.sparse),
            ("stored sparse", self.sparse_tensors),
            ("stripped", self.stripped),
            ("data files", self.data_files),
        ):
            if names:
                yield title, first_few(names, _NAMES_SHOWN)


def _has_too_many_calls(proto: ModelProto) -> bool:
    if not proto.functions:
        return False
    outline = Outline.of(proto)
    return bool(
        CallGraph(outline, outline.all_bodies).excess(outline.main, *outline.functions.values())
    )


def _weight_row(total: WeightTotal) -> tuple[str, str]:
    return total.dtype, f"{describe_size(total.bytes)} in {count_of(total.tensors, 'tensor')}"


def _section(title: str, rows: list[tuple[str, str]]) -> Iterator[str]:
    if rows:
        width = min(max(len(name) for name, _ in rows), 40)
        yield from ("", title)
        yield from (f"  {name:<{width}}  {text}" for name, text in rows)


def summarize(model: Model) -> Summary:
    """Return the summary of a model, valid or not, with or without its external data."""
    proto = model.proto
    scopes = list(walk.scopes(proto))
    sites = [site for scope in scopes for site in walk.scope_tensors(scope)]
    operators = Counter(operator_name(node) for scope in scopes for node in scope.body.node)
    values = [site for site in sites if not site.is_indices]
    external = (external_entries(site.tensor) for site in sites if is_external(site.tensor))
    searched = not _has_too_many_calls(proto)
    patterns = sparse_weights(model) if searched else ()
    return Summary(
        ir_version=proto.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in opsets(proto).items()},
        producer=f"{as_text(proto.producer_name)} {as_text(proto.producer_version)}".strip(),
        metadata={as_text(entry.key): as_text(entry.value) for entry in proto.metadata_props},
        inputs=_ports(proto.graph.input),
        outputs=_ports(proto.graph.output),
        operators=dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        weights=_totals(site.tensor for site in sites),
        sparse=tuple(report.name for report in patterns if report.action == "sparse"),
        sparse_searched=searched,
        sparse_tensors=tuple(site.name for site in values if site.sparse is not None),
        stripped=tuple(site.name for site in values if is_stripped(site.tensor)),
        data_files=tuple(sorted({entries.get("location", "") for entries in external})),
    )


def _ports(values: Iterable[ValueInfoProto]) -> tuple[Port, ...]:
    return tuple(Port(as_text(value.name), describe_type(value.type)) for value in values)


def _totals(tensors: Iterable[TensorProto]) -> tuple[WeightTotal, ...]:
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for tensor in tensors:
        dtype = describe_dtype(tensor.data_type)
        counts[dtype] += 1
        sizes[dtype] += _size(tensor)
    order = sorted(counts, key=lambda dtype: (-sizes[dtype], dtype))
    return tuple(WeightTotal(dtype, counts[dtype], sizes[dtype]) for dtype in order)


def _size(tensor: TensorProto) -> int:
    dtype = DTYPES.get(tensor.data_type)
    if dtype is None or dtype.kind == "string":
        return sum(map(len, tensor.string_data))
    return min(dtype.raw_size(max(element_count(tensor), 0)), _LARGEST_SIZE)
