"""optimum loads the default folders of the encoder-decoders as they are."""

import numpy as np
import pytest
import transformers
from optimum import onnxruntime as optimum

from onnxforge.architectures.architecture import TinySizes
from tests.parity.harness import Case, assert_same_scores, build, for_each, prepare
from tests.parity.test_seq2seq import TEXT_KEYS, speech

DEFAULT_SIZES = vars(TinySizes())
TEXTS = ["A tiny model says", "Hello"]
SPEECH_KEYS = ["speech_to_text", "whisper"]
LOADERS = {
    "automatic-speech-recognition": optimum.ORTModelForSpeechSeq2Seq,
    "text-generation": optimum.ORTModelForCausalLM,
    "text2text-generation": optimum.ORTModelForSeq2SeqLM,
}
# A random model soon says one token for ever, which would compare little.
SEARCH = {"max_new_tokens": 10, "min_new_tokens": 10, "no_repeat_ngram_size": 2}


def default_case(key, task=None, **parameters):
    return speech(Case(key, task, {**DEFAULT_SIZES, **parameters}))


DEFAULTS = [default_case(key) for key in (*TEXT_KEYS, *SPEECH_KEYS)]
WITH_PAST = [*DEFAULTS, default_case("encoder-decoder", decoder="bert")]


def sounds():
    random = np.random.default_rng(0)
    return [random.standard_normal(length).astype(np.float32) for length in (8000, 4500)]


def task_of(case):
    return case.task_name.removesuffix("-with-past")


def prompt_for(pair):
    """A padded batch, from the folder's own tokenizer or feature extractor."""
    if task_of(pair.case) == "automatic-speech-recognition":
        extract = transformers.AutoFeatureExtractor.from_pretrained(pair.folder)
        padding = "max_length" if pair.case.key == "whisper" else True
        return extract(sounds(), sampling_rate=16000, padding=padding, return_tensors="pt")
    side = "left" if task_of(pair.case) == "text-generation" else "right"
    tokenizer = transformers.AutoTokenizer.from_pretrained(pair.folder, padding_side=side)
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


def prepare_to_generate(case, scratch):
    pair = prepare(case, scratch)
    pair.reference.generation_config = transformers.GenerationConfig.from_pretrained(pair.folder)
    return pair


def assert_same_tokens(pair, *ways_to_load):
    prompt = prompt_for(pair)
    models = [
        LOADERS[task_of(pair.case)].from_pretrained(pair.folder, **way) for way in ways_to_load
    ]
    for beams in (1, 3):
        expected = pair.reference.generate(**prompt, **SEARCH, num_beams=beams).tolist()
        assert len(set(expected[0][-10:])) > 3
        for model in models:
            assert model.generate(**prompt, **SEARCH, num_beams=beams).tolist() == expected


@for_each(WITH_PAST)
def test_generate_gives_the_tokens_of_transformers_merged_or_not(case, tmp_path):
    # Binding reads only the signature, and these keys have one of each kind.
    bindings = (False, True) if case.key in ("bart", "encoder-decoder", *SPEECH_KEYS) else (False,)
    ways = [
        {"use_merged": merged, "use_io_binding": bound}
        for merged in (True, False)
        for bound in bindings
    ]
    assert_same_tokens(prepare_to_generate(case, tmp_path), *ways)


@for_each(
    [
        default_case("bart", "text2text-generation"),
        default_case("encoder-decoder", "text2text-generation", decoder="bert"),
        default_case("speech_to_text", "automatic-speech-recognition"),
        default_case("bart", "text-generation"),
        default_case("bart", "text-generation-with-past"),
        default_case("marian", "text-generation-with-past"),
    ]
)
def test_the_other_tasks_generate_too(case, tmp_path):
    use_cache = case.task_name.endswith("-with-past")
    assert_same_tokens(prepare_to_generate(case, tmp_path), {"use_cache": use_cache})


@for_each(DEFAULTS)
def test_generation_settings_are_those_that_transformers_derives(case, tmp_path):
    folder = build(case.key, tmp_path)
    config = transformers.AutoConfig.from_pretrained(folder)
    theirs = transformers.GenerationConfig.from_model_config(config).to_diff_dict()
    ours = transformers.GenerationConfig.from_pretrained(folder).to_diff_dict()
    for name in ("_from_model_config", "max_length"):
        ours.pop(name, None), theirs.pop(name, None)
    assert ours == theirs


def pipelines(pair):
    """optimum's pipeline on our folder, and that of transformers on its own model."""
    task, folder = task_of(pair.case), str(pair.folder)
    sides = {"tokenizer": folder}
    if (pair.folder / "preprocessor_config.json").exists():
        sides["feature_extractor"] = folder
    return optimum.pipeline(task, folder), transformers.pipeline(task, pair.reference, **sides)


@for_each(DEFAULTS)
def test_a_pipeline_writes_the_text_of_transformers(case, tmp_path):
    ours, theirs = pipelines(prepare_to_generate(case, tmp_path))
    spoken = case.key in SPEECH_KEYS
    source = sounds()[0] if spoken else TEXTS[0]
    options = {"generate_kwargs": SEARCH} if spoken else SEARCH
    answer = ours(source, **options)
    assert answer == theirs(source, **options)
    assert all((answer if spoken else answer[0]).values())


@pytest.mark.parametrize("key", ["blenderbot", "encoder-decoder", "whisper"])
def test_a_pipeline_with_no_options_stays_within_the_positions(key, tmp_path):
    generate = optimum.pipeline(task_of(Case(key)), str(build(key, tmp_path)))
    assert generate(sounds()[0] if key in SPEECH_KEYS else TEXTS[0])


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        (default_case("bart", "text-classification"), {"inputs": TEXTS[0]}),
        (default_case("mbart", "text-classification"), {"inputs": TEXTS[0]}),
        (default_case("bart", "question-answering"), {"question": "Who?", "context": TEXTS[0]}),
        (default_case("whisper", "audio-classification"), {"inputs": sounds()[0]}),
    ],
    ids=lambda value: str(value) if isinstance(value, Case) else "",
)
def test_a_pipeline_scores_as_it_does_with_transformers(case, arguments, tmp_path):
    ours, theirs = (run(**arguments) for run in pipelines(prepare(case, tmp_path)))
    if isinstance(theirs, dict):
        ours, theirs = [ours], [theirs]
    assert_same_scores(ours, theirs)


def test_whisper_starts_a_transcript_with_the_token_for_that(tmp_path):
    folder = build("whisper", tmp_path)
    start = transformers.AutoConfig.from_pretrained(folder).decoder_start_token_id
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.convert_ids_to_tokens(start) == "<|startoftranscript|>"


def test_a_published_model_translates(checkpoint, tmp_path):
    folder = build("t5", tmp_path, checkpoint=checkpoint("google-t5/t5-small"))
    translate = optimum.pipeline("text2text-generation", str(folder))
    [answer] = translate("translate English to German: The house is wonderful.")
    assert answer["generated_text"] == "Das Haus ist wunderbar."
