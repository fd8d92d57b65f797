"""Turns random models on onnxforge itself: `python -m tests.fuzz.ourselves FIRST_SEED COUNT`."""

import random
import sys
import traceback

import onnx

import onnxforge
from onnxforge.backends.choice import choose_runtime
from onnxforge.backends.reference import Evaluator
from onnxforge.fuzz.every_operator import random_case
from onnxforge.model import Model, load_model
from onnxforge.model.descriptions import operator_names
from onnxforge.reduce.shrinking import shrink


def check_valid(proto):
    report = onnxforge.validate(proto)
    assert not report.errors, report.errors
    onnx.checker.check_model(proto, full_check=True)


def check_case(case):
    """It is valid, and a run of the whole model gives what its nodes gave one by one."""
    check_valid(case.model.proto)
    outputs = Evaluator(case.model).run(case.data_set.inputs)
    comparison = onnxforge.compare_outputs(case.data_set.outputs, outputs, rtol=0, atol=0)
    assert comparison, comparison.message


def check_weights(case):
    """Stripped and restored, it is valid and still runs on its inputs."""
    stripped = onnxforge.strip_weights(case.model.proto).model
    report = onnxforge.validate(stripped)
    assert not report.errors, report.errors
    restored = onnxforge.restore_weights(stripped).model
    check_valid(restored)
    # New weights give these other numbers of results, which the next node may not take.
    if not operator_names(restored) & {"NonMaxSuppression", "Unique"}:
        Evaluator(Model(restored)).run(case.data_set.inputs)


def _load_without(path):
    """A runtime that fails on an operator, which the model names in its documentation."""
    model = load_model(path)
    if model.proto.doc_string in operator_names(model.proto):
        raise RuntimeError("it has the operator")
    return Evaluator(model).run


def picky_runner():
    return choose_runtime([_load_without], None, None).runner()


def check_reduced(case, seed, runner):
    """Reduced to one of its operators, it is valid and runs."""
    proto = onnx.ModelProto.FromString(case.model.proto.SerializeToString())
    proto.doc_string = random.Random(seed).choice([s.operator for s in case.signatures.values()])
    found = shrink(Model(proto), case.data_set.inputs, runner)
    assert proto.doc_string in operator_names(found.model.proto)
    check_valid(found.model.proto)
    Evaluator(found.model).run(found.data_set.inputs)
    return found.nodes


def main(first, count):
    failures = 0
    with picky_runner() as runner:
        for seed in range(first, first + count):
            case = random_case(seed)
            try:
                check_case(case)
                check_weights(case)
                if seed % 5 == 0:
                    check_reduced(case, seed, runner)
            except Exception as error:
                failures += 1
                frames = traceback.extract_tb(error.__traceback__)
                print(f"seed {seed}, {frames[1].name}: {type(error).__name__}: {error}"[:400])
    print(f"{failures} of {count} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
