"""Every architecture in every style, and in one of the other forms with its test data."""

import zlib

import pytest

import onnxforge
from onnxforge.architectures.registry import all_architectures
from onnxforge.errors import UnsupportedError
from tests.architectures.form_checks import cases_in, errors_of_form, operators, plain

every_architecture = pytest.mark.parametrize("key", all_architectures())
OTHER_FORMS = [
    {"quantize": "dynamic"},
    {"quantize": "qdq"},
    {"quantize": "int4", "style": "onnxruntime"},
    {"quantize": "int4", "style": "fused"},
    {"dtype": "bfloat16"},
]


def has_attention(key):
    return any(operators(model)["Softmax"] for model in plain(key).models.values())


@every_architecture
def test_each_style_gives_the_plain_outputs(key):
    for form in (
        {"style": "export", "dims": "batch_size:1"},
        {"style": "fused"},
        {"style": "onnxruntime"},
    ):
        try:
            assert errors_of_form(key, form) < 1e-5, form
        except UnsupportedError as refusal:
            assert f"style={form['style']} does not apply" in str(refusal)
            assert not has_attention(key)


@every_architecture
def test_another_form_has_test_data(key, tmp_path):
    form = OTHER_FORMS[zlib.crc32(key.encode()) % len(OTHER_FORMS)]
    if not has_attention(key):
        form = {name: value for name, value in form.items() if name != "style"}
    onnxforge.build([f"arch/{key}"], tmp_path, parameters=form, test_data=True)
    witnesses = ["reference"] if "dtype" in form else ["reference", "onnxruntime"]
    cases = cases_in(tmp_path)
    assert cases
    for case in cases:
        assert case["data"]
        assert case["oracle"] == witnesses
