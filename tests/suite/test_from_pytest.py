"""The mark `forge_suite`, in a pytest run of its own."""

import re
import subprocess
import sys
from pathlib import Path

from tests.suite.helpers import write_case, write_cases

TESTS = """
import pytest
from onnxforge import test

@pytest.mark.forge_suite("cases", "ops/abs", runtime="planted.py::load", baseline="known.txt")
def test_case(forge_score):
    assert not forge_score.failed, forge_score.message
"""


def test_each_case_is_a_test():
    write_cases("Ceil", "Neg", "Sign")
    write_case("cases/then", "Relu")
    Path("known.txt").write_text("planted.py::load neg wrong\nplanted.py::load ceil unsupported\n")
    Path("test_mine.py").write_text(TESTS)

    command = [sys.executable, "-m", "pytest", "-p", "onnxforge", "-v"]
    output = subprocess.run(command, capture_output=True, text=True).stdout

    assert dict(re.findall(r"^test_mine.py::(\S+) ([A-Z]+)", output, re.MULTILINE)) == {
        "test_case[ceil]": "SKIPPED",
        "test_case[neg]": "XFAIL",
        "test_case[sign]": "FAILED",
        "test_case[then]": "PASSED",
        "test_case[ops/abs]": "PASSED",
    }, output
