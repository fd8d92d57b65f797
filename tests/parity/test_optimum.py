"""optimum loads the default folders of the decoders as they are."""

import numpy as np
import pytest
import torch
import transformers
from optimum import onnxruntime as optimum

from onnxforge.architectures.architecture import TinySizes
from onnxforge.architectures.registry import family_members
from tests.parity.harness import Case, assert_close, assert_same_scores, build, for_each, prepare

DEFAULT_SIZES = vars(TinySizes())
# optimum's first cache has a key for each query head of these, and for qwen3 the usual head size.
MISSIZED = {
    **{key: {"num_key_value_heads": 4} for key in ("gemma2", "mixtral", "phi3")},
    "qwen3": {"head_dim": 8},
}
# It feeds no states.
NOT_AS_THEY_ARE = {*MISSIZED, "lfm2", "mamba"}
DECODERS = [one.name for one in family_members("decoders") if one.name not in NOT_AS_THEY_ARE]
TEXTS = ["A tiny model says", "Hello"]

GENERATORS = [
    *(Case(key, parameters=DEFAULT_SIZES) for key in DECODERS),
    *(
        Case(key, None, DEFAULT_SIZES, MISSIZED[key], attention="eager")
        for key in MISSIZED
        if key != "phi3"
    ),
    # transformers reads the whole text again when it passes the switch of longrope.
    Case("phi3", None, DEFAULT_SIZES, {**MISSIZED["phi3"], "rope_scaling": None}),
    Case("gpt2", "text-generation", DEFAULT_SIZES),
    Case("llama", "text-generation", DEFAULT_SIZES),
    Case("falcon", settings={"new_decoder_architecture": True, "num_kv_heads": 2}),
    Case("falcon", settings={"alibi": True, "multi_query": False}),
]


def tokenize(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


@for_each(GENERATORS)
def test_generate_gives_the_tokens_of_transformers(case, tmp_path):
    pair = prepare(case, tmp_path)
    use_cache = case.task_name.endswith("-with-past")
    model = optimum.ORTModelForCausalLM.from_pretrained(pair.folder, use_cache=use_cache)
    prompt = tokenize(pair.folder)
    for beams in (1, 3):
        # A random model soon says one token for ever, which would compare little.
        options = {"max_new_tokens": 12, "min_new_tokens": 12, "no_repeat_ngram_size": 2}
        expected = pair.reference.generate(**prompt, **options, num_beams=beams)
        assert len(set(expected[0, -12:].tolist())) > 3
        assert model.generate(**prompt, **options, num_beams=beams).tolist() == expected.tolist()


@pytest.mark.parametrize("key", ["gpt2", "llama", "bloom"])
def test_outputs_can_be_bound_ahead_from_their_axes(key, tmp_path):
    pair = prepare(Case(key), tmp_path)
    model = optimum.ORTModelForCausalLM.from_pretrained(pair.folder, use_io_binding=True)
    prompt = tokenize(pair.folder)
    expected = pair.reference.generate(**prompt, max_new_tokens=5)
    assert model.generate(**prompt, max_new_tokens=5).tolist() == expected.tolist()


@pytest.mark.parametrize("key", DECODERS)
def test_a_pipeline_continues_a_text(key, tmp_path):
    folder = build(key, tmp_path)
    model = optimum.ORTModelForCausalLM.from_pretrained(folder)
    generate = transformers.pipeline("text-generation", model, tokenizer=str(folder))
    [answer] = generate(TEXTS[0], min_new_tokens=4, max_new_tokens=4, do_sample=False)
    assert answer["generated_text"].startswith(TEXTS[0])
    assert len(answer["generated_text"]) > len(TEXTS[0])


@pytest.mark.parametrize(
    ("key", "task", "arguments"),
    [
        ("gpt2", "text-classification", {"inputs": TEXTS[0]}),
        ("qwen2", "token-classification", {"inputs": TEXTS[0]}),
        ("gptj", "question-answering", {"question": "Who?", "context": TEXTS[0]}),
    ],
)
def test_a_pipeline_scores_as_it_does_with_transformers(key, task, arguments, tmp_path):
    pair = prepare(Case(key, task, DEFAULT_SIZES), tmp_path)
    ours = optimum.pipeline(task, str(pair.folder))(**arguments)
    theirs = transformers.pipeline(task, pair.reference, tokenizer=str(pair.folder))(**arguments)
    if isinstance(theirs, dict):
        ours, theirs = [ours], [theirs]
    assert_same_scores(ours, theirs)


@pytest.mark.parametrize("key", ["gpt2", "llama"])
def test_features_come_through_the_model_class(key, tmp_path):
    pair = prepare(Case(key, "feature-extraction"), tmp_path)
    inputs = transformers.AutoTokenizer.from_pretrained(pair.folder)(TEXTS[0], return_tensors="pt")
    positions = torch.arange(inputs["input_ids"].shape[1])[None]
    model = optimum.ORTModelForFeatureExtraction.from_pretrained(pair.folder)
    actual = model(**inputs, position_ids=positions).last_hidden_state
    with torch.no_grad():
        expected = pair.reference(**inputs).last_hidden_state
    assert_close("last_hidden_state", actual.numpy(), expected.numpy())


@pytest.mark.parametrize("key", ["bert", "whisper"])
@pytest.mark.parametrize("vocab_size", [16, 99, 512, 3000])
def test_the_tokenizer_has_a_token_for_each_id_and_no_other(key, vocab_size, tmp_path):
    folder = build(key, tmp_path, vocab_size=vocab_size)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert sorted(tokenizer.get_vocab().values()) == list(range(vocab_size))
    assert np.max(tokenizer("Größe 東京, and more")["input_ids"]) < vocab_size


def test_the_default_tokenizer_gives_any_text_back(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(build("llama", tmp_path))
    text = "Größe 東京,\n\tand 12 more 🙂"
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == text
