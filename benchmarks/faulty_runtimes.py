"""Failures with a known cause, for the reducers to find.

`python faulty_runtimes.py MODEL NAME...` fails while the model has all the named nodes.
"""

import sys

import onnx


def node_names(graph):
    """Yield the names of a graph's nodes, those of its subgraphs too."""
    for node in graph.node:
        yield node.name
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from node_names(attribute.g)


def wrong_erf(path):
    """A runtime for `--runtime`: onnxruntime, with Tanh as the kernel of Erf."""
    import onnxruntime

    model = onnx.load(path)
    for node in model.graph.node:
        node.op_type = "Tanh" if node.op_type == "Erf" else node.op_type
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda inputs: session.run(None, inputs)


if __name__ == "__main__":
    graph = onnx.load(sys.argv[1], load_external_data=False).graph
    sys.exit(set(sys.argv[2:]) <= set(node_names(graph)))
