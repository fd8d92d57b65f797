"""timm's nets, without timm. `tests/parity/test_timm.py` has the comparisons that need it."""

import json
import subprocess
import sys

import numpy as np
import pytest

import onnxforge
from onnxforge.errors import UnsupportedError
from tests.architectures import golden, values
from tests.architectures.helpers import TIMM_NETS, built, contents, run, signature, weights_of


@pytest.mark.parametrize("name", TIMM_NETS)
def test_a_net_is_small_and_valid_and_keeps_its_values_and_bytes(name):
    result = built(name)
    files = contents(result)
    assert sum(map(len, files.values())) < 2_000_000
    assert not onnxforge.validate(result.models["model.onnx"]).findings
    values.check(name, files)
    assert {"image-classification": golden.digest(files)} == golden.recorded(name), golden.__doc__


def test_all_33_nets_are_recorded_and_no_other():
    assert len(TIMM_NETS) == 33
    for folder in (golden.FOLDER, values.FOLDER):
        assert sorted(f"timm/{path.stem}" for path in folder.glob("timm/*.json")) == TIMM_NETS


def test_the_default_is_resnet18_with_the_signature_of_optimum():
    result = built("default-timm-config")
    graph, named = result.models["model.onnx"].graph, built("timm/resnet18")
    assert graph.node == named.models["model.onnx"].graph.node
    assert result.files == named.files
    assert signature(graph.input) == ["pixel_values:float32[batch_size,num_channels,height,width]"]
    assert signature(graph.output) == ["logits:float32[batch_size,10]"]


# These have the operators and constants that depend on the dtype or the opset.
@pytest.mark.parametrize("net", ["mobilenetv3_small_050", "resnest101e", "tresnet_l"])
def test_float16_at_opset_11_stays_near_the_recorded_values(net):
    name = f"timm/{net}"
    recorded = values.recorded(name)["models"]["model.onnx"]
    images = values.noise("pixel_values", recorded["inputs"]["pixel_values"]["shape"])
    result = onnxforge.build(name, opset=11, parameters={"dtype": "float16"})
    logits = run(contents(result)["model.onnx"], {"pixel_values": images.astype(np.float16)})
    expected = recorded["outputs"]["logits"]["values"]
    np.testing.assert_allclose(values.sample(logits["logits"]), expected, atol=0.02)


def checkpoint(folder, **document):
    (folder / "config.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize(
    "document",
    [
        {"num_classes": 7, "pretrained_cfg": {"num_classes": 1000, "input_size": [1, 64, 64]}},
        {"num_classes": 7, "input_size": [1, 64, 64]},
        {"num_classes": 9, "model_args": {"num_classes": 7, "in_chans": 1, "drop_rate": 0.1}},
    ],
    ids=["timm", "flat", "model_args"],
)
def test_a_checkpoint_names_the_net_its_classes_and_its_colours(document, tmp_path):
    checkpoint(tmp_path, architecture="regnetx_002.pycls_in1k", **document)
    weights = weights_of(built("default-timm-config", checkpoint=tmp_path).models["model.onnx"])
    assert weights["stem.conv.weight"].shape == (32, 1, 3, 3)
    assert weights["head.fc.weight"].shape == (7, 368)


@pytest.mark.parametrize(
    ("net", "document", "message"),
    [
        ("vit_base_patch16_224", {}, 'architecture = "vit_base_patch16_224" is not supported'),
        (None, {}, "architecture = null"),
        (["resnet18"], {}, "architecture = "),
        ("resnet18", {"model_type": "resnet"}, "build it as arch/resnet"),
        ("resnet18", {"global_pool": "max"}, 'global_pool = "max"'),
        ("resnet18", {"num_classes": -1}, "num_classes = -1"),
        ("resnet18", {"pretrained_cfg": {"label_offset": 1}}, "pretrained_cfg.label_offset"),
        ("resnet18", {"pretrained_cfg": {"input_size": [3, 8]}}, "pretrained_cfg.input_size"),
        ("resnet18", {"model_args": [1]}, "model_args = .1. is not supported"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused_by_name(net, document, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        built("default-timm-config", checkpoint=checkpoint(tmp_path, architecture=net, **document))


@pytest.mark.parametrize(
    ("net", "arguments", "message"),
    [
        ("resnet18", {"aa_layer": "blur"}, "model_args.aa_layer"),
        ("resnet18", {"cardinality": 2}, "model_args.cardinality"),
        ("resnet18", {"layers": [1, 1]}, "model_args.layers"),
        ("resnet18", {"block_args": {"attn_layer": "cbam"}}, "model_args.block_args.attn_layer"),
        ("senet154", {"channels": [8] * 4}, "layer1.0.conv1 would map 128 channels to 0"),
        ("dpn107", {"groups": 7}, "200 channels to 200 in 7 groups"),
        ("inception_v3", {"aux_logits": True}, "model_args.aux_logits"),
        ("mobilenetv3_small_050", {"output_stride": 16}, "model_args.output_stride"),
        ("regnetx_002", {"depth": 2}, "2 stages"),
        ("regnetx_002", {"w0": 3}, "model_args.w0"),
        ("tresnet_l", {"width_factor": 1e308}, "model_args.width_factor"),
        ("xception41", {"block_cfg": [{"in_chs": 5}]}, r"model_args.block_cfg\[0\].in_chs"),
    ],
)
def test_an_argument_that_is_not_implemented_is_refused_by_name(net, arguments, message, tmp_path):
    checkpoint(tmp_path, architecture=net, model_args=arguments)
    with pytest.raises(UnsupportedError, match=message):
        built(f"timm/{net}", checkpoint=tmp_path)


def test_the_checkpoint_of_another_net_is_pointed_to_its_recipe(tmp_path):
    with pytest.raises(UnsupportedError, match="build it as timm/dla102"):
        built("timm/resnet18", checkpoint=checkpoint(tmp_path, architecture="dla102"))


def test_building_one_net_loads_no_other_family():
    script = "import sys, onnxforge; onnxforge.build('timm/dla102'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "onnxforge.architectures.timm.dla" in loaded
    assert "onnxforge.architectures.timm.resnet" not in loaded
    assert "onnxforge.architectures.vision.resnet" not in loaded
