"""The folders of diffusion pipelines, and their checkpoints."""

import json
from functools import cache

import pytest
from safetensors.numpy import save_file

from onnxforge.errors import UnsupportedError
from tests.architectures.helpers import built, contents, signature, weights_of

SD, XL = "stable-diffusion", "stable-diffusion-xl"
ABSENT = [None, None]


@cache
def tiny(key):
    return built(key, layers=1)


def checkpoint(folder, key=SD, weights=(), index=None, **settings):
    """Write the tiny pipeline as diffusers would, with weights in the subfolders `weights`."""
    for name, content in tiny(key).files.items():
        path = folder / name.replace("vae_encoder", "vae").replace("vae_decoder", "vae")
        path.parent.mkdir(exist_ok=True)
        changes = index if name == "model_index.json" else settings.get(path.parent.name)
        path.write_bytes(json.dumps(json.loads(content) | changes).encode() if changes else content)
    for part in weights:
        models = (model for name, model in tiny(key).models.items() if name.startswith(part))
        tensors = {name: x for model in models for name, x in weights_of(model).items()}
        stem = "model" if part == "text_encoder" else "diffusion_pytorch_model"
        save_file(tensors, folder / part / f"{stem}.safetensors")
    return folder


def test_the_unet_has_the_signature_of_an_export():
    graph = tiny(XL).models["unet/model.onnx"].graph
    assert signature([*graph.input, *graph.output]) == [
        "sample:float32[batch_size,4,height,width]",
        "timestep:float32[]",
        "encoder_hidden_states:float32[batch_size,sequence_length,40]",
        "text_embeds:float32[batch_size,24]",
        "time_ids:float32[batch_size,6]",
        "out_sample:float32[batch_size,4,height,width]",
    ]


def test_a_checkpoint_gives_the_pipeline_that_it_was_saved_from(tmp_path):
    result = built(SD, checkpoint=checkpoint(tmp_path, weights=["text_encoder", "unet", "vae"]))
    assert (contents(result), result.warnings) == (contents(tiny(SD)), ())


def test_what_a_checkpoint_lacks_and_what_is_not_built_is_named(tmp_path):
    index = {"safety_checker": ["stable_diffusion", "StableDiffusionSafetyChecker"]}
    folder = checkpoint(tmp_path, weights=["text_encoder"], index=index)
    (folder / "unet/diffusion_pytorch_model.bin").touch()
    (folder / "tokenizer/vocab.json").unlink()
    result = built(SD, checkpoint=folder)
    pickled, absent = result.caveats
    assert f"{folder}/unet/diffusion_pytorch_model.safetensors" in pickled
    assert absent.endswith(f"{folder}/vae has no safetensors file")
    written = json.loads(result.files["model_index.json"])
    for part in ("safety_checker", "tokenizer"):
        assert written[part] == ABSENT
        assert any(f"without its {part}" in warning for warning in result.warnings)
        assert not any(name.startswith(part) for name in result.files)


def test_a_model_that_asks_for_float32_is_named_in_float16(tmp_path):
    folder = checkpoint(tmp_path, vae={"force_upcast": True})
    [warning] = built(SD, checkpoint=folder, dtype="float16").warnings
    assert "vae/config.json: force_upcast" in warning


def test_a_refiner_has_one_text_encoder_and_five_time_ids(tmp_path):
    index = {
        "_class_name": "StableDiffusionXLImg2ImgPipeline",
        "requires_aesthetics_score": True,
        **dict.fromkeys(("text_encoder", "tokenizer"), ABSENT),
    }
    result = built(XL, checkpoint=checkpoint(tmp_path, XL, index=index))
    assert not any(name.startswith(("text_encoder/", "tokenizer/")) for name in contents(result))
    time_ids = result.models["unet/model.onnx"].graph.input[-1:]
    assert signature(time_ids) == ["time_ids:float32[batch_size,5]"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"index": {"_class_name": "StableDiffusionXLPipeline"}}, "as arch/stable-diffusion-xl"),
        ({"index": {"vae": ["diffusers", "AutoencoderTiny"]}}, "only AutoencoderKL"),
        ({"index": {"unet": ABSENT}}, "unet = "),
        ({"unet": {"class_embed_type": "timestep"}}, "unet/config.json: class_embed_type"),
        ({"unet": {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"]}}, "AttnDownBlock2D"),
        ({"unet": {"attention_head_dim": [1, 2, 4]}}, "attention_head_dim = .* 2 entries"),
        ({"unet": {"norm_num_groups": 3}}, "norm_num_groups = 3"),
        ({"text_encoder": {"use_attention_mask": True}}, "use_attention_mask"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(changes, words, tmp_path):
    with pytest.raises(UnsupportedError, match=words):
        built(SD, checkpoint=checkpoint(tmp_path, **changes))
