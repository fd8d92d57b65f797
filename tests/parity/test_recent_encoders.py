"""ModernBERT, DINOv2 and SigLIP give what transformers gives."""

from tests.parity import harness
from tests.parity.harness import Case, check, every_task, for_each
from tests.parity.test_multimodal import READING, SEEING

BIASED = {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "classifier_bias": True}
MEAN = {"classifier_pooling": "mean", "classifier_activation": "relu"}
TOWERS = {"text_config": {**READING, "projection_size": 24}, "vision_config": SEEING}

CASES = [
    *(case for key in ("dinov2", "modernbert", "siglip") for case in every_task(key)),
    Case("modernbert", "fill-mask", settings={**BIASED, "decoder_bias": False, "norm_eps": 0.1}),
    Case("modernbert", "text-classification", settings=MEAN),
    Case("modernbert", "multiple-choice", settings=MEAN),
    Case("modernbert", settings={"local_attention": 7, "global_attn_every_n_layers": 3}),
    Case("modernbert", settings={"local_rope_theta": None, "global_rope_theta": 50.0}),
    Case("modernbert", settings={"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}),
    *every_task("dinov2", axes={"height": 27, "width": 61}),
    Case("dinov2", settings={"use_swiglu_ffn": False, "mlp_ratio": 1.3, "qkv_bias": False}),
    Case("dinov2", settings={"mlp_ratio": 1.1, "patch_size": 5, "num_channels": 1}),
    *every_task("siglip", settings=TOWERS),
    Case(
        "siglip",
        "image-classification",
        settings={"vision_config": {**SEEING, "vision_use_head": False}},
    ),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)


def test_the_published_dinov2_matches_at_another_size(checkpoint, tmp_path):
    source, case = (
        checkpoint("facebook/dinov2-small"),
        Case("dinov2", axes={"batch_size": 1, "height": 98, "width": 126}),
    )
    folder = harness.build(case.key, tmp_path, checkpoint=source)
    pair = harness.Pair(case, folder, harness.load_reference(case, source))
    harness.assert_same_outputs(pair, tolerance=1e-3)
