"""The test data of every architecture has two witnesses, and replays."""

import pytest

from onnxforge.architectures.registry import all_architectures
from tests.architectures.replay import check_replay


@pytest.mark.parametrize("key", all_architectures())
def test_test_data_replays_in_onnxruntime_and_in_float16(key, tmp_path):
    check_replay(key, tmp_path)
