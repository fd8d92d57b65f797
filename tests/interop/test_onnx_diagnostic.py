"""Bundles that pass between onnxforge and onnx-diagnostic, in both directions."""

import numpy as np
import pytest
import torch
from onnx_diagnostic.helpers.mini_onnx_builder import (
    MiniOnnxBuilder,
    create_input_tensors_from_onnx_model,
    create_onnx_model_from_input_tensors,
)

from onnxforge.bundle import pack, unpack
from tests.bundle.helpers import assert_same, output_names
from tests.interop.tiny_decoder import make_cache, make_decoder, next_logits

A = np.arange(6, dtype=np.float32).reshape(2, 3)
T = torch.arange(4).reshape(2, 2)

BOTH_CAN_SAY = [
    A,
    T,
    True,
    3,
    0.5,
    [],
    {"x": A, "y": [A, True]},
    (T, [T.bfloat16(), (1, 2.5)], {"k": {"inner_key": A}}),
    {"empty": [[], (), {}], ("a", 1): T},
    [np.array(1.5), A[:0], A.astype(np.float16)],
]


def comparable(value):
    """Return the value with each torch tensor as a tuple that `assert_same` can compare."""
    if isinstance(value, torch.Tensor):
        return "torch", str(value.dtype), value.tolist()
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    return type(value)(map(comparable, value)) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("value", BOTH_CAN_SAY)
def test_we_read_what_it_writes_and_write_the_same_graph(value):
    theirs, ours = create_onnx_model_from_input_tensors(value), pack(value)
    assert_same(comparable(unpack(theirs)), comparable(value))
    assert list(ours.graph.node) == list(theirs.graph.node)
    assert list(ours.graph.output) == list(theirs.graph.output)
    assert (ours.ir_version, ours.opset_import) == (theirs.ir_version, theirs.opset_import)


@pytest.mark.parametrize("value", [*BOTH_CAN_SAY, None, [A, None], {1: A, "b": None}, [2**70]])
def test_it_reads_what_we_write(value):
    assert_same(comparable(create_input_tensors_from_onnx_model(pack(value))), comparable(value))


@pytest.mark.parametrize("value", [[None, A], [A, None], {"a_": A, "": A, "01": A}])
def test_we_read_its_files_where_it_cannot(value):
    assert_same(unpack(create_onnx_model_from_input_tensors(value)), value)


def test_both_take_another_separator():
    value = {"a": [A, 1]}
    theirs = create_onnx_model_from_input_tensors(value, sep="::")
    assert_same(unpack(theirs, separator="::"), value)
    assert_same(
        create_input_tensors_from_onnx_model(pack([value], separator="::"), sep="::"), [value]
    )


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_we_read_its_caches(kind):
    decoder = make_decoder(kind)
    cache = make_cache(decoder, kind, 3)
    theirs = create_onnx_model_from_input_tensors({"past": cache})
    assert output_names(theirs) == output_names(pack({"past": cache}))
    restored = unpack(theirs)["past"]
    assert torch.equal(next_logits(decoder, restored, 3), next_logits(decoder, cache, 3))


def test_it_reads_our_dynamic_cache():
    decoder = make_decoder("dynamic")
    cache = make_cache(decoder, "dynamic", 3)
    restored = create_input_tensors_from_onnx_model(pack({"past": cache}))["past"]
    assert torch.equal(next_logits(decoder, restored, 3), next_logits(decoder, cache, 3))


@pytest.mark.parametrize(
    ("write", "read"),
    [(create_onnx_model_from_input_tensors, unpack), (pack, create_input_tensors_from_onnx_model)],
)
def test_random_tensors_pass_in_both_directions(write, read):
    torch.manual_seed(0)
    signed, positive = torch.randn(200, 200) * 3, torch.rand(200, 200).half() + 2
    first, second, third = read(write([signed, signed, positive], randomize=True))
    assert first.std().item() == pytest.approx(3, abs=0.1)
    assert not torch.equal(first, second)
    assert third.dtype == torch.float16
    assert 2 <= third.min() < third.max() <= 3


def test_we_read_what_its_builder_stores():
    builder = MiniOnnxBuilder()
    builder.append_output_initializer("one", A)
    builder.append_output_sequence("many", [A, A])
    builder.append_output_sequence("none", [])
    builder.append_output_dict("named", {"a": A})
    expected = {"one": A, "many": [A, A], "none": [], "named": {"a": A}}
    assert_same(unpack(builder.to_onnx()), expected)
