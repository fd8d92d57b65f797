"""The random operators. Each run draws the same values, so that stored cases keep their bytes."""

import zlib
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, kernel
from onnxforge.backends.reference.ops.reductions import softmax
from onnxforge.tensors.dtypes import dtype_of


def generator(node: KernelNode) -> np.random.RandomState:
    """Return a node's generator: by its seed, or else by its output's name."""
    name = ascii(node.outputs[:1]).encode()
    # numpy promises that this older class keeps its streams.
    return np.random.RandomState(int(node.get("seed", zlib.crc32(name))) % 2**32)


def _typed(node: KernelNode, values: Any) -> Array:
    return np.asarray(values).astype(dtype_of(node.get("dtype") or node.dtypes[0]).numpy)


@kernel("RandomNormal RandomNormalLike")
def _normal(node: KernelNode, like: Array | None = None) -> Array:
    shape = node["shape"] if like is None else like.shape
    return _typed(node, generator(node).standard_normal(shape) * node["scale"] + node["mean"])


@kernel("RandomUniform RandomUniformLike")
def _uniform(node: KernelNode, like: Array | None = None) -> Array:
    shape = node["shape"] if like is None else like.shape
    return _typed(node, generator(node).uniform(node["low"], node["high"], shape))


@kernel("Bernoulli", wide=True)
def _bernoulli(node: KernelNode, chances: Array) -> Array:
    return _typed(node, generator(node).uniform(size=chances.shape) < chances)


@kernel("Multinomial", wide=True)
def _multinomial(node: KernelNode, scores: Array) -> Array:
    draws = generator(node).uniform(size=(len(scores), node["sample_size"], 1))
    return _typed(node, (draws >= softmax(scores, 1).cumsum(1)[:, None, :-1]).sum(2))
