"""BERT gives what transformers gives."""

from tests.parity.harness import Case, check, every_task, for_each

CASES = [
    *every_task("bert"),
    Case("bert", "fill-mask", settings={"tie_word_embeddings": False}),
    Case("bert", settings={"is_decoder": True}),
    Case("bert", "text-classification", settings={"id2label": {"0": "a", "1": "b", "2": "c"}}),
]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)
