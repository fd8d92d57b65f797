"""A few catalog models at the opsets where operators changed their meaning. CI checks them all."""

from tests.reference.opsets import differences
from tests.reference.sweep.run import onnxruntime_runner


def test_the_outputs_do_not_depend_on_the_opset():
    with onnxruntime_runner() as runner:
        for name in ("arch/resnet", "arch/bert", "weights/qdq_conv"):
            assert differences(runner, name, tried=(11, 13, 21)) == []
