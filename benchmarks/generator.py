"""How varied the random models of `fuzz` are, and how fast they are made.

The models come from the generator of every operator alone, with seeds from 0. A pair is an operator
and another that reads its result. The time is the CPU time of drawing a model with its inputs and
expected outputs, in a process that has started. NNSmith 0.1.0 is not run here: its figures are from
a separate run of 150 models of 18 nodes.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import onnxforge
from benchmarks.harness import Figure
from onnxforge.backends.reference import Evaluator
from onnxforge.fuzz.every_operator import random_case
from onnxforge.fuzz.finishing import RandomCase
from onnxforge.fuzz.settings import GeneratorSettings

TITLE = "Random models"

MODELS, NODES, LONG_RUN = 150, 18, 1000


def is_valid_and_finite(case: RandomCase) -> bool:
    """Validate the model, and run it in the reference with a look at every node's results."""
    finite = []

    def watch(key: object, node: object, inputs: object, outputs: list[object]) -> None:
        for output in outputs:
            for array in output if isinstance(output, list) else [output]:
                if isinstance(array, np.ndarray) and array.dtype != object:
                    finite.append(np.isfinite(array.astype(np.float64)).all())

    evaluator = Evaluator(case.model)
    evaluator.hook = watch
    evaluator.run(case.data_set.inputs)
    return not onnxforge.validate(case.model.proto).errors and all(finite)


def operators_in(cases: list[RandomCase]) -> set[str]:
    """Return the operators that were drawn."""
    return {signature.operator for case in cases for signature in case.signatures.values()}


def pairs_in(case: RandomCase) -> set[tuple[str, str]]:
    """Return the producers and consumers among the drawn nodes of the main graph."""
    nodes = [node for node in case.model.proto.graph.node if node.name in case.signatures]
    makers = {name: node.op_type for node in nodes for name in node.output}
    return {(makers[name], node.op_type) for node in nodes for name in node.input if name in makers}


def _at_least(job: str, count: int, target: int, peer: str = "") -> Figure:
    return Figure(
        job, f"{count:,}", peer and f"NNSmith: {peer}", "", f"{target:,}", count >= target
    )


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield the figures of a short run, and the operators of a long one."""
    settings = GeneratorSettings(nodes=NODES)
    start = time.process_time()
    cases = [random_case(seed, settings) for seed in range(MODELS)]
    each = (time.process_time() - start) / MODELS * 1000
    sound = sum(map(is_valid_and_finite, cases))
    yield Figure(
        f"{MODELS} models of {NODES} nodes: valid and finite",
        f"{sound / MODELS:.0%}",
        "NNSmith: 74% ran",
        "",
        "100%",
        sound == MODELS,
    )
    yield _at_least("Operators in them", len(operators_in(cases)), 130, "61")
    pairs = {pair for case in cases for pair in pairs_in(case)}
    yield _at_least("Pairs of producer and consumer", len(pairs), 1200, "884")
    yield Figure("Time for one", f"{each:.0f} ms", "NNSmith: 90 ms", "", "20 ms", each <= 20)
    cases += [random_case(seed, settings) for seed in range(MODELS, LONG_RUN)]
    yield _at_least(f"Operators in {LONG_RUN:,} models", len(operators_in(cases)), 180)
