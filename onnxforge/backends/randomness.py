"""Tells whether a model's outputs are random, so that only their shapes and dtypes can be right."""

from collections.abc import Mapping

import numpy as np
from onnx.helper import make_attribute

from onnxforge.inference import ValueFacts
from onnxforge.inference.propagate import propagate
from onnxforge.model import Model
from onnxforge.model.outline import Outline
from onnxforge.model.walk import scopes
from onnxforge.operators import OperatorKey
from onnxforge.testdata.runtime_values import RuntimeValue

RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial"}
    | {f"Random{name}" for name in ("Normal", "NormalLike", "Uniform", "UniformLike")}
)


def is_random(model: Model, inputs: Mapping[str, RuntimeValue]) -> bool:
    """Tell whether a model draws random numbers on these inputs. A seed binds no two runtimes."""
    may_drop = False
    for node in (node for scope in scopes(model.proto) for node in scope.body.node):
        key = OperatorKey.of(node)
        if key.is_standard(*RANDOM_OPERATORS):
            return True
        may_drop |= key.is_standard("Dropout") and any(node.input[2:])
    return may_drop and _drops_at_random(model, inputs)


def seeded(model: Model) -> Model:
    """Return a copy in which every random node has a seed, so that each build stores one draw."""
    twin = model.copy()
    nodes = (node for scope in scopes(twin.proto) for node in scope.body.node)
    for number, node in enumerate(nodes, start=1):
        key = OperatorKey.of(node)
        if all(attribute.name != "seed" for attribute in node.attribute):
            if key.is_standard(*RANDOM_OPERATORS):
                node.attribute.append(make_attribute("seed", float(number)))
            elif key.is_standard("Dropout") and any(node.input[2:]):
                node.attribute.append(make_attribute("seed", number))
    return twin


def _drops_at_random(model: Model, inputs: Mapping[str, RuntimeValue]) -> bool:
    """Whether a Dropout may be in training mode, with a ratio above zero."""
    outline = Outline.of(model.proto)
    known = {name: ValueFacts.from_array(v) for name, v in inputs.items() if type(v) is np.ndarray}
    facts = propagate(outline, model=model, inputs=known)
    for node in outline.nodes():
        if OperatorKey.of(node.proto).is_standard("Dropout") and any(node.inputs[2:]):
            _, ratio, training = facts.inputs_of(node)
            if ratio.scalar != 0 and training.scalar != 0:
                return True
    return False
