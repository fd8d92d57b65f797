import json
import re
import stat

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, ModelProto, TensorProto, helper

from onnxforge import ForgeError, restore_weights, strip_weights
from onnxforge.weights import restoring
from tests.weights.helpers import (
    actions,
    function,
    graph,
    info,
    integers,
    matmul,
    model,
    node,
    normal,
    referring,
    run,
)

ML, MICROSOFT = {"domain": "ai.onnx.ml"}, {"domain": "com.microsoft"}

# What docs/weights.md says must stay. The names of local functions are tested by themselves.
STAYS = {
    "NodeProto.op_type",
    "NodeProto.domain",
    "AttributeProto.name",
    "TypeProto.Opaque.domain",
    "TypeProto.Opaque.name",
}
UNKNOWN_FIELD = b"\xfa\x7f\x0f<CANARY other >"


def fields_under(descriptor, route=()):
    """Yield the route to each text field, entering no message field twice on the way."""
    for field in descriptor.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
            yield (*route, field)
        elif field.message_type and field not in route and len(route) < 7:
            yield from fields_under(field.message_type, (*route, field))


def plant(proto, route):
    message = proto
    for field in route[:-1]:
        inner = getattr(message, field.name)
        if isinstance(message, AttributeProto) and field.name in ("g", "graphs"):
            message.type = AttributeProto.GRAPH if field.name == "g" else AttributeProto.GRAPHS
        message = inner.add() if hasattr(inner, "add") else inner
    field = route[-1]
    canary = f"<CANARY {'.'.join(step.name for step in route)}>"
    value = canary.encode() if field.type == field.TYPE_BYTES else canary
    if field.name == "raw_data":
        message.data_type = TensorProto.STRING
    if hasattr(getattr(message, field.name), "append"):
        getattr(message, field.name).append(value)
    else:
        setattr(message, field.name, value)
    message.MergeFromString(UNKNOWN_FIELD)


def test_no_canary_survives_in_any_field():
    proto, planted = matmul(), set()
    for route in fields_under(ModelProto.DESCRIPTOR):
        if route[-1].full_name.removeprefix("onnx.") not in STAYS:
            plant(proto, route)
            planted.add(route[-1].name)
    assert {"dim_param", "configuration_id", "string_data", "ref_attr_name"} <= planted
    result = strip_weights(proto, scrub="all")
    assert re.findall(rb"<CANARY (.*?)>", result.model.SerializeToString()) == []


def private_model():
    pad = referring(node("Pad", "SECRET_in SECRET_pads"), "mode", AttributeProto.STRING, "SECRET_a")
    pads = node("Constant", "", "SECRET_pads", value_ints=[0, 1, 0, 1])
    called = function("SECRET_f", "SECRET_in", [pads, pad], attributes=["SECRET_a"])
    branch = graph([node("Mul", "SECRET_f SECRET_w", "SECRET_inner", name="SECRET")])
    nodes = [
        node("CategoryMapper", "u", "a", cats_strings=["SECRET 1", "b"], cats_int64s=[3, 5], **ML),
        node("Cast", "a", "SECRET_f", to=TensorProto.FLOAT, doc_string="SECRET doc"),
        node("If", "yes", "c", then_branch=branch, else_branch=branch),
        node("SECRET_f", "c", domain="local", SECRET_a="edge"),
    ]
    nodes[1].metadata_props.add(key="trace", value='File "SECRET.py", line 3')
    weights = {"SECRET_w": normal("w", 1, 2), "yes": np.array(True)}
    inputs = [info("u", ["SECRET_rows", 2], TensorProto.STRING)]
    made = model(nodes, weights, inputs=inputs, functions=[called])
    made.graph.initializer[0].doc_string = "SECRET weight"
    return made


def test_the_report_names_what_remains():
    found = {each.kind: each for each in strip_weights(private_model()).private_text}
    assert list(found) == ["docs", "metadata", "names", "text"]
    assert (found["docs"].count, found["text"].example) == (2, "SECRET 1")
    assert (found["metadata"].example, found["metadata"].flag) == (
        'File "SECRET.py", line 3',
        "--scrub metadata",
    )
    for kind in found:
        left = strip_weights(strip_weights(private_model(), scrub=kind).model).private_text
        assert {each.kind for each in left} == found.keys() - {kind}


def test_a_scrubbed_model_runs_and_its_owner_can_read_it(tmp_path):
    path = tmp_path / "names.json"
    path.write_text('{"format": 1, "names": {}, "text": {}}')
    scrubbed = strip_weights(private_model(), scrub="all", name_map=path).model
    assert b"SECRET" not in scrubbed.SerializeToString()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    old = json.loads(path.read_text())
    assert (old["format"], old["names"]["input_0"], old["text"]["TEXT1"]) == (1, "u", "SECRET 1")
    assert old["names"][scrubbed.graph.initializer[0].name] == "SECRET_w"
    onnx.checker.check_model(restore_weights(scrubbed).model)
    kept = strip_weights(private_model(), scrub="all", exclude="*").model
    np.testing.assert_array_equal(
        run(kept, input_0=np.array([["text2", "TEXT1"]], object)),
        run(private_model(), u=np.array([["b", "SECRET 1"]], object)),
    )


@pytest.mark.parametrize("name", ["m.onnx", "out.onnx", "list.txt", "link.onnx"])
def test_the_name_map_replaces_no_other_file(name, tmp_path):
    onnx.save(matmul(), tmp_path / "m.onnx")
    (tmp_path / "list.txt").write_text("other")
    (tmp_path / "link.onnx").symlink_to("m.onnx")
    with pytest.raises(ForgeError, match="choose another for the name map"):
        strip_weights(
            tmp_path / "m.onnx",
            tmp_path / "out.onnx",
            scrub="names",
            name_map=tmp_path / name,
            exclude_list=tmp_path / "list.txt",
        )
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("content", [matmul().SerializeToString(), b"notes", b'{"format": 1}'])
def test_the_name_map_replaces_no_unrelated_file(content, tmp_path):
    (other := tmp_path / "other").write_bytes(content)
    with pytest.raises(ForgeError, match="is no name map"):
        strip_weights(matmul(), tmp_path / "out.onnx", scrub="names", name_map=other)
    assert (list(tmp_path.iterdir()), other.read_bytes()) == ([other], content)


def test_bad_kinds_are_refused():
    with pytest.raises(ForgeError, match="Did you mean 'names'"):
        strip_weights(matmul(), scrub="docs, name")
    with pytest.raises(ForgeError, match="--name-map records"):
        strip_weights(matmul(), scrub="docs", name_map="names.json")


def test_targets_and_quantized_biases_go_and_labels_stay():
    nodes = [
        helper.make_node("TopK", ["x", "k"], ["distances", "nearest"]),
        node("ArrayFeatureExtractor", "targets nearest", "votes", **ML),
        node("ArgMax", "votes", "winner"),
        node("ArrayFeatureExtractor", "labels winner", "label", **ML),
        node("QLinearAdd", "q s z bias s z s z", **MICROSOFT),
    ]
    weights = {
        "k": np.array([3]),
        "targets": np.array([0, 1, 1, 0, 1, 0, 0, 0]),
        "labels": np.array([7, 4]),
        "s": np.float32(0.1),
        "z": np.int8(0),
        "bias": integers("bias", 4),
    }
    assert actions(strip_weights(model(nodes, weights)), "stripped") == {"targets", "bias"}
    forced = strip_weights(model(nodes, weights), force=["lab*", "k"], exclude="k")
    assert actions(forced, "stripped") == {"targets", "bias", "labels"}


@pytest.mark.parametrize("size", [1, 100])
def test_a_restored_svm_depends_on_its_input(size):
    svm = {"kernel_type": "RBF", "kernel_params": [0.125, 0.0, 3.0], "n_supports": 2, "rho": [0.1]}
    vectors = normal("vectors", 16).tolist()
    nodes = [
        node("Scaler", "x", "a", offset=[500.0] * 8, scale=[0.01, 100.0] * 4, **ML),
        node("SVMRegressor", "a", coefficients=[1.0, -1.0], support_vectors=vectors, **svm, **ML),
    ]
    restored = restore_weights(strip_weights(model(nodes)).model).model
    assert np.ptp(run(restored, x=normal("x", 2, 8) * size)) > 1e-5


def quantized(scale):
    """Its output starts at zero, so it saturates where the large bias is restored as negative."""
    nodes = [node("Gemm", "x w b", "a"), node("QuantizeLinear", "a s")]
    weights = {"w": normal("w", 8, 2) / 20, "b": np.float32([1, -1]), "s": np.float32(scale)}
    return strip_weights(
        model(nodes, weights, outputs=[info("y", [2, 2], TensorProto.UINT8)])
    ).model


def test_a_restored_quantized_model_depends_on_its_input(monkeypatch):
    def is_constant(seed):
        restored = restore_weights(quantized(0.01), seed=seed).model
        return len({run(restored, x=normal(name, 2, 8)).tobytes() for name in "abc"}) == 1

    with monkeypatch.context() as unprobed:
        unprobed.setattr(restoring, "_LARGEST_PROBED", 0)
        unlucky = next(filter(is_constant, range(100)))
    assert not is_constant(unlucky)
    monkeypatch.setattr(restoring, "_DRAWS", 2)
    assert "outputs were the same" in restore_weights(quantized(1e9)).warnings[0]
