"""The baseline: what counts as worse, and what an update keeps."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxforge.errors import ForgeError
from onnxforge.suite.baseline import read_baseline, write_baseline
from onnxforge.suite.results import CaseScore, RuntimeScore
from tests.suite.helpers import RUNTIME, write_case, write_cases

KNOWN = Path("known.txt")
COMMAND = ("test", "cases", *RUNTIME, "--baseline", KNOWN)


def test_green_on_the_first_day_and_red_when_worse(forge):
    write_cases("Abs", "Ceil", "Neg")
    assert "--update-baseline writes it" in forge(*COMMAND).stderr
    assert forge(*COMMAND, "--update-baseline").status == 0
    assert KNOWN.read_text() == "planted.py::load ceil unsupported\nplanted.py::load neg wrong\n"
    assert forge(*COMMAND, "--strict").status == 0

    write_case("cases/neg", "Abs")
    better = forge(*COMMAND)
    assert better.status == 0 and "better: neg;" in better.stdout

    for name, operator, words in [("abs", "Ceil", "(was pass)"), ("ceil", "Neg", "(was unsup")]:
        write_case(f"cases/{name}", operator)
        worse = forge(*COMMAND, "--case", name)
        assert worse.status == 1 and words in worse.stdout


def test_an_update_keeps_other_cases_other_runtimes_and_comments(forge):
    write_cases("Abs", "Neg")
    KNOWN.write_text(
        "# Known failures\n"
        "tract abs crash\n"
        "planted.py::load abs wrong\n"
        "# The sign\n"
        "planted.py::load neg error  # see the tracker\n"
        "planted.py::load elsewhere timeout\n"
    )
    assert forge(*COMMAND, "--update-baseline").status == 0
    assert KNOWN.read_text() == (
        "# Known failures\n"
        "planted.py::load elsewhere timeout\n"
        "# The sign\n"
        "planted.py::load neg wrong  # see the tracker\n"
        "tract abs crash\n"
    )


def test_any_name_survives():
    names = ["a b", "#a", 'a"b', "a\nb", "a\\b", "é", "\udcff", "a\u2028b", "\ufeffa"]
    cases = tuple(CaseScore(name, "wrong") for name in names)
    write_baseline(KNOWN, [RuntimeScore("my runtime", "", cases)])
    assert len(KNOWN.read_text("utf-8").splitlines()) == len(names)
    assert set(read_baseline(KNOWN).lines) == {("my runtime", name) for name in names}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_an_editor_saves_it(encoding):
    KNOWN.write_bytes("\r\n tract\tops/é   Wrong \r\n".encode(encoding))
    assert read_baseline(KNOWN).status_of("tract", "ops/é") == "wrong"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a b wrong\n<<<<<<< HEAD\n", "line 2 must be RUNTIME CASE STATUS"),
        ("a b wrnog\n", "Did you mean 'wrong'"),
        ("a b wrong\na b crash\n", "delete one of them"),
        ('a "\\q" wrong\n', "must be a JSON string"),
    ],
)
def test_a_damaged_line_is_named(text, words):
    KNOWN.write_text(text)
    with pytest.raises(ForgeError, match=words):
        read_baseline(KNOWN)


def test_the_report_replaces_neither_the_baseline_nor_a_case(forge):
    write_cases("Abs")
    for output in (KNOWN, "cases/abs/model.onnx", "planted.py"):
        outcome = forge(*COMMAND, "--update-baseline", "-o", output)
        assert outcome.status == 2 and "would replace" in outcome.stderr


def test_the_report_does_not_replace_the_data_file_of_a_model(forge):
    model = onnx.parser.parse_model("g () => (float[4] w) {}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    outcome = forge("test", "m.onnx", "-o", "w.bin")
    assert outcome.status == 2 and "the weights of m.onnx" in outcome.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_path_that_is_not_utf8_is_not_blamed_on_the_runtime(forge):
    write_case("cases/caf\udce9", "Abs")
    outcome = forge("test", "cases", *RUNTIME)
    assert outcome.status == 2 and "a path in UTF-8" in outcome.stderr
