"""Failures with a known cause, for the reducers to find.

`python faulty_runtimes.py MODEL LOG NAME...` fails while the model has all the named nodes, and
adds the size of the model's file to LOG.
"""

import sys


def wrong_erf(path):
    """A runtime for `--runtime`: onnxruntime, with Tanh as the kernel of Erf."""
    import onnx
    import onnxruntime

    model = onnx.load(path)
    for node in model.graph.node:
        node.op_type = "Tanh" if node.op_type == "Erf" else node.op_type
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda inputs: session.run(None, inputs)


def has_nodes(path, log, *names):
    """Search the bytes, since importing onnx would take longer than a reducer does."""
    with open(path, "rb") as model, open(log, "a") as sizes:
        content = model.read()
        print(len(content), file=sizes)
    # A node's name is its field 3.
    return all(bytes([3 << 3 | 2, len(name)]) + name.encode() in content for name in names)


if __name__ == "__main__":
    sys.exit(has_nodes(*sys.argv[1:]))
