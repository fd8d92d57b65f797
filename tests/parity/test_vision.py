"""Each model of images gives what transformers gives, for each task and each setting it reads."""

import numpy as np
import pytest
import transformers
from optimum import onnxruntime as optimum
from PIL import Image

from onnxforge.architectures.registry import all_architectures
from onnxforge.architectures.vision import mobilenet, vit
from tests.parity import harness
from tests.parity.harness import (
    Case,
    Pair,
    assert_same_scores,
    build,
    every_task,
    for_each,
    load_reference,
    prepare,
)

KEYS = [
    "beit",
    "convnext",
    "convnextv2",
    "data2vec_vision",
    "deit",
    "mobilenet_v1",
    "mobilenet_v2",
    "poolformer",
    "resnet",
    "segformer",
    "vit",
    "yolos",
]
ANY_SIZE = [key for key in KEYS if key not in ("deit", "mobilenet_v1", "mobilenet_v2", "vit")]
# Their cases are in test_vision_any_size.py.
ALL_KEYS = [*KEYS, "dpt", "levit", "mobilevit", "swin"]
FEATURES = "feature-extraction"
ODD_IMAGE = {"height": 45, "width": 27}
ODD_SIZES = {"hidden_size": 35, "heads": 5, "layers": 1}

LAYERS = {"intermediate_size": 20, "hidden_act": "relu", "layer_norm_eps": 0.1, "num_channels": 1}
PATCHES = {"image_size": [21, 34], "patch_size": [5, 3]}
STAGES = {"hidden_sizes": [12, 12, 20], "depths": [1, 3, 2], "num_channels": 2, "image_size": 51}
WINDOWS = {"num_encoder_blocks": 3, "patch_sizes": [4, 5, 2], "strides": [3, 1, 2]}
THIN = {"num_channels": 1, "min_depth": 5, "hidden_act": "gelu", "layer_norm_eps": 0.02}
BEIT_POSITIONS = {
    "use_absolute_position_embeddings": True,
    "use_relative_position_bias": True,
    "use_shared_relative_position_bias": True,
}
SETTINGS = [
    ("vit", {**LAYERS, **PATCHES, "qkv_bias": False}),
    ("deit", {**LAYERS, **PATCHES, "qkv_bias": False}),
    ("beit", {**LAYERS, "image_size": [21, 34], "patch_size": 5, "use_mean_pooling": False}),
    ("beit", {**dict.fromkeys(BEIT_POSITIONS, False), "layer_scale_init_value": 0}),
    ("data2vec_vision", {**LAYERS, **BEIT_POSITIONS, "use_mean_pooling": False}),
    ("yolos", {**LAYERS, "image_size": [20, 35], "patch_size": 5, "qkv_bias": False}),
    ("yolos", {"num_detection_tokens": 3, "use_mid_position_embeddings": False}),
    ("resnet", {**STAGES, "downsample_in_bottleneck": True, "hidden_act": "silu"}),
    ("resnet", {**STAGES, "layer_type": "basic", "embedding_size": 12}),
    ("resnet", {"downsample_in_first_stage": True}),
    ("convnext", {**STAGES, "num_stages": 3, "patch_size": 3, "layer_scale_init_value": 0}),
    ("convnext", {"hidden_act": "relu", "layer_norm_eps": 0.1}),
    ("convnextv2", {**STAGES, "num_stages": 3, "hidden_act": "relu", "layer_norm_eps": 0.1}),
    ("poolformer", {**STAGES, **WINDOWS, "padding": [0, 3, 1], "pool_size": 5}),
    ("poolformer", {"mlp_ratio": 1.3, "hidden_act": "relu", "use_layer_scale": False}),
    (
        "segformer",
        {
            **STAGES,
            **WINDOWS,
            "num_attention_heads": [1, 3, 4],
            "sr_ratios": [4, 1, 3],
            "mlp_ratios": [1.5, 2, 3],
        },
    ),
    ("segformer", {"hidden_act": "relu", "decoder_hidden_size": 7, "layer_norm_eps": 0.1}),
    ("mobilenet_v1", {**THIN, "depth_multiplier": 0.11, "image_size": 45}),
    ("mobilenet_v1", {"tf_padding": False, "image_size": 42}),
    ("mobilenet_v2", {**THIN, "depth_multiplier": 0.35, "expand_ratio": 2.5, "image_size": 45}),
    ("mobilenet_v2", {"depth_divisible_by": 3, "min_depth": None, "finegrained_output": True}),
    ("mobilenet_v2", {"output_stride": 8, "first_layer_is_expansion": False, "image_size": 70}),
    ("mobilenet_v2", {"output_stride": 16, "tf_padding": False, "image_size": 70}),
]
DISTILLED = {"architectures": ["DeiTForImageClassificationWithTeacher"]}


def sizes_of(key, sizes):
    return {name: sizes[name] for name in sizes.keys() - all_architectures()[key].without}


CASES = [
    *(case for key in KEYS for case in every_task(key)),
    *(case for key in ANY_SIZE for case in every_task(key, axes=ODD_IMAGE)),
    *(
        case
        for key, settings in SETTINGS
        for case in every_task(key, settings=settings)
        # transformers reconstructs only from a square of patches.
        if case.task != "masked-im"
    ),
    *(Case(key, "masked-im", settings={**LAYERS, "encoder_stride": 3}) for key in ("deit", "vit")),
    *(Case(key, FEATURES, dict(sorted(sizes_of(key, ODD_SIZES).items()))) for key in KEYS),
    *every_task("beit", settings=BEIT_POSITIONS, axes=ODD_IMAGE),
    Case("beit", FEATURES, settings=BEIT_POSITIONS, axes={"height": 8, "width": 15}),
    Case("deit", settings=DISTILLED),
    Case("segformer", FEATURES, settings={"reshape_last_stage": False}, axes=ODD_IMAGE),
    Case("segformer", "image-classification", settings={"reshape_last_stage": False}),
    *(Case(key, settings={"id2label": dict(enumerate("abc"))}) for key in ("segformer", "yolos")),
]


def picture():
    pixels = np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)
    return Image.fromarray(pixels).resize((75, 50))


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    harness.check(case, tmp_path)


@for_each([Case(key, parameters={"dtype": "float16"}) for key in ALL_KEYS])
def test_float16_stays_near_float32(case, tmp_path):
    harness.assert_same_outputs(prepare(case, tmp_path), tolerance=0.05)


def linear_positions(monkeypatch):
    right = vit.resize
    monkeypatch.setattr(vit, "resize", lambda net, x, grid, mode: right(net, x, grid, "linear"))


def first_layer_padded_evenly(monkeypatch):
    right = mobilenet._padding

    def padding(net, *others):
        return [1] * 4 if "conv_stem" in net.prefix else right(net, *others)

    monkeypatch.setattr(mobilenet, "_padding", padding)


@pytest.mark.parametrize(
    ("key", "mistake"),
    [
        ("yolos", linear_positions),
        ("mobilenet_v1", first_layer_padded_evenly),
        ("mobilenet_v2", first_layer_padded_evenly),
    ],
)
def test_a_mistake_fails_the_comparison(key, mistake, monkeypatch, tmp_path):
    mistake(monkeypatch)
    pair = prepare(Case(key, axes=ODD_IMAGE), tmp_path)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        harness.assert_same_outputs(pair)


@for_each([Case(key, "image-classification") for key in ALL_KEYS if key not in ("dpt", "yolos")])
def test_a_pipeline_classifies_as_it_does_with_transformers(case, tmp_path):
    pair = prepare(case, tmp_path)
    ours = optimum.pipeline(case.task, str(pair.folder))
    theirs = transformers.pipeline(case.task, pair.reference, image_processor=str(pair.folder))
    assert_same_scores(ours(picture()), theirs(picture()))


@for_each([Case(key, "image-segmentation") for key in ("dpt", "mobilevit", "segformer")])
def test_a_pipeline_segments_as_it_does_with_transformers(case, tmp_path):
    pair, task = prepare(case, tmp_path), case.task
    ours = optimum.pipeline(task, str(pair.folder))
    theirs = transformers.pipeline(task, pair.reference, image_processor=str(pair.folder))
    assert ours(picture()) == theirs(picture()) != []


def test_the_processor_of_yolos_finds_boxes_in_the_outputs(tmp_path):
    """optimum has no class for detection, so the model is loaded as one of a custom task."""
    pair = prepare(Case("yolos"), tmp_path)
    processor = transformers.AutoImageProcessor.from_pretrained(pair.folder)
    inputs = processor(picture(), return_tensors="pt")
    model = optimum.ORTModelForCustomTasks.from_pretrained(pair.folder)
    ours, theirs = (
        processor.post_process_object_detection(run(**inputs), threshold=0)[0]["boxes"]
        for run in (model, pair.reference)
    )
    harness.assert_close("boxes", ours.numpy(), theirs.detach().numpy())


@for_each([Case(key, FEATURES) for key in ALL_KEYS])
def test_features_can_be_bound_ahead_from_their_axes(case, tmp_path):
    pair = prepare(case, tmp_path)
    processor = transformers.AutoImageProcessor.from_pretrained(pair.folder)
    inputs = processor([picture(), picture().rotate(90)], return_tensors="pt")
    model = optimum.ORTModelForFeatureExtraction.from_pretrained(pair.folder, use_io_binding=True)
    actual, expected = (run(**inputs).last_hidden_state.detach() for run in (model, pair.reference))
    harness.assert_close("last_hidden_state", actual.numpy(), expected.numpy())


def test_a_checkpoint_of_the_base_model_gives_features(tmp_path):
    case = Case("resnet", FEATURES)
    prepare(Case("resnet"), tmp_path).reference.save_pretrained(tmp_path / "classifier")
    reference = load_reference(case, tmp_path / "classifier")
    reference.save_pretrained(tmp_path / "base")
    for name in ("classifier", "base"):
        folder = build(case.key, tmp_path / f"of_{name}", task=FEATURES, checkpoint=tmp_path / name)
        harness.assert_same_outputs(Pair(case, folder, reference))


def test_a_published_model_matches(checkpoint, tmp_path):
    source, case = checkpoint("microsoft/resnet-50"), Case("resnet")
    folder = build(case.key, tmp_path, checkpoint=source)
    reference = load_reference(case, source)
    for axes in ({"height": 224, "width": 224}, {"height": 97, "width": 130}):
        harness.assert_same_outputs(Pair(Case("resnet", axes=axes), folder, reference), 1e-3)
    ours = optimum.pipeline(case.task_name, str(folder))
    theirs = transformers.pipeline(case.task_name, str(source))
    assert_same_scores(ours(picture()), theirs(picture()))
