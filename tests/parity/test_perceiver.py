"""Perceiver gives what transformers gives, for texts and for each way to read an image."""

import numpy as np
import pytest
import torch
import transformers
from optimum import onnxruntime as optimum
from PIL import Image

from tests.parity.harness import Case, assert_close, check, every_task, for_each, prepare

TEXT, VISION = "perceiver_text", "perceiver_vision"
OTHER = {
    "d_model": 24,
    "num_blocks": 1,
    "num_latents": 5,
    "hidden_act": "relu",
    "use_query_residual": False,
    "self_attention_widening_factor": 2,
    "cross_attention_widening_factor": 3,
    "vocab_size": 40,
}


def reading(name):
    return {"architectures": [f"PerceiverForImageClassification{name}"], "num_labels": 5}


CASES = [
    *every_task(TEXT),
    *every_task(VISION),
    Case(TEXT, settings={**OTHER, "qk_channels": None}),
    Case(TEXT, settings={**OTHER, "qk_channels": None, "cross_attention_shape_for_attention": "q"}),
    Case(TEXT, settings={"qk_channels": 12, "v_channels": 48}, axes={"sequence_length": 64}),
    Case(VISION, settings={"qk_channels": None}, axes={"height": 45, "width": 70}),
    Case(VISION, axes={"height": 224, "width": 224}),
    Case(VISION, axes={"height": 5, "width": 12}),
    Case(VISION, settings=reading("Fourier"), axes={"height": 9, "width": 14}),
    Case(VISION, settings={**reading("Learned"), "image_size": 6}),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)


@pytest.mark.parametrize(
    ("case", "model_class"),
    [
        (Case(TEXT), optimum.ORTModelForMaskedLM),
        (Case(TEXT, "text-classification"), optimum.ORTModelForSequenceClassification),
        (Case(VISION, settings={"num_labels": 5}), optimum.ORTModelForImageClassification),
    ],
    ids=str,
)
def test_optimum_takes_what_the_preprocessor_makes(case, model_class, tmp_path):
    pair = prepare(case, tmp_path)
    if case.key == TEXT:
        tokenizer = transformers.AutoTokenizer.from_pretrained(pair.folder)
        inputs = tokenizer(["Déjà vu", "No"], padding=True, return_tensors="pt")
    else:
        picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 40, 3), np.uint8))
        processor = transformers.AutoImageProcessor.from_pretrained(pair.folder)
        inputs = processor(picture, return_tensors="pt")
    with torch.no_grad():
        expected = pair.reference(**inputs).logits.numpy()
    assert_close(
        "logits", model_class.from_pretrained(pair.folder)(**inputs).logits.numpy(), expected
    )
