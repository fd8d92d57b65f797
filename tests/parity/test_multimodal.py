"""CLIP and the models that write about an image give what transformers gives."""

import json
from dataclasses import replace

import pytest
import transformers
from optimum import onnxruntime as optimum

from onnxforge.architectures.architecture import TinySizes
from onnxforge.architectures.multimodal import (
    clip,
    groupvit,
    pix2struct,
    siglip,
    vision_encoder_decoder,
)
from onnxforge.architectures.vision import swin
from tests.parity import harness
from tests.parity.harness import Case, assert_same_scores, build, every_task, for_each, prepare
from tests.parity.seq2seq import assert_same_steps
from tests.parity.test_vision import picture
from tests.parity.test_vision_any_size import SWIN

DEFAULT_SIZES = vars(TinySizes())
COMPOSED = "vision-encoder-decoder"
# A random model soon says one token for ever, which would compare little.
SEARCH = {"max_new_tokens": 10, "min_new_tokens": 10, "no_repeat_ngram_size": 2}

LAYERS = {"num_hidden_layers": 1, "intermediate_size": 20, "hidden_act": "relu"}
SEEING = {
    **LAYERS,
    "hidden_size": 24,
    "num_attention_heads": 2,
    "layer_norm_eps": 0.1,
    "num_channels": 1,
    "image_size": 23,
    "patch_size": 5,
}
READING = {
    **LAYERS,
    "hidden_size": 35,
    "num_attention_heads": 5,
    "layer_norm_eps": 0.05,
    "vocab_size": 40,
    "max_position_embeddings": 12,
    "eos_token_id": 4,
}
TOWERS = {"text_config": READING, "vision_config": SEEING, "projection_dim": 7}
VIT = {"model_type": "vit", **SEEING, "qkv_bias": False}
TROCR = {
    "model_type": "trocr",
    "vocab_size": 40,
    "d_model": 35,
    "decoder_layers": 2,
    "decoder_attention_heads": 5,
    "decoder_ffn_dim": 20,
    "max_position_embeddings": 12,
}
FAIRSEQ = {
    "activation_function": "relu",
    "scale_embedding": True,
    "use_learned_position_embeddings": False,
    "layernorm_embedding": False,
    "tie_word_embeddings": False,
    "pad_token_id": 3,
}
HALVES = [
    Case("trocr", parameters={"encoder": "vit"}),
    Case(COMPOSED, parameters={"encoder": "deit", "decoder": "bert"}),
    Case(COMPOSED, parameters={"decoder": "trocr"}),
    Case(COMPOSED, parameters={"encoder": "swin", "decoder": "mbart"}),
]
KEYS = ("clip", "donut", "groupvit", "trocr", COMPOSED)
# The encoder's width is that of its last stage, whatever `hidden_size` says.
DONUT_SWIN = {**SWIN, "model_type": "donut-swin", "image_size": [55, 37], "hidden_size": 35}
MBART = {**TROCR, "model_type": "mbart", "num_hidden_layers": 5, "tie_word_embeddings": False}
GROUPING = {
    **SEEING,
    "depths": [2, 1, 1],
    "num_group_tokens": [5, 6, 3],
    "num_output_groups": [5, 6, 4],
    "assign_eps": 0.3,
    "assign_mlp_ratio": 1.5,
}
GROUPING_LATE = {
    **SEEING,
    "depths": [1, 1],
    "num_group_tokens": [0, 4],
    "num_output_groups": [0, 3],
}

CASES = [
    *(case for key in KEYS for case in every_task(key)),
    *HALVES,
    *every_task("clip", settings=TOWERS),
    Case("clip", settings={"text_config": {**READING, "eos_token_id": 2}}),
    Case("clip", settings={"text_config_dict": READING, "vision_config_dict": SEEING}),
    Case("trocr", settings={"encoder": VIT, "decoder": TROCR}),
    Case("trocr", settings={"encoder": VIT, "decoder": {**TROCR, **FAIRSEQ}}),
    Case(
        "trocr", settings={"encoder": VIT, "decoder": {**TROCR, "cross_attention_hidden_size": 24}}
    ),
    Case(COMPOSED, settings={"encoder": VIT}),
    Case("donut", axes={"height": 35, "width": 45}),
    Case("donut", settings={"encoder": DONUT_SWIN, "decoder": MBART}),
    Case("groupvit", settings={**TOWERS, "vision_config": GROUPING}),
    Case("groupvit", settings={"vision_config": GROUPING_LATE, "projection_intermediate_dim": 9}),
    Case("groupvit", settings={"text_config_dict": READING, "vision_config_dict": GROUPING}),
]


def assert_same_similarities(pair, tolerance):
    """CLIP answers from the first token that ends a text, so each text has two."""
    session = harness.open_session(pair.folder / "model.onnx")
    vision = pair.config.vision_config
    axes = {"num_channels": vision.num_channels, "height": vision.image_size}
    axes = {**harness.AXES, **axes, "width": vision.image_size}
    inputs = harness.make_inputs(session, pair.config, axes)
    inputs["attention_mask"][0, 1] = 0
    for ids, length in zip(inputs["input_ids"], inputs["attention_mask"].sum(1), strict=True):
        ids[[length - 3, length - 1]] = pair.config.text_config.eos_token_id
    expected = harness.run_reference(pair.reference, inputs)
    outputs = harness.run(session, inputs)
    assert list(outputs) == list(expected)[:4]
    for name, actual in outputs.items():
        harness.assert_close(name, actual, expected[name].numpy(), tolerance)


def assert_same_outputs(pair, tolerance=harness.TOLERANCE):
    if pair.case.key not in ("clip", "groupvit"):
        assert_same_steps(pair, tolerance)
    elif pair.case.task_name == "image-classification":
        harness.assert_same_outputs(pair, tolerance)
    else:
        assert_same_similarities(pair, tolerance)


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    pair = prepare(case, tmp_path)
    assert_same_outputs(pair)
    harness.assert_checkpoint_gives_same_model(pair, tmp_path)


@for_each([Case(key, parameters={"dtype": "float16"}) for key in KEYS])
def test_float16_stays_near_float32(case, tmp_path):
    assert_same_outputs(prepare(case, tmp_path), tolerance=0.1)


@pytest.mark.parametrize(
    "schema",
    [
        clip.TEXT_SCHEMA,
        clip.VISION_SCHEMA,
        groupvit.TEXT_SCHEMA,
        groupvit.VISION_SCHEMA,
        pix2struct.TEXT_SCHEMA,
        pix2struct.VISION_SCHEMA,
        siglip.TEXT_SCHEMA,
        siglip.VISION_SCHEMA,
        swin.DONUT_SCHEMA,
        vision_encoder_decoder.TROCR_SCHEMA,
    ],
    ids=lambda schema: schema.model_type,
)
def test_absent_settings_of_a_section_take_the_defaults_of_transformers(schema):
    # transformers does not register the sections of GroupViT, Pix2Struct and SigLIP.
    unlisted = (
        transformers.GroupViTTextConfig,
        transformers.GroupViTVisionConfig,
        transformers.Pix2StructTextConfig,
        transformers.Pix2StructVisionConfig,
        transformers.SiglipTextConfig,
    )
    classes = {config_class.model_type: config_class for config_class in unlisted}
    config = (classes.get(schema.model_type) or transformers.CONFIG_MAPPING[schema.model_type])()
    theirs = json.loads(config.to_json_string(use_diff=False))
    assert schema.defaults == {name: theirs[name] for name in schema.defaults}


def prepare_to_generate(case, scratch):
    pair = prepare(replace(case, parameters={**DEFAULT_SIZES, **case.parameters}), scratch)
    pair.reference.generation_config = transformers.GenerationConfig.from_pretrained(pair.folder)
    return pair


@for_each([*every_task("donut"), *every_task("trocr"), *every_task(COMPOSED), *HALVES])
def test_generate_gives_the_tokens_of_transformers(case, tmp_path):
    pair = prepare_to_generate(case, tmp_path)
    processor = transformers.AutoImageProcessor.from_pretrained(pair.folder)
    images = processor([picture(), picture().rotate(90)], return_tensors="pt")
    ways = [{"use_cache": False}]
    if case.task_name.endswith("-with-past"):
        both = (True, False)
        ways = [
            {"use_merged": merged, "use_io_binding": bound} for merged in both for bound in both
        ]
    models = [optimum.ORTModelForVision2Seq.from_pretrained(pair.folder, **way) for way in ways]
    for beams in (1, 3):
        expected = pair.reference.generate(**images, **SEARCH, num_beams=beams).tolist()
        assert len(set(expected[0][-10:])) > 3
        for model in models:
            assert model.generate(**images, **SEARCH, num_beams=beams).tolist() == expected


def pipelines(task, pair):
    """optimum's pipeline on our folder, and that of transformers on its own model."""
    folder = str(pair.folder)
    theirs = transformers.pipeline(task, pair.reference, tokenizer=folder, image_processor=folder)
    return optimum.pipeline(task, folder), theirs


@for_each([Case("donut"), Case("trocr"), Case(COMPOSED)])
def test_a_pipeline_writes_the_text_of_transformers(case, tmp_path):
    ours, theirs = pipelines("image-to-text", prepare_to_generate(case, tmp_path))
    [answer] = ours(picture(), generate_kwargs=dict(SEARCH))
    assert answer["generated_text"]
    assert [answer] == theirs(picture(), generate_kwargs=dict(SEARCH))
    assert ours(picture()) == theirs(picture())


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("zero-shot-image-classification", {"candidate_labels": ["a cat", "two dogs", "rain"]}),
        ("image-classification", {}),
    ],
)
def test_a_pipeline_of_clip_scores_as_it_does_with_transformers(task, options, tmp_path):
    pair = prepare(Case("clip", task, DEFAULT_SIZES), tmp_path)
    ours, theirs = (run(picture(), **options) for run in pipelines(task, pair))
    assert_same_scores(ours, theirs)
    assert len({round(item["score"], 3) for item in ours}) == len(ours)


def test_optimum_scores_texts_and_images_with_groupvit(tmp_path):
    pair = prepare(Case("groupvit", parameters=DEFAULT_SIZES), tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(pair.folder)
    inputs = processor(images=picture(), text=["a cat", "rain"], padding=True, return_tensors="pt")
    model = optimum.ORTModelForCustomTasks.from_pretrained(pair.folder)
    ours, theirs = (run(**inputs).logits_per_image.detach() for run in (model, pair.reference))
    harness.assert_close("logits_per_image", ours.numpy(), theirs.numpy())


@pytest.mark.parametrize("key", ["clip", "trocr"])
def test_one_processor_takes_both_images_and_text(key, tmp_path):
    processor = transformers.AutoProcessor.from_pretrained(build(key, tmp_path))
    inputs = processor(images=picture(), text="A tiny model", return_tensors="np")
    assert inputs["pixel_values"].shape == (1, 3, 32, 32)
    [ids] = inputs["input_ids" if key == "clip" else "labels"]
    assert processor.decode(ids, skip_special_tokens=True) == "A tiny model"
