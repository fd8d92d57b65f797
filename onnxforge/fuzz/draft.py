"""A seeded graph under construction, in which every value is known."""

from __future__ import annotations

import copy
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper

from onnxforge.backends.reference.steps import operator_step
from onnxforge.fuzz.certainty import LARGEST, estimate
from onnxforge.fuzz.estimates import Estimate
from onnxforge.fuzz.hazards import check_integers
from onnxforge.fuzz.settings import GeneratorSettings, NodeSignature, Refused
from onnxforge.inference import UNKNOWN, BodyFacts, ValueFacts, conflict, infer_node, is_misjudged
from onnxforge.model import Model
from onnxforge.operators import OperatorKey
from onnxforge.operators.schemas import NEWEST_OPSETS, Operator, find_operator
from onnxforge.tensors.dtypes import DTYPES, DType, dtype_of
from onnxforge.tensors.encoding import make_tensor

_Choice = TypeVar("_Choice")
Origin = Literal["input", "constant", "node"]

NO_MODEL = Model(ModelProto())
OLDEST_OPSET = 7
WORDS = ("", "a", "A", "b", "the cat", "The  Dog ", "a,b,,c", "é")

_DTYPE_WEIGHTS = {"float32": 60, "float16": 8, "float64": 8, "int32": 6, "int64": 8, "bool": 3}
_DTYPE_WEIGHTS |= {"int8": 2, "uint8": 2, "string": 0}
_RARE_DTYPE_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class DraftValue:
    """An input, a constant or the output of a node."""

    name: str
    origin: Origin
    estimate: Estimate
    facts: ValueFacts
    """Its type and its shape on this run."""
    declared: ValueFacts
    """The type to declare, in which sizes may be symbolic or unknown."""

    @property
    def data(self) -> Any:
        """An array, a list of arrays for a sequence, or None for an empty optional."""
        return self.estimate.data

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a tensor."""
        return tuple(self.data.shape)

    @property
    def rank(self) -> int:
        """The rank of a tensor."""
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """The dtype of a tensor, or of those in a sequence."""
        return DTYPES[(self.facts.element or self.facts).dtype]


class DraftStep(NamedTuple):
    """A node, and how to run it again on other values."""

    node: NodeProto
    reads: tuple[str, ...]
    """Its inputs, and the outer names that its subgraphs use."""
    evaluate: Callable[[Mapping[str, Estimate]], list[Estimate]]


class Draft:
    """A graph that is valid, finite and certain after every step.

    An operand is a `DraftValue`, None for an omitted one, or an array, which becomes a constant.
    """

    def __init__(
        self, seed: int | str, settings: GeneratorSettings | None = None, opset: int | None = None
    ) -> None:
        self.settings = settings or GeneratorSettings()
        self.random = random.Random(f"draft {seed}")
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.opset = opset or self._pick_opset()
        self.largest = LARGEST
        """Results beyond this size are refused."""
        self.symbolic_share = self.pick(0.0, 0.0, 0.0, 0.5)
        """How many of the inputs' axes get a name in place of a size."""
        self.values: list[DraftValue] = []
        self.steps: list[DraftStep] = []
        self.exposed: list[DraftValue] = []
        """Outputs of the model, besides the results that nothing reads."""
        self.sources: dict[str, DraftValue] = {}
        """The inputs and constants, of subgraphs too. Those that nothing reads are left out."""
        self.signatures: dict[str, NodeSignature] = {}
        self.refusals: Counter[str] = Counter()
        self.depth = 0
        self.repeats = False
        """Whether this is, or lies in, a body that runs several times."""
        self._counter = itertools.count()

    def _pick_opset(self) -> int:
        opsets = list(self.settings.opsets or range(OLDEST_OPSET, NEWEST_OPSETS[""] + 1))
        names = self.settings.operators
        opsets = [one for one in opsets if any(is_usable(name, one) for name in names)] or opsets
        weights = [1 if opset < 13 else 2 if opset < 17 else 4 for opset in opsets]
        return self.random.choices(opsets, weights)[0]

    def pick(self, *choices: _Choice) -> _Choice:
        """Return one of the arguments."""
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        """Return True this often."""
        return self.random.random() < probability

    def pick_dtype(self, allowed: Sequence[DType]) -> DType:
        """Return one of these that the settings allow, usually a common one."""
        wanted = self.settings.dtypes
        allowed = [d for d in allowed if (d.name in wanted if wanted else d.kind != "complex")]
        if not allowed:
            raise Refused("no dtype is allowed")
        weights = [_DTYPE_WEIGHTS.get(dtype.name) or _RARE_DTYPE_WEIGHT for dtype in allowed]
        return self.random.choices(allowed, weights)[0]

    def array(
        self,
        dtype: Any,
        shape: Sequence[int],
        low: float = -3,
        high: float = 3,
        *,
        coarse: float = 0.35,
    ) -> NDArray[Any]:
        """Draw values, bounds included. With the chance `coarse`, floats are in steps of 0.5."""
        dtype = dtype if isinstance(dtype, DType) else dtype_of(dtype)
        values: Any
        if dtype.kind == "string":
            values = self.numbers.choice(WORDS, shape)
        elif dtype.kind == "bool":
            values = self.numbers.integers(0, 2, shape)
        elif dtype.kind in ("int", "uint"):
            least = 0 if dtype.kind == "uint" else -(2 ** (dtype.bits - 1))
            low, high = max(np.ceil(low), least), min(high, least + 2**dtype.bits - 1)
            values = self.numbers.integers(int(low), int(max(low, high)) + 1, shape)
        else:
            values = self.numbers.uniform(low, high, shape)
            if high - low >= 2 and self.chance(coarse):
                values = np.clip(np.round(values * 2) / 2 + 0.0, low, high)
        return np.asarray(values).astype(dtype.numpy)

    def input(self, array: NDArray[Any], *, static: bool = False) -> DraftValue:
        """Add an input of the model, which is fed this array."""
        facts = ValueFacts.from_array(array)
        share = 0 if static else self.symbolic_share
        shape = [f"n{size}" if share and self.chance(share) else size for size in array.shape]
        declared = ValueFacts.tensor(facts.dtype, shape)
        return self._source(DraftValue(self.name("x"), "input", Estimate(array), facts, declared))

    def constant(self, array: Any, dtype: Any = None) -> DraftValue:
        """Add an initializer."""
        array = np.asarray(array, dtype.numpy if isinstance(dtype, DType) else dtype)
        facts = ValueFacts.from_array(array)
        declared = facts.without_contents()
        return self._source(
            DraftValue(self.name("c"), "constant", Estimate(array), facts, declared)
        )

    def _source(self, value: DraftValue) -> DraftValue:
        self.sources[value.name] = value
        self.values.append(value)
        return value

    def name(self, prefix: str) -> str:
        """Return a name that the model does not have yet."""
        return f"{prefix}{next(self._counter)}"

    def existing(
        self, fits: Callable[[DraftValue], Any], kind: str = "tensor"
    ) -> DraftValue | None:
        """Return an input or a result that fits, usually a recent one, or None."""
        found = [
            value
            for value in self.values
            if value.origin != "constant" and value.facts.kind == kind and fits(value)
        ]
        if not found:
            return None
        weights = [
            (place + 1) ** 2 * (6 if value.origin == "node" else 1)
            for place, value in enumerate(found)
        ]
        return self.random.choices(found, weights)[0]

    def expose(self, value: DraftValue) -> None:
        """Make a result an output of the model, even if a node reads it."""
        self.exposed.append(value)

    @contextmanager
    def attempt(self, label: str = "") -> Iterator[None]:
        """If the block raises `Refused`, undo all that it added and go on after it."""
        lengths = len(self.values), len(self.steps), len(self.exposed)
        try:
            with np.errstate(all="ignore"):
                yield
        except Refused as refusal:
            self.refusals[f"{label}: {refusal}"] += 1
            del self.values[lengths[0] :], self.steps[lengths[1] :], self.exposed[lengths[2] :]

    def inner(self) -> Draft:
        """Start a subgraph, which sees the values so far."""
        body = copy.copy(self)
        body.values, body.steps, body.exposed = list(self.values), [], []
        body.depth += 1
        return body

    def operator(self, name: str) -> Operator:
        """Return the version of an operator that is in force, or refuse it."""
        operator = find_operator(name, "", self.opset)
        if operator is None or operator.schema.deprecated:
            raise Refused("the opset does not have it")
        if (name, operator.since) in self.settings.avoid:
            raise Refused("the runtime does not support it")
        return operator

    def add(self, name: str, /, *operands: Any, **attributes: Any) -> DraftValue:
        """Add a node with one output, or raise `Refused`. An attribute that is None is left out."""
        return self.add_node(name, operands, attributes)[0]

    def add_node(
        self,
        name: str,
        operands: Sequence[Any],
        attributes: Mapping[str, Any],
        outputs: int = 1,
    ) -> list[DraftValue]:
        """Add a node with any number of outputs, or raise `Refused`."""
        node, inputs = self.make_node(name, operands, attributes, outputs)
        inferred = self.infer(node, inputs)
        operator, key = self.operator(name), OperatorKey("", name, self.opset)
        compute = operator_step(node, key, {}, NO_MODEL)
        names = tuple(node.input)

        def evaluate(known: Mapping[str, Estimate]) -> list[Estimate]:
            given = [known[name] if name else Estimate(None) for name in names]
            with np.errstate(all="ignore"):
                results = estimate(key, compute, given, self.numbers, self.largest)
                roles = [(operator.input(i).name, one.data) for i, one in enumerate(given)]
                check_integers(key, compute, roles, results[0].data)
            if len(results) < outputs:
                raise Refused("the reference does not give all its outputs")
            return results[:outputs]

        results = evaluate({value.name: value.estimate for value in inputs if value})
        step = DraftStep(node, tuple(filter(None, names)), evaluate)
        return self.append(step, inputs, inferred, results)

    def make_node(
        self, name: str, operands: Sequence[Any], attributes: Mapping[str, Any], outputs: int
    ) -> tuple[NodeProto, list[DraftValue | None]]:
        """Return a node that is not yet checked or added, and its inputs."""
        types = self.operator(name).attribute_types
        inputs = [
            one if one is None or isinstance(one, DraftValue) else self.constant(one)
            for one in operands
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
        node = NodeProto(
            op_type=name,
            name=self.name(f"{name}_"),
            input=[value.name if value else "" for value in inputs],
            output=[self.name("t") for _ in range(outputs)],
        )
        for attribute, value in attributes.items():
            if value is None:
                continue
            if attribute not in types:
                raise Refused(f"this version has no attribute '{attribute}'")
            stored = make_tensor("", value) if isinstance(value, np.ndarray) else value
            kind: Any = types[attribute]
            node.attribute.append(helper.make_attribute(attribute, stored, attr_type=kind))
        return node, inputs

    def infer(
        self,
        node: NodeProto,
        inputs: Sequence[DraftValue | None],
        bodies: Mapping[str, BodyFacts] | None = None,
    ) -> tuple[ValueFacts, ...]:
        """Return the types of a node's outputs, or refuse a node that is invalid or avoided."""
        facts, opsets = [value.facts if value else UNKNOWN for value in inputs], {"": self.opset}
        inference = infer_node(node, facts, opsets, bodies=bodies)
        if inference.problems:
            raise Refused(f"invalid: {inference.problems[0].message}")
        if is_misjudged(node, facts, opsets):
            raise Refused("onnx infers it wrongly")
        signature = NodeSignature(
            node.op_type,
            self.operator(node.op_type).since,
            tuple(map(_type_name, facts)),
            tuple(map(_type_name, inference.outputs)),
        )
        if signature in self.settings.avoid:
            raise Refused("the runtime does not support it")
        self.signatures[node.name] = signature
        return inference.outputs

    def append(
        self,
        step: DraftStep,
        inputs: Sequence[DraftValue | None],
        inferred: Sequence[ValueFacts],
        results: Sequence[Estimate],
    ) -> list[DraftValue]:
        """Add a node that has been inferred and run."""
        is_static = len(step.reads) == sum(map(bool, inputs)) and all(
            value.declared.static_shape is not None for value in inputs if value
        )
        values = []
        for name, expected, result in zip(step.node.output, inferred, results, strict=True):
            if expected.kind == "tensor":
                facts = ValueFacts.from_array(result.data)
                if conflict(expected, facts):
                    raise Refused(f"inference gives {expected}, and the reference {facts}")
                is_known = is_static and expected.static_shape is not None
                shape = facts.shape if is_known else [None] * result.data.ndim
                declared = ValueFacts.tensor(facts.dtype, shape)
            elif expected.element is not None:
                facts = declared = expected.without_shape()
            else:
                raise Refused("inference gives no type")
            values.append(DraftValue(name, "node", result, facts, declared))
        self.steps.append(step)
        self.values += values
        return values


def is_usable(name: str, opset: int) -> bool:
    """Tell whether an opset has an operator."""
    operator = find_operator(name, "", opset)
    return operator is not None and not operator.schema.deprecated


def _type_name(facts: ValueFacts) -> str:
    if facts.element is not None:
        return f"{'seq' if facts.kind == 'sequence' else facts.kind}({_type_name(facts.element)})"
    return DTYPES[facts.dtype].name if facts.dtype else ""
