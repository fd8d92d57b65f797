"""Building from a folder with a `config.json`, and perhaps safetensors files."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from onnxforge.architectures import checkpoint as reader
from tests.architectures.helpers import built, contents, weights_of, write_config


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoint"


def random_weights(key, **parameters):
    """Values other than the seeded ones, for each weight that a key has."""
    random = np.random.default_rng(0)
    seeded = weights_of(built(key, **parameters).model)
    return {name: random.standard_normal(array.shape, np.float32) for name, array in seeded.items()}


def assert_builds_with(expected, key, folder, **parameters):
    actual = weights_of(built(key, checkpoint=folder, **parameters).model)
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array.astype(actual[name].dtype), err_msg=name)


@pytest.fixture
def refusal(forge, folder, tmp_path):
    """The message with which a build from the folder is refused."""

    def build(key, *settings):
        options = [word for setting in settings for word in ("--set", setting)]
        out = tmp_path / "out"
        outcome = forge(
            "build", f"arch/{key}", "--set", f"checkpoint={folder}", *options, "-o", out
        )
        assert outcome.status == 2, outcome.stderr
        assert not list(out.rglob("*.onnx"))
        return outcome.stderr

    return build


def test_settings_alone_give_seeded_weights(folder):
    write_config(folder, "llama")
    assert contents(built("llama", checkpoint=folder)) == contents(built("llama"))


def test_half_a_surrogate_pair_in_the_settings_is_passed_on(forge, folder, tmp_path):
    write_config(folder, "llama", note="é\ud800")
    assert forge("build", "arch/llama", "--set", f"checkpoint={folder}", "-o", tmp_path).status == 0
    assert json.loads((tmp_path / "arch/llama/config.json").read_bytes())["note"] == "é\ud800"


def test_an_index_with_none_of_its_shards_gives_seeded_weights_and_a_warning(folder):
    index = write_config(folder, "llama") / "model.safetensors.index.json"
    index.write_text('{"weight_map": {"w": "model-00001-of-00001.safetensors"}}')
    result = built("llama", checkpoint=folder)
    assert result.model == built("llama").model
    assert "none of the shards" in result.warnings[0]


def test_the_key_gives_the_model_type_that_the_settings_leave_out(folder):
    folder.mkdir()
    (folder / "config.json").write_text('{"vocab_size": 50}', encoding="utf-8-sig")
    settings = json.loads(built("bloom", checkpoint=folder).files["config.json"])
    assert (settings["model_type"], settings["vocab_size"]) == ("bloom", 50)


def test_absent_settings_take_their_defaults_and_old_names_count(folder):
    folder.mkdir()
    settings = {"model_type": "bloom", "n_embed": 24, "num_attention_heads": 3, "vocab_size": 50}
    (folder / "config.json").write_text(json.dumps(settings))
    graph = built("bloom", checkpoint=folder).model.graph
    assert graph.output[-1].name == "present.1.value"
    assert [axis.dim_value for axis in graph.output[-1].type.tensor_type.shape.dim] == [0, 3, 0, 8]


def test_rotary_settings_are_read_where_transformers_5_puts_them(folder):
    def model(**settings):
        return built("llama", checkpoint=write_config(folder, "llama", **settings)).model

    newer = model(rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0})
    assert newer == model(rope_scaling={"type": "linear", "factor": 2.0}, rope_theta=500.0)
    assert newer != model()


@pytest.mark.parametrize(
    "stored", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_weights_of_any_float_dtype_are_converted(stored, dtype, folder):
    weights = {name: array.astype(stored) for name, array in random_weights("llama").items()}
    buffers = {
        "ids": np.arange(5),
        "mask": np.ones(3, bool),
        "empty": np.ones(0),
        "one": np.array(1.0),
    }
    save_file(weights | buffers, write_config(folder, "llama") / "model.safetensors")
    assert_builds_with(weights, "llama", folder, dtype=dtype)


@pytest.mark.parametrize("indexed", [True, False])
def test_shards_are_read_with_an_index_or_without(indexed, folder):
    weights = random_weights("llama")
    shards = {name: f"model-{index % 3}.safetensors" for index, name in enumerate(weights)}
    write_config(folder, "llama")
    for shard in set(shards.values()):
        save_file(
            {name: weights[name] for name in weights if shards[name] == shard}, folder / shard
        )
    (folder / "._model-0.safetensors").write_bytes(b"attributes from macOS")
    if indexed:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_builds_with(weights, "llama", folder)


def test_names_may_lack_the_prefix_and_say_gamma_and_beta(folder):
    def old_name(name):
        name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        return name.removeprefix("bert.")

    weights = random_weights("bert")
    renamed = {old_name(name): array for name, array in weights.items()}
    save_file(renamed, write_config(folder, "bert") / "model.safetensors")
    assert_builds_with(weights, "bert", folder)


@pytest.mark.parametrize("wrapper", ["_orig_mod.", "module._orig_mod."])
def test_names_may_start_with_the_wrappers_of_torch(wrapper, folder):
    weights = random_weights("bert")
    wrapped = {wrapper + name: array for name, array in weights.items()}
    save_file(wrapped, write_config(folder, "bert") / "model.safetensors")
    assert_builds_with(weights, "bert", folder)


def test_a_weight_under_another_prefix_is_pointed_out(folder, refusal):
    renamed = {f"ro{name}": array for name, array in random_weights("bert").items()}
    save_file(renamed, write_config(folder, "bert") / "model.safetensors")
    assert "they have 'robert.embeddings.word_embeddings.weight'" in refusal("bert")


def test_a_base_model_lacks_the_head_of_a_task(folder, refusal):
    save_file(random_weights("bert"), write_config(folder, "bert") / "model.safetensors")
    message = refusal("bert", "task=question-answering")
    assert "'qa_outputs.weight'" in message
    assert "head of this task" in message


def test_a_tied_weight_is_stored_once_and_found_under_either_name(folder):
    weights = random_weights("gpt2")
    assert "lm_head.weight" not in weights
    saved = dict(weights)
    saved["lm_head.weight"] = saved.pop("transformer.wte.weight")
    save_file(saved, write_config(folder, "gpt2") / "model.safetensors")
    assert_builds_with(weights, "gpt2", folder)


def test_a_matrix_larger_than_a_band_is_transposed_in_several(folder, monkeypatch):
    monkeypatch.setattr(reader, "_BAND_BYTES", 900)
    monkeypatch.setattr(reader, "_BLOCK_ELEMENTS", 100)
    weights = random_weights("llama")
    save_file(weights, write_config(folder, "llama") / "model.safetensors")
    assert_builds_with(weights, "llama", folder)


@pytest.mark.parametrize("way", ["blocks", "transposed_blocks"])
def test_no_tensor_is_held_whole(way, folder, monkeypatch):
    monkeypatch.setattr(reader, "_BAND_BYTES", 2 << 20)
    table = np.ones((8192, 1024), ml_dtypes.bfloat16)
    save_file({"table": table}, write_config(folder, "llama") / "model.safetensors")
    read = getattr(reader.open_checkpoint(folder).tensors["table"], way)
    tracemalloc.start()
    try:
        total = sum(block.sum() for block in read(np.dtype(np.float32)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total == table.size
    assert peak < table.nbytes


def test_the_side_files_of_a_checkpoint_replace_the_tiny_ones(folder):
    write_config(folder, "gpt2", dtype="bfloat16")
    own = {"vocab.json": b"{}", "merges.txt": b"a b", "generation_config.json": b'{"top_k": 3}'}
    for name, content in {**own, "README.md": b"not a side file"}.items():
        (folder / name).write_bytes(content)
    files = built("gpt2", checkpoint=folder, dtype="float16").files
    assert files.keys() == {*own, "config.json"}
    assert {name: files[name] for name in own} == own
    assert json.loads(files["config.json"])["dtype"] == "float16"


@pytest.mark.parametrize("key", ["gpt2", "blenderbot"])
def test_search_settings_in_an_older_config_reach_generate(key, folder):
    search = {"num_beams": 4, "forced_bos_token_id": 0, "max_length": 60}
    files = built(key, checkpoint=write_config(folder, key, **search)).files
    assert search.items() <= json.loads(files["generation_config.json"]).items()


@pytest.mark.parametrize(
    ("key", "settings", "words"),
    [
        ("llama", {"rope_scaling": {"rope_type": "mrope"}}, 'rope_scaling.rope_type = "mrope"'),
        ("phi", {"rope_scaling": {"type": "dynamic"}}, "rope_scaling.factor = null"),
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, "rope_parameters.short_factor"),
        ("llama", {"rope_scaling": {"factor": 8.0}}, "rope_scaling"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"is_causal": False}, "is_causal = false"),
        ("llama", {"per_layer_config": {"1": {"intermediate_size": 8}}}, "per_layer_config"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ("falcon", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("gemma", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("mistral", {"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ("layoutlmv3", {"text_embed": False}, "text_embed = false"),
        ("layoutlmv3", {"shape_size": 7}, "4 * coordinate_size + 2 * shape_size"),
        ("longt5", {"encoder_attention_type": "global"}, "encoder_attention_type"),
        ("perceiver_text", {"v_channels": 16}, "v_channels = 16"),
        ("perceiver_vision", {"architectures": ["PerceiverForOpticalFlow"]}, "architectures = "),
        ("wav2vec2-conformer", {"conv_depthwise_kernel_size": 4}, "conv_depthwise_kernel_size"),
        ("bart", {"tie_encoder_decoder": True}, "tie_encoder_decoder"),
        ("t5", {"feed_forward_proj": "gated-prelu"}, "feed_forward_proj"),
        ("encoder-decoder", {"decoder": {"model_type": "xglm"}}, 'decoder.model_type = "xglm"'),
        ("llama", {"hidden_act": "xielu"}, 'hidden_act = "xielu"'),
        ("llama", {"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ("llama", {"hidden_size": "32"}, 'hidden_size = "32"'),
        ("llama", {"hidden_size": 10**30}, f"hidden_size = {10**30}"),
        ("resnet", {"hidden_sizes": [10**30] * 4}, "hidden_sizes"),
        ("llama", {"rms_norm_eps": 10**400}, "rms_norm_eps"),
        ("llama", {"rms_norm_eps": None}, "rms_norm_eps = null"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("mpt", {"attn_config": {"qk_ln": True}}, "attn_config.qk_ln = true"),
        ("gpt_neo", {"attention_types": [3]}, "attention_types"),
        ("llama", {"model_type": "gpt2"}, "build it as arch/gpt2"),
        ("llama", {"model_type": "rwkv"}, "no architecture has that type"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(
    key, settings, words, folder, refusal
):
    write_config(folder, key, **settings)
    message = refusal(key)
    assert words in message
    assert "config.json" in message


@pytest.mark.parametrize(
    ("replacement", "words"),
    [
        (None, "is missing"),
        (np.ones(31, np.float32), "has the shape [31], but config.json calls for [32]"),
        (np.ones(32, np.int8), "is I8"),
        (np.full(32, 1e6, ml_dtypes.bfloat16), "too large for float16"),
    ],
)
def test_a_bad_weight_is_refused_by_name(replacement, words, folder, refusal):
    weights = random_weights("llama") | {"model.norm.weight": replacement}
    present = {name: array for name, array in weights.items() if array is not None}
    save_file(present, write_config(folder, "llama") / "model.safetensors")
    message = refusal("llama", "dtype=float16")
    assert "'model.norm.weight'" in message
    assert words in message


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("config.json", "{", "not valid JSON"),
        ("config.json", "[]", "not a JSON object"),
        ("model.safetensors", "version https://git-lfs", "it is a Git LFS pointer"),
        ("model.safetensors", '@\0\0\0\0\0\0\0{"w"', "cut short or damaged"),
        ("model-00002-of-00003.safetensors", "", "only 1 of the 3 shards"),
        ("model.safetensors.index.json", "{}", "no weight_map"),
        ("model.safetensors.index.json", '{"weight_map": {"w": "gone"}}', "is missing"),
        ("model.safetensors.index.json", '{"weight_map": {"w": "../w"}}', "not a file of this"),
    ],
)
def test_a_damaged_file_is_refused(name, content, words, folder, refusal):
    write_config(folder, "llama")
    if "index" in name:
        save_file({}, folder / "other.safetensors")
    (folder / name).write_text(content)
    assert words in refusal("llama")


def test_a_folder_must_exist_and_have_settings(folder, refusal):
    assert str(folder) in refusal("llama")
    folder.mkdir()
    assert "config.json" in refusal("llama")


@pytest.mark.parametrize("setting", ["layers=1", "layers=2", "decoder=gpt2"])
def test_no_size_or_half_can_be_set_beside_a_checkpoint_not_even_the_default(
    setting, folder, refusal
):
    write_config(folder, "encoder-decoder")
    name = setting.partition("=")[0]
    assert f"{name} cannot be set with a checkpoint" in refusal("encoder-decoder", setting)
