from collections import Counter

from tests.cli import damage


def test_no_command_crashes_on_a_damaged_model(tmp_path):
    statuses = Counter(status for seed in range(60) for status in damage.check(seed, tmp_path))
    assert set(statuses) == {0, 1, 2}
