"""Runs drawn nodes of every operator version in the reference and in onnxruntime.

`python -m tests.reference.sweep.run DRAWS [PATTERN]` prints what is not settled, and fails on it.
"""

import re
import sys
from collections import Counter

import numpy as np
import onnx

from onnxforge.backends.choice import choose_runtime
from onnxforge.backends.protocol import BackendError
from onnxforge.backends.reference import Evaluator
from onnxforge.backends.reference.departures import onnxruntime_departure
from onnxforge.model import Model
from onnxforge.operators import ML_DOMAIN, OperatorKey
from onnxforge.operators.schemas import find_operator
from onnxforge.testdata.comparison import compare_outputs
from tests.reference.sweep import arithmetic, ml, movement, spatial  # noqa: F401
from tests.reference.sweep.draw import PROPOSERS, Draw

NOT_SWEPT = {
    *("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"),
    *("RandomUniform", "RandomUniformLike"),
    # These are onnx's own implementations, checked by its cases alone.
    *("BitCast", "CausalConvWithState", "DequantizePacked", "GroupedMatMul", "ImageDecoder"),
    *("LinearAttention", "Pack", "Unpack"),
}
# onnxruntime starts here. An older version is compared with this one, which mostly means the same.
FIRST_OPSET = 7
_TOLERANCES = {"float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}


def versions():
    """Every version of every operator, but for those that only withdraw one."""
    keys = sorted(
        (schema.name, schema.domain, schema.since_version)
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain in ("", ML_DOMAIN) and schema.name not in NOT_SWEPT
        if not schema.deprecated or schema.name == "GroupNormalization"
    )
    return [find_operator(*key) for key in keys]


def proposer(operator):
    return PROPOSERS.get(OperatorKey(operator.domain, operator.name))


def onnxruntime_runner():
    return choose_runtime(["onnxruntime"], None, {"optimize": "none"}).runner()


def trial(runner, operator, number):
    """Return what became of one draw, and for "differs" or "fails", why."""
    draw = Draw(operator, number)
    inputs = proposer(operator)(draw)
    ours, feeds = draw.model(inputs, operator.since)
    theirs, _ = draw.model(inputs, max(operator.since, 1 if operator.domain else FIRST_OPSET))
    with runner.loaded(Model(theirs)) as result:
        witness = runner.run(feeds) if result.ok else result
    node = ours.graph.node[0]

    def described(cause):
        attributes = (onnx.helper.printable_attribute(item) for item in node.attribute)
        return " ".join([cause, *attributes, *map(_describe, inputs)])

    try:
        outputs = Evaluator(Model(ours)).run(feeds)
    except BackendError as error:
        if error.status == "unsupported":
            return "undefined", ""
        return ("fails", described(str(error))) if witness.ok else ("both refuse", "")
    if not witness.ok:
        return "no witness", ""
    names = {value.dtype.name for value in [*inputs, *outputs] if isinstance(value, np.ndarray)}
    rtol, atol = max((_TOLERANCES.get(name, (1e-4, 2e-5)) for name in names), default=(0, 0))
    comparison = compare_outputs(outputs, list(witness.outputs), rtol=rtol, atol=atol)
    if comparison:
        return "agrees", ""
    key = OperatorKey(operator.domain, operator.name, operator.since)
    if onnxruntime_departure(key, node, inputs[: len(node.input)]):
        return "settled", ""
    return "differs", described(comparison.message)


def _describe(value):
    if not isinstance(value, np.ndarray):
        return str(value)
    return f"{value.dtype}{list(value.shape)}" + (f"={value.tolist()}" if value.size < 9 else "")


def sweep(operators, draws):
    """Return how often each outcome came for each version, and what is not settled."""
    outcomes, problems = {}, []
    with onnxruntime_runner() as runner:
        for operator in operators:
            label = f"{operator.name}-{operator.since}"
            outcomes[label] = Counter()
            for number in range(draws):
                outcome, why = trial(runner, operator, number)
                outcomes[label][outcome] += 1
                if why:
                    problems.append(f"{label} draw {number} {outcome}: {why}")
    return outcomes, problems


def main(draws, pattern=".*"):
    chosen = [operator for operator in versions() if re.fullmatch(pattern, operator.name)]
    outcomes, problems = sweep(chosen, int(draws))
    alone = [label for label, counts in outcomes.items() if not counts["agrees"]]
    print(*problems, sep="\n")
    print(f"{len(chosen)} versions: {dict(sum(outcomes.values(), Counter()))}")
    print("Never compared:", *alone)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
