"""Finds what can make a restored model give the same outputs for any input."""

from __future__ import annotations

import math
from collections.abc import Iterator

from onnxforge.operators import KEEPS_VALUES, Passes
from onnxforge.operators.roles import Role
from onnxforge.operators.table import ML_DOMAIN
from onnxforge.weights.analysis import Analysis, Weight
from onnxforge.weights.dataflow import Edge, FlatNode

# As shares of the kernel's width. Inputs from about 0.01 to 1,000 then move the output.
_GAIN = 1 / 512
_OFFSET = 1 / 2
_SUPPORT_VECTOR = 3


def has_fixed_activation_scales(analysis: Analysis) -> bool:
    """Whether a model is statically quantized."""
    return any(
        not node.is_static
        and (node.key.name == "QuantizeLinear" or node.key.name.startswith(("QLinear", "QGemm")))
        for node in analysis.nodes
    )


def svm_limits(analysis: Analysis) -> dict[Weight, float]:
    """Return the largest magnitude that each weight of an SVM, or of its scaler, may have.

    The kernel vanishes unless an input lies near a support vector. The scaler had a gain for each
    feature, which may differ a millionfold, and one mean cannot stand for them all.
    """
    limits: dict[Weight, float] = {}
    ml_nodes = [node for node in analysis.nodes if node.key.domain == ML_DOMAIN]
    if not ml_nodes:
        return limits
    by_holder = {id(weight.stored.holder): weight for weight in analysis.weights}
    for node in ml_nodes:
        if (width := _kernel_width(node)) is None:
            continue
        if vectors := by_holder.get(id(node.attributes["support_vectors"])):
            limits[vectors] = _SUPPORT_VECTOR * width
        for before in _scaling_nodes(node):
            weights = [by_holder.get(id(attribute)) for attribute in before.attributes.values()]
            weights += [analysis.sources.get(edge) for edge in before.inputs if edge]
            for weight in filter(None, weights):
                if weight.role in (Role.NORMALISATION, Role.FACTOR):
                    limits[weight] = _GAIN * width
                elif weight.role in (Role.BIAS, Role.OFFSET):
                    limits[weight] = _OFFSET * width
    return limits


def _kernel_width(node: FlatNode) -> float | None:
    """The distance in each feature at which an SVM's kernel has fallen to 1/e, if it falls."""
    attributes = node.attributes
    if not {"kernel_type", "kernel_params", "support_vectors"} <= {*attributes}:
        return None
    per_class = attributes["vectors_per_class"].ints if "vectors_per_class" in attributes else ()
    vectors = node.integer("n_supports") or sum(per_class)
    gamma = next(iter(attributes["kernel_params"].floats), 0)
    spread = gamma * len(attributes["support_vectors"].floats) / max(vectors, 1)
    is_bounded = attributes["kernel_type"].s in (b"RBF", b"SIGMOID")
    return 1 / math.sqrt(spread) if is_bounded and 0 < spread < math.inf else None


def _scaling_nodes(svm: FlatNode) -> Iterator[FlatNode]:
    """The nodes that scale, shift or move an SVM's input, feature by feature."""
    pending: list[Edge | None] = [svm.input(0)]
    seen = set()
    while pending:
        edge = pending.pop()
        for node in edge.makers if edge and not edge.is_static else ():
            passes = node.traits.operand(0).passes
            is_scaler = node.key.domain == ML_DOMAIN and node.key.name == "Scaler"
            if node not in seen and (is_scaler or passes in (*KEEPS_VALUES, Passes.SHIFTED)):
                seen.add(node)
                pending += node.inputs
                yield node
