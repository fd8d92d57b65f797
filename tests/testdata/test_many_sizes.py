"""Models with hundreds of open sizes get inputs that suit them, for work in step with them."""

import pytest

from onnxforge.testdata.inputs import input_sets
from onnxforge.testdata.tracer import Tracer
from tests.testdata.helpers import graph

# In each, the second axis of every input must be 7.
NODES = {
    "apart": lambda count: [f"t{i} = MatMul(x{i}, w)" for i in range(count)],
    "chain": lambda count: [
        f"t{i} = Concat <axis = 0> ({f't{i - 1}' if i else 'w'}, x{i})" for i in range(count)
    ],
    "one node": lambda count: [
        f"t0 = Concat <axis = 0> (w, {', '.join(f'x{i}' for i in range(count))})"
    ],
}


@pytest.mark.parametrize("form", NODES)
def test_work_grows_with_the_inputs(form, monkeypatch):
    operands = []
    infer = Tracer._results

    def counted(self, node, *rest):
        operands.append(len(node.inputs))
        return infer(self, node, *rest)

    monkeypatch.setattr(Tracer, "_results", counted)
    work = []
    for count in (110, 440):
        operands.clear()
        declared = ", ".join(f"float[a{i},b{i}] x{i}" for i in range(count))
        nodes = " ".join([*NODES[form](count), "y = Relu(t0)"])
        (inputs,) = input_sets(graph(f"float[7,7] w, {declared}", nodes))
        assert inputs.fits
        assert {value.shape[1] for value in inputs.values.values()} == {7}
        work.append(sum(operands))
    assert work[1] < 4.5 * work[0]
