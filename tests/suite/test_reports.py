"""The reports of `test`. The page is tested in a browser, in tests/browser."""

import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from onnxforge.cli.console import unstyled
from onnxforge.cli.repeat_command import RepeatCommand
from onnxforge.cli.score_text import as_text
from onnxforge.suite.results import CaseScore, RuntimeScore, SuiteResult
from tests.suite.helpers import RUNTIME, statuses, write_case, write_cases


def test_thousands_of_failures_fit_one_screen_with_the_worst_first():
    cases = [
        CaseScore(
            f"{status}{n}", status, message="m" * 900, operators=(f"Op{n % 90}",), failed=True
        )
        for status, count in (("error", 3000), ("wrong", 2000), ("crash", 1))
        for n in range(count)
    ]
    result = SuiteResult((RuntimeScore("mine", "1", tuple(cases)),))

    lines = unstyled(as_text(result, RepeatCommand({"mine": []}), verbose=False)).splitlines()

    assert len(lines) <= 24 and max(map(len, lines)) <= 200
    assert lines[0] == "crash: 1 case, Op0"
    assert "error: 3,000 cases, Op0 ×34, Op1 ×34, Op10 ×34, Op11 ×34 and 86 more" in lines
    assert "To repeat one: onnxforge test crash0" in lines


@pytest.mark.parametrize("name", ["it's $HOME; `x` [1]*", "-a\nb\x1b##[c]"])
def test_a_shell_reads_the_repeat_command_back(forge, name):
    write_case(Path("my cases", name), "Neg")
    write_case("my cases/other", "Abs")
    report = forge("test", "my cases", *RUNTIME, "--rtol", 0.01).stdout
    (command,) = re.findall("To repeat one: onnxforge (.*)", report)
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"]).split(b"\0")[:-1]

    assert words[-2:] == [b"--rtol", b"0.01"]
    assert statuses(forge(*map(os.fsdecode, words), "--json")) == {name: "wrong"}


def test_a_runtimes_words_stay_text_in_every_format(forge):
    write_cases("Abs", "Ceil", "Floor")
    reports = {}
    for form in ("text", "junit", "github", "markdown", "html"):
        outcome = forge("test", "cases", *RUNTIME, "--format", form)
        reports[form] = outcome.stdout
        assert outcome.status == 1 and "\x1b" not in outcome.stdout
        assert form == "github" or not re.search(r"^\s*::|##\[", outcome.stdout, re.MULTILINE)

    tests = ElementTree.fromstring(reports["junit"]).iter("testcase")
    assert {test.get("name"): [child.tag for child in test] for test in tests} == {
        "abs": [],
        "ceil": ["skipped"],
        "floor": ["failure"],
    }
    annotation, _totals = reports["github"].splitlines()
    assert annotation.startswith("::error file=cases/floor/model.onnx,title=planted.py%3A%3Aload")
    assert r"| `` ValueError: <b>bad</b> \| `x` " in reports["markdown"]
    assert "<b>" not in reports["html"]


def test_the_suffix_of_a_file_chooses_its_format(forge):
    write_cases("Abs")
    outcome = forge("test", "cases", *RUNTIME, "-o", "board.html", "-q")
    assert (outcome.status, outcome.stdout, outcome.stderr) == (0, "", "")
    assert Path("board.html").read_text("utf-8").startswith("<!doctype html>")


def test_the_command_that_repeats_a_strict_failure_is_strict(forge):
    write_cases("Abs")
    outcome = forge("test", "cases", "--exec", "sh -c 'exit 77'", "--strict")
    assert outcome.status == 1
    (line,) = (line for line in outcome.stdout.splitlines() if line.startswith("To repeat one"))
    assert line.endswith(" --strict")


def test_a_report_does_not_replace_the_program(forge):
    write_cases("Abs")
    Path("run.sh").write_text("exit 77")
    assert forge("test", "cases", "--exec", "sh run.sh", "-o", "run.sh").status == 2
    assert Path("run.sh").read_text() == "exit 77"
