"""LayoutLMv3 gives what transformers gives, and optimum runs what its processor makes."""

import numpy as np
import torch
import transformers
from optimum.onnxruntime import ORTModelForCustomTasks
from PIL import Image

from tests.parity import harness
from tests.parity.harness import Case, assert_close, check, every_task, for_each, prepare

KEY = "layoutlmv3"
SIZES = {"coordinate_size": 9, "shape_size": 6, "input_size": 50, "patch_size": 7}
BUCKETS = {"rel_pos_bins": 8, "max_rel_pos": 9, "rel_2d_pos_bins": 10, "max_rel_2d_pos": 700}
LAYERS = {"hidden_act": "relu", "layer_norm_eps": 0.1, "intermediate_size": 20, "pad_token_id": 3}

CASES = [
    *every_task(KEY),
    Case(KEY, settings={**SIZES, **BUCKETS, **LAYERS, "num_channels": 2}),
    Case(KEY, settings={"has_spatial_attention_bias": False}),
    Case(KEY, settings={"has_relative_attention_bias": False}),
    Case(KEY, settings={"visual_embed": False}),
    Case(KEY, "token-classification", settings={"num_labels": 10}, axes={"sequence_length": 150}),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)


def test_optimum_takes_what_the_processor_makes(tmp_path):
    pair = prepare(Case(KEY, "token-classification"), tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(pair.folder)
    page = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 40, 3), np.uint8))
    # The last box is inside out, which gives it no width and no height.
    boxes = [[0, 10, 200, 90], [640, 500, 1000, 1000], [300, 300, 250, 280]]
    inputs = processor(page, ["Total", "due", "12"], boxes=boxes, return_tensors="pt")
    with torch.no_grad():
        expected = pair.reference(**inputs).logits.numpy()
    actual = ORTModelForCustomTasks.from_pretrained(pair.folder)(**inputs).logits.numpy()
    assert_close("logits", actual, expected)


def test_float16_stays_near_float32(tmp_path):
    pair = prepare(Case(KEY, parameters={"dtype": "float16"}), tmp_path)
    harness.assert_same_outputs(pair, tolerance=0.03)
