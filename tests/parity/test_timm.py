"""timm's nets give what timm gives."""

import json

import numpy as np
import pytest
import torch
from optimum.onnxruntime import ORTModelForImageClassification

from onnxforge.architectures.net import ModelBuild
from onnxforge.architectures.timm.default_timm_config import NET_NAMES, find_net, net_architecture
from onnxforge.architectures.weight_names import Weights
from onnxforge.graph import Graph
from tests.architectures import values
from tests.parity.harness import Case, assert_close, build
from tests.parity.timm_import import timm
from tests.parity.timm_reference import assert_same_logits, build_from, image_sizes, reference_of

CASES = [Case("default-timm-config")]

# Arguments over those of the tiny net. Each that a net implements is here for one of its family.
ARGUMENTS = [
    ("resnet18", {"output_stride": 8, "in_chans": 1, "act_layer": "silu", "drop_rate": 0.5}),
    ("resnet18", {"global_pool": "catavgmax", "block_reduce_first": 2, "num_classes": 10}),
    ("resnet18", {"block_args": {"attn_layer": "se"}, "stem_type": "deep_tiered", "stem_width": 8}),
    ("ecaresnet101d", {"output_stride": 8, "channels": [8, 32, 128, 128], "global_pool": "max"}),
    ("senet154", {"output_stride": 8, "global_pool": "avgmax"}),
    ("res2next50", {"output_stride": 16, "block_args": {"scale": 1}}),
    ("res2net101_26w_4s", {"output_stride": 8, "block_args": {"scale": 3}}),
    ("resnest101e", {"cardinality": 2, "block_args": {"radix": 4, "avd": True, "avd_first": True}}),
    ("resnest101e", {"output_stride": 16, "block_args": {"radix": 1}, "act_layer": "gelu"}),
    ("tf_efficientnet_b0", {"output_stride": 8, "act_layer": "mish", "bn_eps": 0.01}),
    ("mixnet_s", {"pad_type": "same", "output_stride": 16, "act_layer": "leaky_relu"}),
    ("mobilenetv3_small_050", {"global_pool": "catavgmax", "act_layer": "relu", "in_chans": 4}),
    ("inception_resnet_v2", {"act_layer": "silu", "norm_eps": 0.1}),
    ("cspdarknet53", {"output_stride": 8, "act_layer": "relu"}),
    ("cspresnext50", {"output_stride": 8}),
    ("regnety_002", {"output_stride": 8, "group_size": 12, "se_ratio": 0.5, "act_layer": "silu"}),
    ("resnetv2_50x1_bit", {"output_stride": 8, "channels": [256, 256, 512, 512], "stem_chs": 128}),
    ("densenet121", {"block_config": [1, 2, 1], "bn_size": 2, "act_layer": "silu"}),
    ("dpn107", {"small": False, "k_sec": [1, 2, 1, 1]}),
    ("dla102", {"levels": [2, 2, 2, 1, 3, 1], "cardinality": 2, "base_width": 32}),
    ("dla102", {"levels": [1] * 6, "shortcut_root": False}),
    ("xception41", {"output_stride": 8}),
    ("hrnet_w18", {"head_conv_bias": False}),
    ("tresnet_l", {"in_chans": 2, "width_factor": 0.2, "global_pool": "max"}),
]


def reference_runs(case, scratch):
    folder = build(case.key, scratch / "seeded")
    _, height, width = json.loads((folder / "config.json").read_text())["pretrained_cfg"][
        "input_size"
    ]
    images = values.noise("pixel_values", (2, 3, height + 32, width))
    with torch.no_grad():
        logits = reference_of(folder, scratch)(torch.tensor(images)).numpy()
    return {"model.onnx": ({"pixel_values": images}, {"logits": logits})}


@pytest.mark.parametrize("name", NET_NAMES)
def test_a_tiny_net_matches_and_its_checkpoint_gives_the_same_model(name, tmp_path):
    folder = build(f"timm/{name}", tmp_path / "seeded")
    sizes = image_sizes(name, find_net(name).tiny_side)
    assert_same_logits(folder, reference_of(folder, tmp_path), sizes)
    rebuilt = build(f"timm/{name}", tmp_path / "rebuilt", checkpoint=tmp_path / "checkpoint")
    assert (rebuilt / "model.onnx").read_bytes() == (folder / "model.onnx").read_bytes()


@pytest.mark.parametrize(("name", "arguments"), ARGUMENTS, ids=str)
def test_model_args_mean_what_they_mean_to_timm(name, arguments, tmp_path):
    net = find_net(name)
    document = {"num_classes": 10, "model_args": {**net.tiny, **arguments}, "pretrained_cfg": {}}
    folder = build_from(name, tmp_path, document)
    sizes, colours = image_sizes(name, net.tiny_side), arguments.get("in_chans", 3)
    assert_same_logits(folder, reference_of(folder, tmp_path), sizes, colours=colours)


@pytest.mark.parametrize("name", ["resnet18", "dla102"])
def test_a_net_without_classes_gives_its_features(name, tmp_path):
    document = {"num_classes": 0, "model_args": find_net(name).tiny, "pretrained_cfg": {}}
    folder = build_from(name, tmp_path, document)
    assert_same_logits(folder, reference_of(folder, tmp_path), [(64, 64)])


class ShapeRecorder(Weights):
    def __init__(self):
        super().__init__(None)
        self.shapes = {}

    def find(self, name, shape):
        self.shapes[name] = shape


@pytest.mark.parametrize("name", NET_NAMES)
def test_the_published_layout_has_the_tensors_of_timm(name):
    architecture, recorder = net_architecture(name), ShapeRecorder()
    config = architecture.schema.read({"architecture": name}, "config.json")
    job = ModelBuild(config, np.dtype("float32"), recorder, lambda: Graph(opset=18))
    architecture.tasks["image-classification"](job)
    with torch.device("meta"):
        model = timm.create_model(name)
    shapes = {key: tuple(x.shape) for key, x in model.state_dict().items() if x.ndim}
    assert recorder.shapes == shapes
    assert job.axes["height"] == model.pretrained_cfg["input_size"][1]


def test_a_published_net_matches_and_loads_in_optimum(checkpoint, tmp_path):
    source = checkpoint("timm/resnet18.a1_in1k")
    folder = build("default-timm-config", tmp_path, checkpoint=source)
    reference = timm.create_model(f"local-dir:{source}", pretrained=True).eval()
    assert_same_logits(folder, reference, image_sizes("resnet18", 224), tolerance=1e-3)
    assert_optimum_gives_the_same(folder, reference)


def test_a_tiny_net_loads_in_optimum(tmp_path):
    folder = build("timm/regnety_002", tmp_path / "seeded")
    assert_optimum_gives_the_same(folder, reference_of(folder, tmp_path))


def assert_optimum_gives_the_same(folder, reference):
    images = torch.tensor(values.noise("pixel_values", (2, 3, 75, 91)))
    logits = ORTModelForImageClassification.from_pretrained(folder)(pixel_values=images).logits
    assert_close("logits", logits.numpy(), reference(images).detach().numpy())
