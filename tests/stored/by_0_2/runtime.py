"""A runtime whose Relu is Abs."""

from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


class Relu(OpRun):
    def _run(self, x):
        return (abs(x),)


def load(path):
    evaluator = ReferenceEvaluator(str(path), new_ops=[Relu])
    return lambda inputs: evaluator.run(None, inputs)
