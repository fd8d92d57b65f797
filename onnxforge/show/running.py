"""`diff --run`: runs two models on the same inputs, and finds the tensor in which they part."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from onnxforge.backends.divergence import Divergence, all_values
from onnxforge.backends.randomness import is_random
from onnxforge.backends.runner import Runner
from onnxforge.backends.smoke_run import try_model, why_too_costly
from onnxforge.backends.tolerance import assumed_tolerance
from onnxforge.errors import ForgeError
from onnxforge.inference.propagate import propagate
from onnxforge.input_files import InputSource, fit_inputs, read_inputs, required_inputs
from onnxforge.model import Model
from onnxforge.model.outline import Node, Outline
from onnxforge.tensors.dtypes import DTYPES, dtype_of
from onnxforge.testdata.comparison import Comparison, compare_value
from onnxforge.testdata.inputs import InputSpec
from onnxforge.testdata.runtime_values import DataSet, RuntimeValue
from onnxforge.wording import first_few, quoted

# From fine to coarse, each with what its assumed tolerance is multiplied by: the two models may
# round differently at every node, and nothing has measured how far that carries.
_PRECISIONS: dict[int, int] = {
    TensorProto.DOUBLE: 1,
    TensorProto.FLOAT: 10,
    TensorProto.FLOAT16: 2,
    TensorProto.BFLOAT16: 2,
}
_COARSENESS = {dtype: rank for rank, dtype in enumerate(_PRECISIONS)}


@dataclass
class RunDifferences:
    """How the outputs of two models differ."""

    lines: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """The names of those that differ."""
    first: Divergence | None = None
    max_error: float | None = None
    """The largest finite error: of what differs, or else of all floats."""
    notes: list[str] = field(default_factory=list)


def compare_runs(
    old: Model,
    new: Model,
    runner: Runner,
    inputs: InputSource | None,
    *,
    seed: int,
    rtol: float | None,
    atol: float | None,
) -> RunDifferences:
    """Run both models on `inputs`, or on seeded ones for each branch, until their outputs differ.

    Raises `ForgeError` if either cannot be run on them.
    """
    for model in (old, new):
        if excess := why_too_costly(model):
            raise ForgeError(f"{model.label}: {excess}")
    found = RunDifferences()
    graphs = old.proto.graph, new.proto.graph
    input_of = _pair(required_inputs(old), required_inputs(new), found, "input")
    paired = set(input_of.values())
    if unfed := [quoted(name) for name in required_inputs(new) if name not in paired]:
        raise ForgeError(f"{new.label} needs {first_few(unfed)}, which {old.label} does not take")
    input_of |= {info.name: info.name for info in graphs[1].input if info.name not in input_of}
    names = [[info.name for info in graph.output] for graph in graphs]
    output_of = _pair(names[0], names[1], found, "output")
    found.lines += [f"output {name} removed" for name in names[0] if name not in output_of]
    paired = set(output_of.values())
    found.lines += [f"output {name} added" for name in names[1] if name not in paired]
    judge = _Judge(old, new, output_of, rtol, atol)
    data_sets = _run_first(old, runner, inputs, seed)
    errors = []
    for number, data in enumerate(data_sets):
        fed = {input_of[name]: value for name, value in data.inputs.items() if name in input_of}
        other = _run(new, runner, fit_inputs(fed, new))
        results = {n: judge.compare(n, data.outputs, other.outputs) for n in output_of}
        wrong = {name: result for name, result in results.items() if not result.matches}
        if wrong:
            lead = f"on input set {number + 1} of {len(data_sets)}, " if data_sets[1:] else ""
            found.outputs = list(wrong)
            found.lines += [f"{lead}output {name}: {one.message}" for name, one in wrong.items()]
            errors = [result.max_error for result in wrong.values()]
            _find_first(found, judge, runner, data, other)
            break
        errors += [result.max_error for result in results.values()]
    if not found.outputs:
        blank = [quoted(n) for n in output_of if all(_is_blank(d.outputs[n]) for d in data_sets)]
        if blank:
            found.notes.append(
                f"on these inputs, both models give only NaN or nothing for {first_few(blank)}, "
                "so the match shows little"
            )
    found.max_error = max((error for error in errors if error is not None), default=None)
    return found


def _is_blank(value: RuntimeValue) -> bool:
    """Whether this is a tensor that is empty, or NaN throughout."""
    return isinstance(value, np.ndarray) and bool(np.all(value != value))


def _pair(
    old: Sequence[str], new: Sequence[str], found: RunDifferences, noun: str
) -> dict[str, str]:
    """Pair names that are equal, and the others in order if there are as many on each side."""
    shared = set(new)
    pairs = {name: name for name in old if name in shared}
    left = [[name for name in side if name not in pairs] for side in (old, new)]
    if left[0] and len(left[0]) == len(left[1]):
        renamed = dict(zip(*left, strict=True))
        pairs |= renamed
        shown = [f"{quoted(before)} with {quoted(after)}" for before, after in renamed.items()]
        found.notes.append(f"{noun}s are paired by their order: {first_few(shown)}")
    return pairs


def _run_first(
    model: Model, runner: Runner, inputs: InputSource | None, seed: int
) -> Sequence[DataSet]:
    if inputs is not None:
        return [_run(model, runner, read_inputs(inputs, model))]
    trial = try_model(model, runner, InputSpec(seed=seed), fetch=True)
    if not trial.data_sets:
        raise ForgeError(f"{model.label}: {trial.message}")
    return trial.data_sets


def _run(model: Model, runner: Runner, inputs: Mapping[str, RuntimeValue]) -> DataSet:
    with runner.loaded(model, from_file=True) as loading:
        result = runner.run(inputs) if loading.ok else loading
    if not result.ok:
        raise ForgeError(f"{model.label}: {runner.describe(result)}")
    names = [info.name for info in model.proto.graph.output]
    if len(result.outputs) != len(names):
        raise ForgeError(
            f"{model.label}: {runner.backend.name} gives {len(result.outputs)} outputs for it, "
            f"not {len(names)}"
        )
    return DataSet(inputs, dict(zip(names, result.outputs, strict=True)))


class _Judge:
    """Compares a tensor of the first model with its counterpart in the second."""

    def __init__(
        self,
        old: Model,
        new: Model,
        output_of: Mapping[str, str],
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self.old, self.new = old, new
        self.outline = Outline.of(old.proto)
        self._output_of = output_of
        self._precisions = _precisions(old, self.outline), _precisions(new, Outline.of(new.proto))
        self._rtol, self._atol = rtol, atol

    def counterpart(self, name: str) -> str:
        """Return what the second model calls a tensor, if it has it."""
        return self._output_of.get(name, name)

    def compare(
        self, name: str, old: Mapping[str, RuntimeValue], new: Mapping[str, RuntimeValue]
    ) -> Comparison:
        """Floats go by their values, within what the coarsest type on their way allows."""
        other = self.counterpart(name)
        expected, actual = old[name], new[other]
        rtol, atol = self._rtol, self._atol
        if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
            dtypes = [dtype_of(side.dtype).number for side in (expected, actual)]
            if all(dtype in _PRECISIONS for dtype in dtypes):
                upstream = self._precisions[0].get(name, 0), self._precisions[1].get(other, 0)
                precision = _coarsest([*dtypes, *upstream])
                with np.errstate(all="ignore"):
                    usual = assumed_tolerance([expected.astype(DTYPES[precision].numpy)])
                rtol = usual.rtol * _PRECISIONS[precision] if rtol is None else rtol
                atol = usual.atol * _PRECISIONS[precision] if atol is None else atol
                if dtypes[0] != dtypes[1]:
                    wide = np.float64 if TensorProto.DOUBLE in dtypes else np.float32
                    expected, actual = expected.astype(wide), actual.astype(wide)
        return compare_value(expected, actual, rtol=rtol, atol=atol)


def _coarsest(dtypes: Iterable[int]) -> int:
    return max(dtypes, key=lambda dtype: _COARSENESS.get(dtype, -1), default=0)


def _precisions(model: Model, outline: Outline) -> dict[str, int]:
    """Return the coarsest float type that each value of the main graph is computed from."""
    facts = propagate(outline, model=model)
    main = outline.main
    precisions = {name: facts.value(main, name).dtype for name in main.definitions}
    for node in main.order:
        inner = [body for held in node.bodies for body in held.with_subgraphs()]
        within = [kind.dtype for body in inner for kind in facts.values.get(body, {}).values()]
        source = _coarsest([*within, *(precisions.get(name, 0) for name in node.reads)])
        for name in filter(None, node.outputs):
            precisions[name] = _coarsest([source, precisions[name]])
    return precisions


def _find_first(
    found: RunDifferences, judge: _Judge, runner: Runner, old: DataSet, new: DataSet
) -> None:
    """Go back from the outputs that differ, through the tensors that differ too.

    So a difference that vanishes on its way, such as that of an attention mask, is not blamed.
    """
    if is_random(judge.old, old.inputs) or is_random(judge.new, new.inputs):
        found.notes.append("a model draws random numbers, so the outputs may differ by chance")
    before = all_values(judge.old, runner, old.inputs)
    after = None if before is None else all_values(judge.new, runner, new.inputs)
    if before is None or after is None:
        found.notes.append(f"{runner.backend.name} does not give the tensors inside the models")
        return
    suspects = set(found.outputs)
    for node in reversed(judge.outline.main.order):
        if _leads_on(node, suspects, found, judge, before, after):
            suspects.update(node.reads)
    if found.first is None:
        found.notes.append(
            "no node's result differs when all are fetched: the cause is an output that no node "
            "computes, or the runtime's optimiser"
        )


def _leads_on(
    node: Node,
    suspects: set[str],
    found: RunDifferences,
    judge: _Judge,
    before: Mapping[str, RuntimeValue],
    after: Mapping[str, RuntimeValue],
) -> bool:
    """Whether a suspect result of this node differs, which is noted, or cannot be compared."""
    leads_on = False
    for name in (name for name in reversed(node.outputs) if name and name in suspects):
        if name not in before or judge.counterpart(name) not in after:
            leads_on = True
        elif not (comparison := judge.compare(name, before, after)).matches:
            found.first, leads_on = Divergence(node, name, comparison), True
    return leads_on
