"""The whole sweep of operators, and the whole catalog at every opset."""

import pytest

from tests.reference import opsets
from tests.reference.sweep import run

PARTS = 4


@pytest.fixture(scope="module")
def runner():
    with run.onnxruntime_runner() as shared:
        yield shared


@pytest.mark.parametrize("part", range(PARTS))
def test_every_operator_version_agrees_with_onnxruntime_or_is_settled(part):
    outcomes, problems = run.sweep(run.versions()[part::PARTS], draws=20)
    assert problems == []
    assert sum(bool(counts["agrees"]) for counts in outcomes.values()) > 0.9 * len(outcomes)


@pytest.mark.parametrize("name", opsets.runnable("arch/*", "basic/*", "dtypes/*", "weights/*"))
def test_the_outputs_do_not_depend_on_the_opset(runner, name):
    assert opsets.differences(runner, name) == []
