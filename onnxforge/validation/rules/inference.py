"""Rules on shapes and values, and the one pass of inference that finds their faults.

The pass also finds the faults against an operator's schema, whose rules are in nodes.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

from onnxforge.inference.placed_problems import PlacedProblem
from onnxforge.model.outline import Body, Node
from onnxforge.validation.checks import CheckContext, Diagnosis, Phase, Repair, check
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.validation.repairs.declarations import DeclarationRepairs
from onnxforge.validation.repairs.nodes import convert_attributes
from onnxforge.validation.rules import nodes

SHAPE_MISMATCH = Rule(
    "shape-mismatch",
    "error",
    "shapes",
    "The shapes of a node's operands do not fit each other or its attributes.",
    why="The node fails on every run, whatever the data. Shapes that are computed through Shape, "
    "Gather, Concat and the like count too.",
    fix="Compare the sizes in the message, and fix the operand or the node that made it.",
)
INDEX_OUT_OF_RANGE = Rule(
    "index-out-of-range",
    "error",
    "shapes",
    "A constant index lies outside the axis that it indexes.",
    why="onnxruntime fails when it reaches the node. Compiled code may read or write other memory.",
    fix="For an axis of size n, keep indices between -n and n-1.",
)
BAD_OPERAND_VALUE = Rule(
    "bad-operand-value",
    "error",
    "shapes",
    "A constant operand has a value that the operator does not allow.",
    why="A step of zero, a repeated axis or a negative count has no meaning, so the node fails on "
    "every run.",
    fix="Correct the constant.",
)
DECLARED_TYPE_MISMATCH = Rule(
    "declared-type-mismatch",
    "error",
    "shapes",
    "A value is declared with one type and has another.",
    why="Runtimes refuse the model, or pick kernels for the wrong type. It is common after a "
    "conversion to float16 that left outputs or `value_info` as they were.",
    fix="Correct the declaration, drop the stale `value_info`, or add a Cast.",
)
DECLARED_SHAPE_MISMATCH = Rule(
    "declared-shape-mismatch",
    "error",
    "shapes",
    "A value is declared with one rank or size and has another.",
    why="Compilers and callers allocate by the declared shape. onnxruntime often only logs the "
    "difference, which hides it until another tool meets the model.",
    fix="Correct the declaration, or drop the stale `value_info`.",
)
SYMBOLIC_DIMENSION_CONFLICT = Rule(
    "symbolic-dimension-conflict",
    "warning",
    "shapes",
    "One symbolic dimension stands for two different sizes.",
    why="Dimensions of one name are equal. Runtimes rely on that to share buffers, and compilers "
    "to build profiles.",
    fix="Give the second size a name of its own.",
)

_RULES = {item.name: item for item in (vars(nodes) | globals()).values() if isinstance(item, Rule)}


@check(Phase.INFERENCE, once=True)
def _inferred_problems(main: Body, context: CheckContext) -> Iterator[Diagnosis]:
    assert context.facts
    problems, repairs = context.facts.problems, DeclarationRepairs(context.outline)
    convert = cache(partial(convert_attributes, context.outline))

    def repair_of(problem: PlacedProblem) -> Repair | None:
        if problem.rule == nodes.WRONG_ATTRIBUTE_TYPE.name and isinstance(problem.at, Node):
            return convert(problem.at)
        return repairs.correct(problem)

    return map(Diagnosis, findings_of(problems), map(repair_of, problems))


def findings_of(problems: Iterable[PlacedProblem]) -> Iterator[Finding]:
    """Yield each problem that inference met as a finding of the rule that it names."""
    for problem in problems:
        finding = make_finding(_RULES[problem.rule], problem.message, problem.at, problem.value)
        if calls := problem.calls:
            route = "".join(f"{call.body.path}/{call.label}/" for call in calls)
            finding = replace(
                finding,
                message=f"{finding.message} (with the arguments of the call '{calls[-1].label}')",
                graph=f"{route}{finding.graph}",
                callers=tuple(call.position for call in calls),
            )
        yield finding
