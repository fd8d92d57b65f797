"""The fusions of `style=onnxruntime` that span several blocks, made in the finished graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxforge.architectures.forms.form import MICROSOFT
from onnxforge.architectures.forms.rewriting import Rewrite
from onnxforge.model import Model
from onnxforge.model.edits import remove_entries
from onnxforge.model.outline import Node
from onnxforge.tensors.encoding import encode
from onnxforge.tensors.lazy_tensor import LazyTensor


def fuse_across_blocks(model: Model, packs_weights: bool) -> None:
    """Write Attention and EmbedLayerNormalization, and leave out the norms' unused outputs.

    A quantization needs the projections as MatMul nodes, and so does without `packs_weights`.
    """
    rewrite = Rewrite(model)
    used = {name for node in rewrite.nodes for name in node.inputs}
    used.update(name for body in rewrite.outline.all_bodies for name in body.outputs)
    for node in rewrite.nodes:
        if node.op_type.startswith("Skip"):
            is_summed = node.outputs[3] in used
            if not is_summed:
                _drop_description(node, node.outputs[3])
            node.proto.output[1:] = ["", "", node.outputs[3]] if is_summed else []
            if packs_weights and not is_summed and node.op_type == "SkipLayerNormalization":
                _fuse_embeddings(rewrite, node)
        elif packs_weights and node.op_type == "LayerNormalization":
            _fuse_embeddings(rewrite, node)
        elif packs_weights and node.op_type == "MultiHeadAttention":
            _pack_projections(rewrite, node)
    rewrite.finish()


def _drop_description(node: Node, name: str) -> None:
    remove_entries(node.body.proto.value_info, lambda info: info.name == name)


def _producer(node: Node, name: str, op_type: str) -> Node | None:
    producer = node.body.definitions.get(name)
    return producer if producer and producer.is_standard(op_type) else None


def _pack_projections(rewrite: Rewrite, node: Node) -> None:
    """Self-attention without a cache takes its three linear maps as one weight and one bias."""
    adds = [add for name in node.inputs[:3] if (add := _producer(node, name, "Add"))]
    products = [made for add in adds if (made := _producer(node, add.inputs[0], "MatMul"))]
    if len(node.outputs) > 1 or len(products) < 3 or len({made.inputs[0] for made in products}) > 1:
        return
    names = [made.inputs[1] for made in (*products, *adds)]
    if not all(name in rewrite.stored for name in names):
        return
    parts = [rewrite.weight(name) for name in names]
    weights, biases = parts[:3], parts[3:]
    shape = weights[0].shape
    if {part.shape for part in weights} != {shape} or {b.shape for b in biases} != {shape[1:]}:
        return
    dtype = weights[0].dtype.numpy
    weight = rewrite.stream(
        f"{node.label}.qkv_weight", dtype, (shape[0], 3 * shape[1]), lambda: _side_by_side(weights)
    )
    bias = rewrite.store(f"{node.label}.qkv_bias", np.concatenate([b.to_array() for b in biases]))
    padding, added = [*node.inputs[4:], "", ""][:2]
    inputs = [products[0].inputs[0], weight, bias]
    inputs += ["", "", added] if added else [padding] if padding else []
    attributes = {given.name: helper.get_attribute_value(given) for given in node.attributes}
    rewrite.add(node, "Attention", inputs, node.outputs, domain=MICROSOFT, **attributes)
    rewrite.edits.remove(node)


def _side_by_side(matrices: list[LazyTensor]) -> Iterator[Any]:
    columns = matrices[0].shape[1]
    for bands in zip(*(matrix.blocks(64 * columns) for matrix in matrices), strict=True):
        yield encode(np.hstack([band.reshape(-1, columns) for band in bands]))


def _fuse_embeddings(rewrite: Rewrite, norm: Node) -> None:
    """The norm of the vectors of words, of their types if any, and of positions, summed."""
    is_skip = norm.op_type != "LayerNormalization"
    terms, weights = norm.inputs[: 1 + is_skip], norm.inputs[1 + is_skip :]
    while add := next(filter(None, (_producer(norm, name, "Add") for name in terms)), None):
        terms = [*(name for name in terms if name != add.outputs[0]), *add.inputs]
    lookups = [made.inputs for name in terms if (made := _producer(norm, name, "Gather"))]
    roles = {
        table.split(".")[-2]: (table, ids) for table, ids in lookups if table.endswith(".weight")
    }
    word, position = roles.get("word_embeddings"), roles.get("position_embeddings")
    segment = roles.get("token_type_embeddings")
    if not (word and position) or len(terms) != 2 + bool(segment) or len(weights) != 2:
        return

    def as_int32(ids: str) -> str:
        return rewrite.compute(norm, "Cast", [ids], f"{ids}_int32", to=TensorProto.INT32)

    inputs = [as_int32(word[1]), as_int32(segment[1]) if segment else "", word[0], position[0]]
    inputs += [segment[0] if segment else "", *weights, "", as_int32(position[1])]
    outputs = [norm.outputs[0], rewrite.edits.fresh_name("mask_index")]
    epsilon = next(given.f for given in norm.attributes if given.name == "epsilon")
    rewrite.add(norm, "EmbedLayerNormalization", inputs, outputs, domain=MICROSOFT, epsilon=epsilon)
    rewrite.edits.remove(norm)
