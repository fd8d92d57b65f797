"""Swin, MobileViT, DPT and LeViT give what transformers gives, also at sizes that fit no tile."""

import pytest
import transformers
from optimum import onnxruntime as optimum

from onnxforge.architectures.vision import dpt, swin
from tests.parity import harness
from tests.parity.harness import Case, every_task, for_each, prepare
from tests.parity.test_vision import FEATURES, LAYERS, picture


def image(height, width=None):
    return {"height": height, "width": width or height}


SWIN = {
    "num_channels": 1,
    "patch_size": [3, 2],
    "embed_dim": 6,
    "depths": [2, 1, 3],
    "num_heads": [1, 3, 2],
    "window_size": 3,
    "mlp_ratio": 1.5,
    "qkv_bias": False,
    "hidden_act": "relu",
    "layer_norm_eps": 0.1,
    "encoder_stride": 3,
}
MOBILEVIT = {
    "num_channels": 2,
    "patch_size": 3,
    "hidden_sizes": [6, 10, 14],
    "neck_hidden_sizes": [5, 7, 9, 11, 11, 11, 13],
    "num_attention_heads": 2,
    "mlp_ratio": 1.5,
    "expand_ratio": 2.3,
    "hidden_act": "relu",
    "conv_kernel_size": 5,
    "layer_norm_eps": 0.1,
    "qkv_bias": False,
    "atrous_rates": [2, 5, 3],
    "output_stride": 8,
}
LEVIT = {
    "num_channels": 1,
    "image_size": 96,
    "kernel_size": 4,
    "hidden_sizes": [20, 14, 30],
    "num_attention_heads": [1, 3, 2],
    "depths": [1, 2, 1],
    "key_dim": [6, 3, 5],
    "mlp_ratio": [3, 0, 1],
    "attention_ratio": [1, 3, 2],
    # transformers works these out again, whatever a file says.
    "down_ops": [["Subsample", 2, 2, 1, 1, 3], ["Subsample", 2, 2, 1, 1, 3]],
}
LEVIT_STEM = {"kernel_size": 2, "stride": 1, "padding": 0, "image_size": 8, "patch_size": 2}
DISTILLED = {"architectures": ["LevitForImageClassificationWithTeacher"]}
FOUR_LEVELS = {"layers": 4}
DPT = {
    **LAYERS,
    "qkv_bias": False,
    "patch_size": 5,
    "backbone_out_indices": [1, 0],
    "neck_hidden_sizes": [7, 9],
    "reassemble_factors": [0.3, 3, 1],
    "fusion_hidden_size": 11,
    "readout_type": "add",
    "use_batch_norm_in_fusion_residual": True,
}
DPT_EARLY = {"head_in_index": 1, "readout_type": "ignore", "use_bias_in_fusion_residual": False}
DPT_PROJECTED = {"add_projection": True, "fusion_hidden_size": 256, "head_in_index": 0}
BIT = {
    "model_type": "bit",
    "layer_type": "bottleneck",
    "global_padding": "same",
    "embedding_dynamic_padding": True,
    "out_features": ["stage1", "stage2", "stage3"],
    "embedding_size": 12,
    "hidden_sizes": [5, 11, 40],
    "width_factor": 1.5,
    "depths": [1, 2, 1],
    "num_groups": 4,
}
HYBRID = {
    "is_hybrid": True,
    "backbone_config": BIT,
    "backbone_featmap_shape": [1, 64, 3, 3],
    "image_size": 48,
    "patch_size": 16,
}

CASES = [
    *every_task("swin"),
    Case("swin", axes=image(35, 45)),
    Case("swin", FEATURES, axes=image(35, 45)),
    # The second stage is one window, or one window high, and does not shift.
    *(Case("swin", FEATURES, axes=axes) for axes in (image(16), image(13, 41))),
    Case("swin", "masked-im", axes=image(35)),
    *every_task("swin", settings=SWIN, axes=image(55, 37)),
    *every_task("mobilevit"),
    *every_task("mobilevit", axes=image(75, 90)),
    Case("mobilevit", FEATURES, axes=image(20, 33)),
    *(
        Case("mobilevit", task, {}, MOBILEVIT, image(41, 30))
        for task in (None, "image-segmentation")
    ),
    Case("mobilevit", FEATURES, settings={"output_stride": 16}, axes=image(75, 90)),
    *every_task("levit"),
    # Another size that makes the same grid.
    Case("levit", FEATURES, axes=image(67, 75)),
    *every_task("levit", settings=LEVIT),
    Case("levit", FEATURES, settings=LEVIT_STEM),
    Case("levit", settings=DISTILLED),
    *every_task("dpt", parameters=FOUR_LEVELS),
    *every_task("dpt", parameters=FOUR_LEVELS, axes=image(40, 43)),
    Case("dpt", FEATURES, axes=image(20, 59)),
    *every_task("dpt", settings=DPT, axes=image(36)),
    Case("dpt", parameters={"layers": 5}, settings=DPT_EARLY, axes=image(24)),
    Case("dpt", settings=DPT_PROJECTED),
    *every_task("dpt", parameters=FOUR_LEVELS, settings=HYBRID),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    harness.check(case, tmp_path)


def regions_unmasked(monkeypatch):
    monkeypatch.setattr(swin, "_APART", -0.0)


def corners_not_aligned(monkeypatch):
    def doubled(net, x):
        return dpt.resize(net, x, net.g.Mul(dpt.grid_of(net, x), 2), "linear")

    monkeypatch.setattr(dpt, "doubled", doubled)


@pytest.mark.parametrize(
    ("key", "mistake"), [("swin", regions_unmasked), ("dpt", corners_not_aligned)]
)
def test_a_mistake_fails_the_comparison(key, mistake, monkeypatch, tmp_path):
    mistake(monkeypatch)
    pair = prepare(Case(key), tmp_path)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        harness.assert_same_outputs(pair)


@for_each([Case("dpt"), Case("swin", "masked-im")])
def test_optimum_runs_a_task_that_it_has_no_class_for(case, tmp_path):
    pair = prepare(case, tmp_path)
    processor = transformers.AutoImageProcessor.from_pretrained(pair.folder)
    inputs = processor(picture(), return_tensors="pt")
    outputs = optimum.ORTModelForCustomTasks.from_pretrained(pair.folder)(**inputs)
    [(name, actual)] = outputs.items()
    harness.assert_close(name, actual.numpy(), pair.reference(**inputs)[name].detach().numpy())
