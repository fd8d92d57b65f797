"""optimum loads the default folder of each text encoder as it is, and its pipelines run."""

import numpy as np
import torch
import transformers
from optimum import onnxruntime as optimum

from onnxforge.architectures.architecture import TinySizes
from onnxforge.architectures.registry import family_members
from tests.parity.harness import Case, assert_close, assert_same_scores, for_each, prepare

DEFAULT_SIZES = vars(TinySizes())
# optimum's classes for these tasks pass no `bbox` on, so no pipeline can run layoutlm.
ENCODERS = [member for member in family_members("encoders") if member.name != "layoutlm"]
TEXT = "A tiny model says"
ARGUMENTS = {
    "fill-mask": {"inputs": "A <mask> model"},
    "question-answering": {"question": "Who?", "context": TEXT},
    "text-classification": {"inputs": TEXT},
    "token-classification": {"inputs": TEXT},
}


def cases(*tasks):
    return for_each(
        [
            Case(member.name, task, DEFAULT_SIZES)
            for member in ENCODERS
            for task in tasks
            if task in member.tasks
        ]
    )


def both_pipelines(case, scratch):
    pair, task = prepare(case, scratch), case.task_name
    ours = optimum.pipeline(task, str(pair.folder))
    assert isinstance(ours.model, optimum.ORTModel)
    theirs = transformers.pipeline(task, pair.reference, tokenizer=str(pair.folder))
    return ours, theirs


@cases("feature-extraction")
def test_a_pipeline_gives_the_features_of_transformers(case, tmp_path):
    ours, theirs = both_pipelines(case, tmp_path)
    assert_close("features", np.array(ours(TEXT)), np.array(theirs(TEXT)))


@cases(*ARGUMENTS)
def test_a_pipeline_scores_as_it_does_with_transformers(case, tmp_path):
    ours, theirs = (run(**ARGUMENTS[case.task]) for run in both_pipelines(case, tmp_path))
    if isinstance(theirs, dict):
        ours, theirs = [ours], [theirs]
    assert_same_scores(ours, theirs)


@cases("multiple-choice")
def test_choices_come_through_the_model_class(case, tmp_path):
    pair = prepare(case, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(pair.folder)
    choices = tokenizer([TEXT] * 3, ["yes", "no", "not much"], padding=True, return_tensors="pt")
    inputs = {name: value[None] for name, value in choices.items()}
    actual = optimum.ORTModelForMultipleChoice.from_pretrained(pair.folder)(**inputs).logits
    with torch.no_grad():
        torch.testing.assert_close(actual, pair.reference(**inputs).logits, rtol=0, atol=1e-4)


def test_boxes_come_through_the_class_for_custom_tasks(tmp_path):
    pair = prepare(Case("layoutlm"), tmp_path)
    inputs = transformers.AutoTokenizer.from_pretrained(pair.folder)(TEXT, return_tensors="pt")
    inputs["bbox"] = inputs["input_ids"][..., None] + torch.tensor([0, 10, 300, 800])
    actual = optimum.ORTModelForCustomTasks.from_pretrained(pair.folder)(**inputs)
    with torch.no_grad():
        expected = pair.reference(**inputs).last_hidden_state
    assert_close("last_hidden_state", actual["last_hidden_state"].numpy(), expected.numpy())
