"""A mistyped size gets an answer at once, and a flag allows what was meant."""

import json

import pytest


@pytest.mark.parametrize(
    ("setting", "flag"),
    [
        ("layers=1000000000", "--max-layers"),
        ("hidden_size=1000000", "--max-size"),
        ("vocab_size=100000000", "--max-size"),
    ],
)
def test_a_vast_model_is_refused_with_the_flag_that_allows_it(forge, tmp_path, setting, flag):
    refused = forge("build", "arch/llama", "--set", setting, "-o", tmp_path)
    assert (refused.status, f"{flag} raises" in refused.stderr) == (2, True)
    assert not list(tmp_path.rglob("*.onnx*"))


def test_the_flags_move_the_limits(forge, tmp_path):
    build = ["build", "arch/bert", "--set", "layers=3", "-o", tmp_path]
    assert forge(*build, "--max-layers", 2).status == 2
    assert forge(*build, "--max-size", "1K").status == 2
    assert forge(*build, "--max-layers", 3, "--max-size", "1M").status == 0


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_checkpoint_of_countless_layers_is_refused(forge, tmp_path, name):
    config = {"model_type": name, "num_hidden_layers": 10**9}
    (tmp_path / "config.json").write_text(json.dumps(config))
    refused = forge(
        "build", f"arch/{name}", "--set", f"checkpoint={tmp_path}", "-o", tmp_path / "o"
    )
    assert (refused.status, "--max-layers raises" in refused.stderr) == (2, True)


def test_a_vocabulary_in_nested_settings_is_counted(forge, tmp_path):
    assert forge("build", "arch/clip", "-o", tmp_path).status == 0
    config = json.loads((tmp_path / "arch/clip/config.json").read_text())
    config["text_config"]["vocab_size"] = 3_000_000
    (tmp_path / "config.json").write_text(json.dumps(config))
    refused = forge("build", "arch/clip", "--set", f"checkpoint={tmp_path}", "-o", tmp_path / "o")
    assert (refused.status, "vocab_size is 3,000,000" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("llama", "head_dim"),
        ("mixtral", "num_local_experts"),
        ("levit", "image_size"),
        ("longt5", "local_radius"),
        ("perceiver_text", "num_blocks"),
    ],
)
def test_a_vast_setting_that_costs_no_weights_is_refused(forge, tmp_path, name, setting):
    assert forge("build", f"arch/{name}", "-o", tmp_path).status == 0
    config = json.loads((tmp_path / "arch" / name / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, setting: 2**28}))
    refused = forge(
        "build", f"arch/{name}", "--set", f"checkpoint={tmp_path}", "-o", tmp_path / "o"
    )
    assert (refused.status, "the limit" in refused.stderr) == (2, True)
