"""Each model of a pipeline gives what diffusers gives, and so does optimum after two steps."""

import inspect
import json
import shutil

import diffusers
import numpy as np
import pytest
import torch
import transformers
from optimum.onnxruntime import ORTDiffusionPipeline
from safetensors.torch import load_file, save_file

import onnxforge
from onnxforge.architectures.diffusion import autoencoder, unet
from onnxforge.architectures.registry import all_architectures
from tests.architectures import values
from tests.parity import harness
from tests.parity.harness import Case, assert_close, for_each

SD, LCM, XL = "stable-diffusion", "latent-consistency", "stable-diffusion-xl"
SMALL = {"hidden_size": 16, "layers": 2, "heads": 4}
THREE_STAGES = {
    "block_out_channels": [8, 12, 16],
    "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"],
    "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"],
    "layers_per_block": [2, 1, 1],
    "attention_head_dim": [1, 3, 2],
    "transformer_layers_per_block": [1, 2, 1],
    "only_cross_attention": [True, False, True],
    "norm_num_groups": 2,
}
OTHER_UNET = {
    "act_fn": "mish",
    "center_input_sample": True,
    "conv_in_kernel": 5,
    "conv_out_kernel": 1,
    "downsample_padding": 0,
    "flip_sin_to_cos": False,
    "freq_shift": 1,
    "mid_block_type": None,
    "norm_eps": 0.1,
    "time_embedding_act_fn": "relu",
    "time_embedding_dim": 10,
    "timestep_post_act": "gelu",
    # These blocks do not read them.
    "resnet_out_scale_factor": 2.0,
    "resnet_skip_time_act": True,
}
OTHER_VAE = {
    "act_fn": "relu",
    "block_out_channels": [4, 8, 8],
    "down_block_types": ["DownEncoderBlock2D"] * 3,
    "up_block_types": ["UpDecoderBlock2D"] * 3,
    "layers_per_block": 2,
    "mid_block_add_attention": False,
    "norm_num_groups": 2,
    "use_post_quant_conv": False,
    "use_quant_conv": False,
}
UNREAD = {"cross_attention_norm": "layer_norm", "mid_block_only_cross_attention": True}
OTHER_TEXT = {"eos_token_id": 2, "hidden_act": "gelu", "layer_norm_eps": 0.1}

# `settings` are by subfolder here.
CASES = [
    *(Case(key) for key in (SD, LCM, XL)),
    Case(SD, parameters=SMALL, settings={"unet": {**THREE_STAGES, **UNREAD}, "vae": OTHER_VAE}),
    Case(XL, parameters=SMALL, settings={"unet": OTHER_UNET, "text_encoder_2": OTHER_TEXT}),
]
# A latent of 7 by 9 does not halve evenly.
AXES = {
    "batch_size": 2,
    "sequence_length": 9,
    **dict.fromkeys(("height", "latent_height"), 7),
    **dict.fromkeys(("width", "latent_width"), 9),
    "sample_height": 15,
    "sample_width": 18,
}


def prepare(case, scratch):
    """Our folder, and diffusers' pipeline with the same weights."""
    folder = harness.build(case.key, scratch / "seeded", **harness.recipe_parameters(case))
    if case.settings:
        configured = shutil.copytree(folder, scratch / "settings")
        (configured / "vae_decoder").rename(configured / "vae")
        for name, settings in case.settings.items():
            path = configured / name / "config.json"
            path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))
        folder = harness.build(case.key, scratch / "configured", checkpoint=configured)
    models = {}
    for name, component in all_architectures()[case.key].components.items():
        places = sorted(folder.glob("vae_*")) if name == "vae" else [folder / name]
        if component.library == "diffusers":
            model_class = getattr(diffusers, component.class_name)
            model = model_class.from_config(model_class.load_config(places[0]))
        else:
            config = transformers.AutoConfig.from_pretrained(places[0])
            model = getattr(transformers, component.class_name)(config)
        weights = {key: x for place in places for key, x in harness.stored_weights(place).items()}
        model.load_state_dict({key: torch.tensor(x) for key, x in weights.items()})
        models[name] = model.eval()
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, **models)
    pipeline.set_progress_bar_config(disable=True)
    return folder, pipeline


def seeded_inputs(session, axes):
    inputs = {}
    for value in session.get_inputs():
        shape = tuple(axes.get(axis, axis) for axis in value.shape)
        inputs[value.name] = values.noise(value.name, shape).copy()
    if "input_ids" in inputs:
        ids = np.random.default_rng(0).integers(5, 512, inputs["input_ids"].shape)
        ids[0, -1] = ids[-1, 4:] = 513
        inputs["input_ids"] = ids
    if "timestep" in inputs:
        inputs["timestep"] = np.array(980.5, np.float32)
    if "time_ids" in inputs:
        inputs["time_ids"] = np.round(np.abs(inputs["time_ids"]) * 600)
    return inputs


@torch.no_grad()
def reference_outputs(pipeline, name, inputs):
    given = {key: torch.tensor(array) for key, array in inputs.items()}
    if name == "unet":
        added = {key: given.pop(key) for key in ("text_embeds", "time_ids") if key in given}
        return {"out_sample": pipeline.unet(**given, added_cond_kwargs=added).sample}
    if name == "vae_encoder":
        return {"latent_parameters": pipeline.vae.encode(given["sample"]).latent_dist.parameters}
    if name == "vae_decoder":
        return {"sample": pipeline.vae.decode(given["latent_sample"]).sample}
    outputs = getattr(pipeline, name)(**given, output_hidden_states=True)
    layers = {f"hidden_states.{index}": x for index, x in enumerate(outputs.hidden_states)}
    return {**outputs, **layers}


def runs_of(folder, pipeline, axes=AXES):
    """By model file, its session, inputs and the reference's outputs."""
    for path in sorted(folder.glob("*/model.onnx")):
        session = harness.open_session(path)
        inputs = seeded_inputs(session, axes)
        expected = reference_outputs(pipeline, path.parent.name, inputs)
        outputs = {value.name: expected[value.name].numpy() for value in session.get_outputs()}
        yield f"{path.parent.name}/model.onnx", session, inputs, outputs


def reference_runs(case, scratch):
    return {
        file: (inputs, outputs) for file, _, inputs, outputs in runs_of(*prepare(case, scratch))
    }


def model_bytes(folder):
    return {path.parent.name: path.read_bytes() for path in folder.glob("*/model.onnx")}


@for_each(CASES)
def test_models_images_and_checkpoints_match_diffusers(case, tmp_path):
    folder, pipeline = prepare(case, tmp_path)
    even = {name: size + size % 2 * 3 if size > 2 else 1 for name, size in AXES.items()}
    for axes in (AXES, even):
        for file, session, inputs, expected in runs_of(folder, pipeline, axes):
            for name, actual in harness.run(session, inputs).items():
                assert_close(f"{name} of {file}", actual, expected[name])

    pipeline.save_pretrained(tmp_path / "saved", max_shard_size="50KB")
    result = onnxforge.build(
        [f"arch/{case.key}"], tmp_path, parameters={"checkpoint": tmp_path / "saved"}
    )
    assert not result.recipes[0].warnings
    assert model_bytes(tmp_path / "arch" / case.key) == model_bytes(folder)

    def image(run):
        latents = torch.tensor(values.noise("latents", (1, 4, 8, 12)))
        sides = {"height": 8 * run.vae_scale_factor, "width": 12 * run.vae_scale_factor}
        options = {"num_inference_steps": 2, "guidance_scale": 2.0, "output_type": "np", **sides}
        generator = torch.Generator().manual_seed(0)
        return run("A red café", latents=latents, generator=generator, **options).images

    for built in (folder, tmp_path / "arch" / case.key):
        assert_close("image", image(ORTDiffusionPipeline.from_pretrained(built)), image(pipeline))


def test_the_former_names_of_the_autoencoder_are_read(tmp_path):
    folder, pipeline = prepare(Case(SD, parameters=SMALL), tmp_path)
    pipeline.save_pretrained(tmp_path / "saved")
    path = tmp_path / "saved/vae/diffusion_pytorch_model.safetensors"
    tensors = load_file(path)
    for name, former in {
        "to_q": "query",
        "to_k": "key",
        "to_v": "value",
        "to_out.0": "proj_attn",
    }.items():
        tensors = {key.replace(name, former): x for key, x in tensors.items()}
    save_file(tensors, path)
    assert model_bytes(harness.build(SD, tmp_path, checkpoint=tmp_path / "saved")) == model_bytes(
        folder
    )


# They change nothing in the blocks that are implemented.
WITHOUT_EFFECT = {
    *UNREAD,
    "addition_embed_type_num_heads",
    "dropout",
    "resnet_out_scale_factor",
    "resnet_skip_time_act",
    "upcast_attention",
}


@pytest.mark.parametrize("schema", [unet.SCHEMA, autoencoder.SCHEMA], ids=["unet", "vae"])
def test_each_setting_is_read_or_refused_and_has_the_default_of_diffusers(schema):
    parameters = inspect.signature(getattr(diffusers, schema.model_type).__init__).parameters
    theirs = {
        name: one.default
        for name, one in parameters.items()
        if name not in {"self", *WITHOUT_EFFECT}
    }
    ours = {**schema.defaults, **{name: allowed[0] for name, allowed in schema.only.items()}}
    assert ours == json.loads(json.dumps(theirs))
