"""Makes inputs that suit a model: sizes that its nodes can take, and values that they need."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxforge import inference
from onnxforge.errors import ForgeError
from onnxforge.inference.propagate import TOO_MANY_AXES
from onnxforge.model import Model
from onnxforge.model.outline import Outline
from onnxforge.system.garbage_collection import paused_gc
from onnxforge.system.limits import MAX_RANK
from onnxforge.tensors.dtypes import DTYPES, dtype_of
from onnxforge.tensors.seeded import DEFAULT_SEED
from onnxforge.testdata import conditions
from onnxforge.testdata.categories import fill_categories
from onnxforge.testdata.dims import DEFAULT_SIZES, AxisRole, Dimensions, SizeByName
from onnxforge.testdata.given_values import given_value
from onnxforge.testdata.operands import choose_operands
from onnxforge.testdata.ranges import input_needs
from onnxforge.testdata.runtime_values import RuntimeValue, describe
from onnxforge.testdata.sampling import Drawing, Style, filled, sizes_of
from onnxforge.testdata.size_sweep import SizeSweep
from onnxforge.testdata.sizes import MANY_SIZES, SizeSearch
from onnxforge.testdata.trace import Trace, TracedValue, TracePosition
from onnxforge.testdata.tracer import Tracer
from onnxforge.testdata.value_range import ValueRange
from onnxforge.wording import as_text, describe_size, suggest

MAX_INPUT_BYTES = 2**31
"""The most that the made-up inputs of one run may take."""

_MAX_RETRY_BYTES = 2**26
# For a second try, where inference could not see what a model needs: the batch, and all the rest.
_OTHER_SIZES = ((1, 1), (4, 4), (1, 8), (1, 32), (1, 64), (1, 128), (1, 224), (1, 512), (1, 16000))
_MAX_DESCRIBED = 6


@dataclass(frozen=True)
class InputSpec:
    """What the caller fixes about a model's inputs. The rest is chosen by the seed."""

    seed: int = DEFAULT_SEED
    values: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    """By the name of a symbolic dimension."""
    usual_sizes: Mapping[AxisRole, int] = field(default_factory=DEFAULT_SIZES.copy)
    """Where the search for the other sizes starts."""
    drawn: Sequence[str] = ()
    """Inputs that get seeded values although they have a default."""


@dataclass(frozen=True)
class InputSet:
    """The inputs of one run, in the order of the graph."""

    values: dict[str, RuntimeValue]
    label: str = ""
    """What sets it apart from the model's other sets, such as "cond=False"."""
    fits: bool = True
    """False if some node is known to fail on these sizes."""
    has_open_sizes: bool = False
    unrestricted: tuple[str, ...] = ()
    """The seeded float tensors that may hold any values."""

    def describe(self) -> str:
        """Return the inputs' types and shapes, for a message."""
        parts = [f"'{as_text(name)}' {describe(value)}" for name, value in self.values.items()]
        if len(parts) > _MAX_DESCRIBED:
            parts[_MAX_DESCRIBED:] = [f"{len(parts) - _MAX_DESCRIBED} more"]
        return ", ".join(parts) + (f", with {self.label}" if self.label else "")


class NoInputsError(ForgeError):
    """The model's inputs are such that none can be made."""


def input_sets(model: Model, spec: InputSpec | None = None) -> tuple[InputSet, ...]:
    """Return one set of inputs, or one for each setting of the inputs that choose a branch."""
    return tuple(next(attempts) for attempts in input_attempts(model, spec))


def input_attempts(model: Model, spec: InputSpec | None = None) -> list[Iterator[InputSet]]:
    """Return, for each of `input_sets`, that set and then others to try if it is refused."""
    maker = _InputMaker(model, spec or InputSpec())
    return [maker.attempts(setting) for setting in maker.settings()]


class _InputMaker:
    @paused_gc()
    def __init__(self, model: Model, spec: InputSpec) -> None:
        graph = model.proto.graph
        declared = {info.name: inference.ValueFacts.from_type(info.type) for info in graph.input}
        for name in (*spec.values, *spec.shapes):
            if name not in declared:
                hint = suggest(name, map(as_text, declared))
                raise ForgeError(f"{model.label} has no input '{name}'.{hint}")
        stored = {tensor.name for tensor in graph.initializer}
        stored.update(sparse.values.name for sparse in graph.sparse_initializer)
        stored.difference_update(spec.drawn)
        self._seed = spec.seed
        self._given = {name: _given(name, v, declared[name]) for name, v in spec.values.items()}
        self._names = dict.fromkeys(n for n in declared if n not in stored or n in self._given)
        self._dimensions = Dimensions(declared, spec.usual_sizes)
        self._pin(spec)
        self._outline = Outline.of(model.proto)
        if excess := self._outline.excess_of_calls:
            raise NoInputsError(excess)
        self._tracer = Tracer(model, self._outline, choose_operands)
        for name in self._names:
            if name not in self._given:
                _check_type(name, declared[name])

    def _pin(self, spec: InputSpec) -> None:
        for symbol, size in spec.sizes.items():
            self._dimensions.pin_size(symbol, size)
        for name, shape in spec.shapes.items():
            self._dimensions.pin_shape(name, shape)
        for name, value in self._given.items():
            if isinstance(value, np.ndarray):
                self._dimensions.pin_shape(name, value.shape)
        self._dimensions.solve_formulas()

    def settings(self) -> list[conditions.Setting]:
        """Return the values of the switches for each set of inputs."""
        if not self._tracer.has_branches():
            return [{}]
        # With no size known, no branch is ruled out.
        return conditions.settings(self._trace({}, {}))

    def attempts(self, setting: conditions.Setting) -> Iterator[InputSet]:
        """Yield the best inputs with these switches, and then plainer and other-sized ones."""
        sizes, trace = self._search(setting)
        if self._tracer.lost_a_rank:
            raise NoInputsError(TOO_MANY_AXES)
        if (size := self._bytes(sizes)) > MAX_INPUT_BYTES:
            raise NoInputsError(
                f"its inputs would take {describe_size(size)}, "
                f"and the limit is {describe_size(MAX_INPUT_BYTES)}"
            )
        yield self._draw(setting, sizes, trace, "varied")
        if any(traced.free for traced in trace.inputs.values()):
            yield self._draw(setting, sizes, trace, "ones")
            yield self._draw(setting, sizes, trace, "zeros")
        for other in self._other_sizes(sizes):
            other_trace = self._trace(setting, other)
            if len(other_trace.misfits) <= len(trace.misfits):
                yield self._draw(setting, other, other_trace, "varied")

    def _search(self, setting: conditions.Setting) -> tuple[SizeByName, Trace]:
        sizes = self._dimensions.defaults()
        if len(sizes) > MANY_SIZES:
            make_input = partial(self._input, setting)
            sizes = SizeSweep(self._outline.main, self._dimensions, self._tracer, make_input).run()
        return SizeSearch(self._dimensions, partial(self._trace, setting)).run(sizes)

    def _other_sizes(self, best: SizeByName) -> Iterator[SizeByName]:
        roles = self._dimensions.roles
        tried = [best]
        for batch, rest in _OTHER_SIZES:
            changes = {"batch": batch, "spatial": rest, "other": rest}
            # A size that the search moved from its default had to be so.
            usual = self._dimensions.defaults()
            for kept in ({s for s in best if best[s] != usual[s]}, set()):
                sizes = {s: n if s in kept else changes.get(roles[s], n) for s, n in best.items()}
                if sizes not in tried and self._bytes(sizes) <= _MAX_RETRY_BYTES:
                    tried.append(sizes)
                    yield sizes

    def _bytes(self, sizes: SizeByName) -> int:
        total = 0
        for name in self._names:
            kind = self._dimensions.value(name, sizes)
            while kind.element is not None:
                kind = kind.element
            if name not in self._given:
                # numpy refuses a huge size even beside a size of 0.
                count = math.prod(size or 1 for size in sizes_of(kind))
                total += count * DTYPES[kind.dtype].numpy.itemsize
        return total

    def _trace(
        self, setting: conditions.Setting, sizes: SizeByName, until: TracePosition | None = None
    ) -> Trace:
        inputs = {n: traced for n in self._names if (traced := self._input(setting, n, sizes))}
        return self._tracer.trace(inputs, until)

    def _input(
        self, setting: conditions.Setting, name: str, sizes: SizeByName
    ) -> TracedValue | None:
        if name not in self._names:
            return None
        kind, given = self._dimensions.value(name, sizes), self._given.get(name)
        if isinstance(given, np.ndarray) and kind.kind == "tensor":
            kind = inference.ValueFacts.from_array(given)
        elif name in setting and kind.shape is not None and set(kind.shape) <= {1}:
            kind = inference.ValueFacts.from_array(_switch(setting[name], kind))
        return TracedValue(kind, free=name not in self._given and name not in setting)

    def _draw(
        self, setting: conditions.Setting, sizes: SizeByName, trace: Trace, style: Style
    ) -> InputSet:
        kinds = {name: self._dimensions.value(name, sizes) for name in self._names}
        known = {**sizes, **self._dimensions.pinned}
        past = next((size for symbol, size in known.items() if symbol.startswith("past_")), 0)
        drawing = Drawing(self._seed, style, self._sequence_length(sizes), past)
        needs = input_needs(trace)
        values: dict[str, RuntimeValue] = {}
        unrestricted = []
        for name, kind in kinds.items():
            chosen = trace.inputs[name].chosen
            if name in self._given:
                values[name] = self._given[name]
            elif name in setting:
                values[name] = _switch(setting[name], kind)
            elif chosen is not None:
                values[name] = np.reshape(chosen, sizes_of(kind)).astype(DTYPES[kind.dtype].numpy)
            else:
                values[name] = drawing.value(as_text(name), kind, needs[name])
                if needs[name] == ValueRange() and _is_float_noise(values[name]):
                    unrestricted.append(name)
        fill_categories(trace, {name: values[name] for name in values if trace.inputs[name].free})
        shown = (f"{as_text(n)}={_switch(v, kinds[n]).flat[0]}" for n, v in setting.items())
        return InputSet(
            values, ", ".join(shown), not trace.misfits, bool(sizes), tuple(unrestricted)
        )

    def _sequence_length(self, sizes: SizeByName) -> int:
        """Return the size that an input of lengths most likely counts along."""
        lengths: list[int] = []
        for name in self._names:
            shape = sizes_of(self._dimensions.value(name, sizes))
            symbols = self._dimensions.symbols(name)
            open_sizes = [sizes[s] for s in symbols if self._dimensions.roles[s] == "other"]
            lengths += (open_sizes or shape[1:])[:1] if len(shape) > 1 else []
        return min(lengths, default=1)


def _is_float_noise(value: RuntimeValue) -> bool:
    """Tell seeded floats from a mask, whose items are all one value."""
    if not isinstance(value, np.ndarray) or not value.size:
        return False
    dtype = dtype_of(value.dtype)
    is_varied = value.size == 1 or (value != value.flat[0]).any()
    return dtype.kind == "float" and dtype.bits >= 16 and bool(is_varied)


def _switch(value: float, kind: inference.ValueFacts) -> NDArray[Any]:
    return filled(value, DTYPES[kind.dtype], tuple(size or 1 for size in sizes_of(kind)))


def _check_type(name: str, kind: inference.ValueFacts) -> None:
    """Refuse an input that no value can be made for."""
    if kind.kind in ("sequence", "optional") or (kind.kind == "map" and kind.dtype in DTYPES):
        _check_type(name, kind.element or inference.UNKNOWN)
    elif kind.kind in ("sparse_tensor", "opaque"):
        raise NoInputsError(f"the input '{as_text(name)}' is {kind}, which cannot be made")
    elif kind.dtype not in DTYPES:
        raise NoInputsError(f"the input '{as_text(name)}' has no known type")
    elif len(kind.shape or ()) > MAX_RANK:
        raise NoInputsError(f"the input '{as_text(name)}' has more than {MAX_RANK} axes")


def _given(name: str, value: Any, declared: inference.ValueFacts) -> RuntimeValue:
    try:
        return given_value(value, declared)
    except ForgeError as error:
        raise ForgeError(f"the input '{name}' is {declared}: {error}") from error
