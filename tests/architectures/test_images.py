"""The signatures, sizes and refusals of the architectures that read images."""

import json

import numpy as np
import onnx
import pytest

import onnxforge
from onnxforge.architectures.registry import family_members
from tests.architectures.helpers import built, run, signature, write_config

KEYS = [architecture.name for architecture in family_members("vision")]
ANY_IMAGE = "pixel_values:float32[batch_size,num_channels,height,width]"
TEXTS = "int64[text_batch_size,sequence_length]"
TIMM_BACKBONE = {"use_timm_backbone": True, "backbone_config": None, "backbone": "resnet18"}


def images(key):
    """Images of 32 by 32, but for LeViT, whose tables of biases fix a larger size."""
    side = 80 if key == "levit" else 32
    shape = (4, 3, side, side)
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def first_output(model, inputs):
    return next(iter(run(model.SerializeToString(), inputs).values()))


@pytest.mark.parametrize(
    ("key", "inputs", "outputs"),
    [
        ("vit", [ANY_IMAGE], ["logits:float32[batch_size,2]"]),
        (
            "mobilenet_v2",
            ["pixel_values:float32[batch_size,3,32,32]"],
            ["logits:float32[batch_size,2]"],
        ),
        (
            "yolos",
            [ANY_IMAGE],
            ["logits:float32[batch_size,10,3]", "pred_boxes:float32[batch_size,10,4]"],
        ),
        (
            "segformer",
            [ANY_IMAGE],
            ["logits:float32[batch_size,2,( height + 3 ) // 4,( width + 3 ) // 4]"],
        ),
        (
            "dpt",
            [ANY_IMAGE],
            [
                "predicted_depth:float32[batch_size,"
                "( ( height + 8 ) // 16 ) * 32,( ( width + 8 ) // 16 ) * 32]"
            ],
        ),
        (
            "clip",
            [f"input_ids:{TEXTS}", ANY_IMAGE, f"attention_mask:{TEXTS}"],
            [
                "logits_per_image:float32[batch_size,text_batch_size]",
                "logits_per_text:float32[text_batch_size,batch_size]",
                "text_embeds:float32[text_batch_size,16]",
                "image_embeds:float32[batch_size,16]",
            ],
        ),
    ],
)
def test_the_signature_is_that_of_optimum(key, inputs, outputs):
    graph = built(key).model.graph
    assert (signature(graph.input), signature(graph.output)) == (inputs, outputs)


@pytest.mark.parametrize("key", KEYS)
def test_hidden_size_is_the_width_of_the_features(key):
    model = built(key, task="feature-extraction", hidden_size=40).model
    features = first_output(model, images(key))
    assert features.shape[1 if features.ndim == 4 else 2] == 40


@pytest.mark.parametrize("key", KEYS)
def test_the_answer_depends_on_the_image_and_not_on_the_opset(key):
    answer = first_output(built(key).model, images(key))
    assert answer.std(axis=0).mean() > 0.01
    older = onnxforge.build(f"arch/{key}", opset=13).model
    np.testing.assert_allclose(first_output(older, images(key)), answer, atol=1e-4)


def test_each_text_in_the_test_data_of_clip_has_an_end(tmp_path):
    onnxforge.build(["arch/clip"], tmp_path, test_data=True)
    folder = tmp_path / "arch/clip"
    end = json.loads((folder / "config.json").read_text())["text_config"]["eos_token_id"]
    ids, mask = (
        onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb"))
        for index in (0, 2)
    )
    assert (ids == end).argmax(axis=1).tolist() == (mask.sum(axis=1) - 1).tolist()


@pytest.mark.parametrize(
    ("key", "settings", "words"),
    [
        ("vit", {"image_size": [8, 8, 8]}, "image_size = [8, 8, 8]"),
        ("vit", {"patch_size": 33}, "patch_size = 33"),
        ("vit", {"num_labels": 0}, "num_labels = 0"),
        ("beit", {"image_size": [32, 48], "use_absolute_position_embeddings": True}, "a square"),
        ("resnet", {"layer_type": "preactivation"}, 'layer_type = "preactivation"'),
        ("resnet", {"hidden_sizes": [2, 4]}, "hidden_sizes = 2"),
        ("convnext", {"num_stages": 3}, "each of 3 stages"),
        ("poolformer", {"pool_size": 2}, "pool_size = 2"),
        ("poolformer", {"padding": [2, -1]}, "padding = -1"),
        ("poolformer", {"mlp_ratio": 0}, "mlp_ratio = 0"),
        ("segformer", {"reshape_last_stage": False}, "reshape_last_stage = false"),
        ("segformer", {"num_attention_heads": [2, 5]}, "num_attention_heads, which is 5"),
        ("mobilenet_v1", {"depth_multiplier": 0}, "depth_multiplier = 0"),
        ("swin", {"use_absolute_embeddings": True}, "use_absolute_embeddings = true"),
        ("swin", {"num_heads": [3, 4]}, "3 heads cannot share a stage's 16 channels"),
        ("levit", {"patch_size": 8}, "the convolutions make 5 patches"),
        ("levit", {"mlp_ratio": [2, -1, 2]}, "mlp_ratio = -1"),
        ("mobilevit", {"conv_kernel_size": 4}, "conv_kernel_size = 4"),
        ("dpt", {"backbone_config": {"model_type": "dinov2"}}, "backbone_config ="),
        ("dpt", {"backbone_out_indices": [0, 1, 2, 9]}, "it must name 4 layers"),
        ("dpt", {"reassemble_factors": [4, 2.5, 1, 0.5]}, "reassemble_factors = 2.5"),
        ("dpt", {"is_hybrid": True, "patch_size": 16, "backbone_config": {}}, "layer_type"),
        ("detr", {"backbone_config": {"model_type": "swin"}}, "backbone_config.model_type"),
        ("detr", {**TIMM_BACKBONE, "backbone": "convnext_tiny"}, 'backbone = "convnext_tiny"'),
        ("detr", {**TIMM_BACKBONE, "backbone_kwargs": {"aa_layer": "blur"}}, "aa_layer"),
        ("groupvit", {"vision_config": {"num_output_groups": [9, 8, 8]}}, "num_output_groups"),
        ("clip", {"vision_config": {"hidden_act": "prelu"}}, "vision_config.hidden_act"),
        ("trocr", {"encoder": {"model_type": "swin"}}, 'encoder.model_type = "swin"'),
    ],
)
def test_a_setting_that_cannot_be_built_is_refused(key, settings, words, forge, tmp_path):
    checkpoint = write_config(tmp_path / "checkpoint", key, **settings)
    outcome = forge("build", f"arch/{key}", "--set", f"checkpoint={checkpoint}", "-o", tmp_path)
    assert outcome.status == 2
    assert words in outcome.stderr
    assert not (tmp_path / "arch").exists()
