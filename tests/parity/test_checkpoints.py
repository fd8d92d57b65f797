"""Published checkpoints, and checkpoints in other dtypes, give what transformers gives."""

import shlex
import subprocess
import sys

import pytest
import torch
import transformers
from optimum.onnxruntime import ORTModelForCausalLM

import onnxforge
from tests.parity.harness import (
    Case,
    Pair,
    assert_same_outputs,
    build,
    for_each,
    load_reference,
    prepare,
)

PUBLISHED = [
    ("distilbert/distilgpt2", Case("gpt2")),
    ("sentence-transformers/all-MiniLM-L6-v2", Case("bert")),
    # Its weights have no prefix.
    ("openai-community/gpt2", Case("gpt2", "text-generation")),
    # bfloat16, with a tied head and grouped queries.
    ("HuggingFaceTB/SmolLM2-135M-Instruct", Case("llama")),
]


@pytest.mark.parametrize(("name", "case"), PUBLISHED, ids=[name for name, _ in PUBLISHED])
def test_a_published_model_matches(name, case, checkpoint, tmp_path):
    source = checkpoint(name)
    folder = build(case.key, tmp_path, task=case.task_name, checkpoint=source)
    reference = load_reference(case, source)
    if case.key == "llama":
        # On random tokens, torch's own float32 strays from its float64 by more than the tolerance.
        reference.double()
    assert_same_outputs(Pair(case, folder, reference), tolerance=1e-3)
    assert (folder / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()


def test_a_published_model_writes_the_same_text(checkpoint, tmp_path):
    source = checkpoint("distilbert/distilgpt2")
    folder = build("gpt2", tmp_path, checkpoint=source)
    ours = transformers.pipeline(
        "text-generation", ORTModelForCausalLM.from_pretrained(folder), tokenizer=str(folder)
    )
    theirs = transformers.pipeline("text-generation", str(source))
    options = {"max_new_tokens": 12, "do_sample": False}
    assert ours("The capital of France", **options) == theirs("The capital of France", **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_weights_are_read_in_any_dtype(dtype, tmp_path):
    case = Case("llama")
    prepare(case, tmp_path).reference.to(dtype).save_pretrained(tmp_path / "saved")
    folder = build(case.key, tmp_path, checkpoint=tmp_path / "saved")
    assert_same_outputs(Pair(case, folder, load_reference(case, tmp_path / "saved")))


@for_each([Case(key, parameters={"dtype": "float16"}) for key in ("bloom", "gpt2", "llama")])
def test_float16_stays_near_float32(case, tmp_path):
    assert_same_outputs(prepare(case, tmp_path), tolerance=0.03)


def test_the_command_in_the_caveat_converts_pickled_shards(tmp_path):
    pair, folder = prepare(Case("gpt2"), tmp_path), tmp_path / "it's pickled"
    pair.reference.save_pretrained(folder, safe_serialization=False, max_shard_size="100KB")
    [caveat] = onnxforge.build("arch/gpt2", parameters={"checkpoint": folder}).caveats
    subprocess.run([sys.executable, *shlex.split(caveat.partition(": python ")[2])], check=True)
    converted = onnxforge.build("arch/gpt2", parameters={"checkpoint": folder})
    assert not converted.caveats
    assert converted.model.SerializeToString() == (pair.folder / "model.onnx").read_bytes()
