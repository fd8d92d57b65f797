"""A slice of the sweep against onnxruntime. CI runs more of it."""

from tests.reference.sweep import run


def test_no_version_of_an_operator_is_left_out():
    assert [version.name for version in run.versions() if not run.proposer(version)] == []
    assert len(run.versions()) > 500


def test_the_newest_versions_agree_with_onnxruntime():
    newest = {version.name: version for version in run.versions() if version.since <= 23}
    outcomes, problems = run.sweep(newest.values(), draws=1)
    assert problems == []
    assert sum(counts["agrees"] for counts in outcomes.values()) > 150
