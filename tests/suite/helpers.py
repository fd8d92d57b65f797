"""Cases as anyone would write them, and a runtime whose faults the operator chooses."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

X = np.array([-2, 0.5, 3], np.float32)
EXPECTED = {
    "Abs": np.abs(X),
    "Neg": -X,
    "Ceil": np.ceil(X),
    "Floor": np.floor(X),
    "Sign": np.sign(X),
    "Relu": np.maximum(X, 0),
    "Exp": np.exp(X),
}

PLANTED = """
import os, signal, time
import numpy as np, onnx

__version__ = "1.2"

def load(path):
    operator = onnx.load(path).graph.node[0].op_type
    if operator == "Ceil":
        raise NotImplementedError("no Ceil yet")
    if operator == "Floor":
        raise ValueError("<b>bad</b> | `x`\\n::error::planted ##[x] \\x1b[2J")
    def run(inputs):
        (x,) = inputs.values()
        if operator == "Sign":
            os.kill(os.getpid(), signal.SIGSEGV)
        if operator == "Exp":
            open("hanging", "w").close()
            time.sleep(600)
        return [{"Abs": np.abs(x), "Neg": 0.25 - x, "Relu": np.maximum(x, 0)}[operator]]
    return run
"""
RUNTIME = ("--runtime", "planted.py::load")


def write_case(folder, operator, expected=None):
    folder = Path(folder)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "case", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (data := folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    output = EXPECTED[operator] if expected is None else expected
    for name, value in (("input_0.pb", X), ("output_0.pb", output)):
        (data / name).write_bytes(numpy_helper.from_array(value).SerializeToString())


def write_cases(*operators):
    for operator in operators:
        write_case(f"cases/{operator.lower()}", operator)


def statuses(outcome, runtime=0):
    return {case["name"]: case["status"] for case in outcome.json["runtimes"][runtime]["cases"]}
