"""Says which of onnx's checker and onnxruntime refuse each model: `python witnesses.py MODEL...`.

It imports nothing of onnxforge. Each verdict is taken in a child, since a model may crash either.
"""

import json
import multiprocessing
import sys

import numpy as np
import onnx
import onnxruntime

DTYPES = {"tensor(float)": np.float32, "tensor(bool)": np.bool_, "tensor(int64)": np.int64}


def ask_checker(path):
    onnx.checker.check_model(path, full_check=True)


def ask_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    for fill in (np.ones, np.zeros):  # A condition takes both of its values.
        inputs = session.get_inputs()
        session.run(None, {value.name: fill(value.shape, DTYPES[value.type]) for value in inputs})


def refuses(ask, path):
    child = multiprocessing.get_context("fork").Process(target=ask, args=(path,))
    child.start()
    child.join()
    return child.exitcode != 0


if __name__ == "__main__":
    witnesses = {"checker": ask_checker, "onnxruntime": ask_onnxruntime}
    verdicts = {
        path: [name for name, ask in witnesses.items() if refuses(ask, path)]
        for path in sys.argv[1:]
    }
    print(json.dumps(verdicts))
