"""Each model of images gives what transformers gives, for each task and each setting it reads."""

from tests.parity.harness import check, every_task, for_each

CASES = [*every_task("vit"), *every_task("deit")]


@for_each(CASES)
def test_outputs_match_transformers(case, tmp_path):
    check(case, tmp_path)
