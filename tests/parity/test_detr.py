"""DETR and Table Transformer give what transformers gives, over either kind of backbone."""

import json

import pytest
import transformers
from optimum import onnxruntime as optimum

from tests.parity import harness, timm_import  # noqa: F401
from tests.parity.harness import Case, Pair, build, for_each, prepare
from tests.parity.test_vision import FEATURES, picture

KEYS = ("detr", "table-transformer")
ODD_IMAGE = {"height": 75, "width": 131}
LAYERS = {
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 3,
    "encoder_ffn_dim": 20,
    "decoder_ffn_dim": 12,
    "activation_function": "gelu",
    "num_queries": 7,
    "position_embedding_type": "learned",
    "auxiliary_loss": True,
    "id2label": dict(enumerate("abc")),
}
RESNET = {
    "model_type": "resnet",
    "embedding_size": 6,
    "hidden_sizes": [8, 12, 20, 24],
    "depths": [1, 2, 1, 1],
    "layer_type": "basic",
}
TIMM = {"use_timm_backbone": True, "backbone_config": None, "backbone": "resnet18"}
NARROW = {"channels": [8, 16, 24, 32]}


def masks(**fields):
    sizes = {"hidden_size": 64, "heads": 8, "layers": 1}
    return Case("detr", "image-segmentation", sizes, reference="DetrForSegmentation", **fields)


CASES = [
    *(Case(key, task) for key in KEYS for task in (None, FEATURES)),
    *(Case(key, axes=ODD_IMAGE) for key in KEYS),
    *(Case(key, settings=LAYERS, axes=ODD_IMAGE) for key in KEYS),
    Case("detr", settings={"backbone_config": {**RESNET, "out_indices": [1, -2]}}),
    # Only timm's backbones dilate.
    Case("detr", settings={"backbone_config": RESNET, "dilation": True}),
    Case("table-transformer", settings={**TIMM, "num_channels": 1, "backbone_kwargs": NARROW}),
    masks(),
    masks(axes=ODD_IMAGE),
    masks(settings={"backbone_config": {**RESNET, "out_features": ["stem", "stage2", "stage3"]}}),
    masks(settings={**TIMM, "dilation": True, "backbone_kwargs": NARROW}, axes=ODD_IMAGE),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    harness.check(case, tmp_path)


@for_each([Case(key, parameters={"dtype": "float16"}) for key in KEYS])
def test_float16_stays_near_float32(case, tmp_path):
    harness.assert_same_outputs(prepare(case, tmp_path), tolerance=0.05)


@pytest.mark.parametrize("key", KEYS)
def test_the_processor_finds_boxes_in_the_outputs(key, tmp_path):
    pair = prepare(Case(key), tmp_path)
    processor = transformers.AutoImageProcessor.from_pretrained(pair.folder)
    inputs = processor(picture(), return_tensors="pt")
    model = optimum.ORTModelForCustomTasks.from_pretrained(pair.folder)
    ours, theirs = (
        processor.post_process_object_detection(run(**inputs), threshold=0)[0]["boxes"]
        for run in (model, pair.reference)
    )
    harness.assert_close("boxes", ours.numpy(), theirs.detach().numpy())


def test_optimum_gives_the_masks(tmp_path):
    pair = prepare(masks(), tmp_path)
    inputs = transformers.AutoImageProcessor.from_pretrained(pair.folder)(
        picture(), return_tensors="pt"
    )
    model = optimum.ORTModelForCustomTasks.from_pretrained(pair.folder)
    ours, theirs = (run(**inputs).pred_masks.detach().numpy() for run in (model, pair.reference))
    harness.assert_close("pred_masks", ours, theirs)


def test_the_backbone_as_transformers_5_describes_it_is_the_same(tmp_path):
    section = {"backbone": "resnet18", "out_indices": [1, 2, 3, 4], "output_stride": 16}
    ways = {
        "old": {**TIMM, "dilation": True},
        "new": {"backbone_config": {"model_type": "timm_backbone", **section}},
    }
    models = set()
    for name, settings in ways.items():
        (tmp_path / name).mkdir()
        small = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16}
        (tmp_path / name / "config.json").write_text(json.dumps({**small, **settings}))
        folder = build("detr", tmp_path / f"of_{name}", checkpoint=tmp_path / name)
        models.add(hash((folder / "model.onnx").read_bytes()))
    assert len(models) == 1


def test_a_published_model_matches(checkpoint, tmp_path):
    source = checkpoint("facebook/detr-resnet-50")
    folder = build("detr", tmp_path, checkpoint=source)
    reference = harness.load_reference(Case("detr"), source, use_pretrained_backbone=False)
    for height, width in ((224, 224), (197, 330)):
        case = Case("detr", axes={"batch_size": 1, "height": height, "width": width})
        harness.assert_same_outputs(Pair(case, folder, reference), 1e-3)
