from onnxforge.model import load_model
from tests.validation.helpers import model


def graph(inputs, nodes, constants="", functions="", **header):
    """A model of these nodes. Its output is the size of `y`, so that no declared shape helps."""
    stored = f"<{constants}>" if constants else ""
    text = f"g ({inputs}) => (int64 count) {stored} {{ {nodes}  count = Size(y) }} {functions}"
    return load_model(model(text, **header))


def branches(condition, then, otherwise):
    return f"""y = If({condition}) <then_branch = t () => (a) {{ a = {then} }},
        else_branch = e () => (b) {{ b = {otherwise} }}>"""
