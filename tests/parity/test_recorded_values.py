"""The values that the tests without torch rely on are still those of transformers."""

import pytest

from onnxforge.architectures.registry import all_architectures
from tests.architectures import values
from tests.architectures.helpers import TIMM_NETS
from tests.parity import record


@pytest.mark.parametrize("name", [*all_architectures(), *TIMM_NETS])
def test_transformers_computes_the_recorded_values(name, tmp_path):
    recorded, fresh = values.recorded(name), record.compute(name, tmp_path)
    for file, run in fresh["models"].items():
        for tensor, output in run["outputs"].items():
            stored = recorded["models"][file]["outputs"][tensor].pop("values")
            computed = output.pop("values")
            assert [value is None for value in stored] == [value is None for value in computed]
            values.assert_near(computed, stored, f"{tensor} of {file}")
    assert recorded == fresh
