"""optimum loads the folders of the models of waveforms and of the spectrogram transformer."""

import json

import numpy as np
import pytest
import torch
import transformers
from optimum import onnxruntime as optimum

from tests.parity.harness import (
    Case,
    assert_close,
    assert_same_scores,
    build,
    every_task,
    for_each,
    prepare,
)
from tests.parity.test_audio import AST, WAVEFORM_KEYS

MODEL_CLASSES = {
    "audio-classification": optimum.ORTModelForAudioClassification,
    "audio-frame-classification": optimum.ORTModelForAudioFrameClassification,
    "audio-xvector": optimum.ORTModelForAudioXVector,
    "automatic-speech-recognition": optimum.ORTModelForCTC,
    "feature-extraction": optimum.ORTModelForFeatureExtraction,
}
RATE = 16000


def sound(samples, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, samples).astype(np.float32)


def optimum_pipeline(task, folder):
    pipeline = optimum.pipeline(task, str(folder))
    # transformers reads this of a CTC model, and optimum's class lacks it whatever it has loaded.
    pipeline.model.main_input_name = "input_values"
    return pipeline


def pipelines(pair):
    """optimum's pipeline on our folder, and transformers' on the same weights."""
    task, folder = pair.case.task_name, str(pair.folder)
    side_files = {"feature_extractor": folder, "tokenizer": folder}
    return optimum_pipeline(task, folder), transformers.pipeline(task, pair.reference, **side_files)


@for_each([case for key in [AST, *WAVEFORM_KEYS] for case in every_task(key)])
def test_the_model_class_takes_what_the_feature_extractor_makes(case, tmp_path):
    pair = prepare(case, tmp_path)
    extract = transformers.AutoFeatureExtractor.from_pretrained(pair.folder)
    clips = [sound(4001), sound(3000, seed=1)]
    inputs = extract(clips, sampling_rate=RATE, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = pair.reference(**inputs)
    # Binding sizes each output ahead, from its declared axes.
    for binding in (False, True):
        model = MODEL_CLASSES[case.task].from_pretrained(pair.folder, use_io_binding=binding)
        outputs = model(**inputs)
        assert outputs
        for name, actual in outputs.items():
            assert_close(name, actual.numpy(), expected[name].numpy())


@pytest.mark.parametrize("key", WAVEFORM_KEYS)
def test_a_pipeline_writes_the_text_of_transformers(key, tmp_path):
    pair = prepare(Case(key), tmp_path)
    assert pair.config.architectures == [type(pair.reference).__name__]
    ours, theirs = pipelines(pair)
    for options in ({}, {"return_timestamps": "char"}, {"chunk_length_s": 0.1}):
        answer = ours(sound(4001), **options)
        assert answer == theirs(sound(4001), **options)
        assert len(set(answer["text"])) > 3


@pytest.mark.parametrize("key", [AST, *WAVEFORM_KEYS])
def test_a_pipeline_scores_as_it_does_with_transformers(key, tmp_path):
    pair = prepare(Case(key, "audio-classification"), tmp_path)
    ours, theirs = (run(sound(4001)) for run in pipelines(pair))
    assert len(theirs) == 2
    assert_same_scores(ours, theirs)


@pytest.mark.parametrize("vocab_size", [16, 512, 21100])
def test_the_tokenizer_has_a_token_for_each_id_and_no_other(vocab_size, tmp_path):
    folder = build("sew", tmp_path, vocab_size=vocab_size)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert sorted(tokenizer.get_vocab().values()) == list(range(vocab_size))


@pytest.mark.parametrize("key", WAVEFORM_KEYS)
def test_the_processor_gives_a_transcript_back(key, tmp_path):
    processor = transformers.AutoProcessor.from_pretrained(build(key, tmp_path))
    text = "IT'S a small test, No. 12"
    assert processor.decode(processor(text=text)["input_ids"], group_tokens=False) == text


def test_the_blank_has_the_id_that_the_settings_give(tmp_path):
    path = build("hubert", tmp_path / "tiny") / "config.json"
    (tmp_path / "config.json").write_text(
        json.dumps({**json.loads(path.read_text()), "pad_token_id": 31})
    )
    folder = build("hubert", tmp_path / "configured", checkpoint=tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(folder).pad_token_id == 31


def test_a_published_model_loads_in_a_pipeline(checkpoint, tmp_path):
    source = checkpoint("facebook/wav2vec2-base-960h")
    task = "automatic-speech-recognition"
    ours = optimum_pipeline(task, build("wav2vec2", tmp_path, checkpoint=source))
    time = np.arange(RATE) / RATE
    # A voice of 120 Hz through the resonances of a vowel, which the model takes for letters.
    harmonics = np.arange(120, 3000, 120)[:, None]
    loudness = sum(1 / (1 + ((harmonics - peak) / 80) ** 2) for peak in (730, 1090, 2440))
    voice = (loudness * np.sin(2 * np.pi * harmonics * time)).sum(0) * np.sin(np.pi * time) ** 4
    answer = ours(voice.astype(np.float32))
    assert answer == transformers.pipeline(task, str(source))(voice.astype(np.float32))
    assert answer["text"]
