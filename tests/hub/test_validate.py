import pytest

from onnxforge.validation import validate


@pytest.mark.parametrize("name", ["minilm", "minilm-int8", "piper"])
def test_a_published_model_is_valid_and_runs(published, name):
    report = validate(published(name), run=True, time_limit=300)
    assert (report.errors, report.runs, report.passed) == ((), True, True)


def test_kokoro_has_its_one_error_and_runs(published):
    report = validate(published("kokoro"), run=True, time_limit=300)
    assert [(error.rule, error.op_type) for error in report.errors] == [("shape-mismatch", "STFT")]
    assert report.runs
