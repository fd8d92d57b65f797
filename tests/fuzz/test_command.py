"""`fuzz` as users run it, on runtimes whose bugs are planted here."""

import json
import time

import numpy as np
import onnx
import pytest

import onnxforge
from onnxforge import ForgeError, fuzz_models
from onnxforge.backends.reference import Evaluator
from onnxforge.cli.app import run
from onnxforge.fuzz import trials
from onnxforge.fuzz.corpus import CorpusFolder, corpus_case
from onnxforge.fuzz.mixing import chosen_settings
from onnxforge.model import load_model

UNARY = {"operators": ["Abs", "Neg", "Relu", "Tanh"], "dtypes": "float32", "nodes": 3, "opset": 17}


def runtime_with(**bugs):
    """Return the reference as a runtime, in which some operators are given a function instead."""

    def load(path):
        evaluator = Evaluator(load_model(path))
        evaluator.hook = lambda key, _, inputs, __: (
            [np.asarray(bugs[key.name](inputs[0]))] if key.name in bugs else None
        )
        return evaluator.run

    return load


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_cases_are_valid_and_depend_on_the_seed_alone(tmp_path):
    for name, seed, jobs in ("a", 1, 1), ("b", 1, 2), ("c", 2, 1):
        assert fuzz_models(tmp_path / name, count=4, seed=seed, nodes=6, jobs=jobs).models == 4
    first, again, other = (files_in(tmp_path / name) for name in "abc")
    assert first == again
    models = [data for files in (first, other) for p, data in files.items() if p.suffix == ".onnx"]
    assert len(set(models)) == 8
    assert all(not onnxforge.validate(onnx.load_from_string(data)).errors for data in models)
    assert onnxforge.test(tmp_path / "a", "reference").runtimes[0].counts == {"pass": 4}
    fuzz_models(tmp_path / "a", count=4, seed=2, nodes=6)
    assert files_in(tmp_path / "a") == other


def test_a_file_of_someone_else_is_not_replaced(tmp_path):
    fuzz_models(tmp_path, count=1, **UNARY)
    (tmp_path / "0" / "model.onnx").write_bytes(b"edited")
    with pytest.raises(ForgeError, match=r"model\.onnx: fuzz did not write this"):
        fuzz_models(tmp_path, count=1, **UNARY)
    assert (tmp_path / "0" / "model.onnx").read_bytes() == b"edited"


def test_each_planted_bug_gets_one_folder_of_one_node(tmp_path):
    (tmp_path / "wrong-abs").mkdir()
    load = runtime_with(Abs=lambda x: x + 1, Tanh=np.sin)
    result = fuzz_models(tmp_path, load, count=15, **UNARY)
    found = {finding.folder: (finding.operators, finding.nodes) for finding in result.findings}
    assert found == {"wrong-abs-2": (("Abs",), 1), "wrong-tanh": (("Tanh",), 1)}
    assert sum(finding.count for finding in result.findings) == result.counts["wrong"] > 2
    assert onnxforge.test(tmp_path / "wrong-tanh", load).runtimes[0].counts == {"wrong": 1}
    before = files_in(tmp_path)
    assert fuzz_models(tmp_path, load, count=5, seed=1, **UNARY).findings
    assert files_in(tmp_path) == before


def test_what_is_unsupported_is_soon_left_out(tmp_path):
    def load(path):
        if b"Tanh" in onnx.load(path).SerializeToString():
            raise NotImplementedError
        return runtime_with()(path)

    result = fuzz_models(tmp_path, load, count=30, **UNARY)
    assert not result.findings
    # Without learning, more than half of the models would have a Tanh.
    assert 1 <= result.counts["unsupported"] <= 5


def test_a_runtime_that_runs_nothing_is_no_success(tmp_path):
    def load(path):
        raise NotImplementedError("no kernels")

    with pytest.raises(ForgeError, match=r"ran none of 3 models .*no kernels"):
        fuzz_models(tmp_path, load, count=3, **UNARY)


def test_that_nothing_is_left_to_draw_is_found_out_once(tmp_path, monkeypatch):
    def load(path):
        raise NotImplementedError("no kernels")

    drawn, draw = [], trials.mixed_draft
    monkeypatch.setattr(trials, "mixed_draft", lambda *a: drawn.append(a) or draw(*a))
    with pytest.raises(ForgeError, match="ran none of 20 models"):
        fuzz_models(tmp_path, load, count=20, jobs=1, **UNARY)
    assert len(drawn) == 21


def test_a_runtime_that_fails_on_everything_gets_one_folder(tmp_path):
    result = fuzz_models(tmp_path, command="false {model} {inputs} {outputs}", count=6, **UNARY)
    assert [finding.count for finding in result.findings] == [6]
    assert "no model passed" in result.warnings[0]


def test_a_hang_does_not_outlast_the_run(tmp_path):
    start = time.monotonic()
    with pytest.raises(ForgeError, match="had not finished one model"):
        fuzz_models(tmp_path, lambda path: time.sleep(100), max_time=0.5, time_limit=100, **UNARY)
    assert time.monotonic() - start < 50


def test_a_hang_is_found_and_reduced(tmp_path):
    load = runtime_with(Tanh=lambda x: time.sleep(100))
    choices = {**UNARY, "operators": "Tanh", "nodes": 2}
    result = fuzz_models(tmp_path, load, count=1, time_limit=0.5, **choices)
    assert [(finding.folder, finding.nodes) for finding in result.findings] == [("timeout-tanh", 1)]


def test_findings_outlive_an_interruption(tmp_path):
    def interrupt(finding):
        raise KeyboardInterrupt

    load = runtime_with(Abs=lambda x: x + 1)
    result = fuzz_models(tmp_path, load, count=50, on_finding=interrupt, **UNARY)
    assert result.interrupted
    assert (tmp_path / result.findings[0].folder / "repro.py").is_file()


def test_the_report_and_the_exit_status(tmp_path, capsys):
    (tmp_path / "zeros.py").write_text("def load(path):\n    return lambda inputs: []\n")
    common = ["fuzz", "--count=2", "--op=Abs", "--nodes=1", "-j1", "--json", "-o"]
    assert run([*common, str(tmp_path / "none"), "--runtime", "reference"]) == 0
    assert json.loads(capsys.readouterr().out)["findings"] == []
    assert run([*common, str(tmp_path / "bugs"), "--runtime", f"{tmp_path}/zeros.py::load"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["models"]) == (1, 2)
    expected = {"folder": "wrong-abs", "status": "wrong", "operators": ["Abs"], "count": 2}
    assert report["findings"][0].items() >= {**expected, "seed": 42}.items()


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"count": 0}, "--count must be"),
        ({"max_time": float("nan")}, "--max-time must be"),
        ({"nodes": 10**6}, "--nodes must be"),
        ({"opset": 3}, "--opset must be"),
        ({"operators": "conv"}, "Did you mean 'Conv'"),
        ({"operators": "Random*"}, "not certain"),
        ({"operators": "Gelu", "opset": 13}, "no model can be made"),
        ({"dtypes": "float33"}, "float33"),
        ({"options": ["optimize=none"]}, "need --runtime"),
    ],
)
def test_bad_choices_are_refused_before_anything_is_written(tmp_path, choices, message):
    with pytest.raises(ForgeError, match=message):
        fuzz_models(tmp_path / "out", **choices)
    assert not (tmp_path / "out").exists()


def test_the_index_never_describes_a_case_that_was_replaced(tmp_path):
    fuzz_models(tmp_path, count=2, seed=1, **UNARY)
    folder = CorpusFolder(tmp_path)
    folder.add(0, corpus_case(2, 0, chosen_settings(3, "Exp", 17, "float32")))
    (killed_now,) = onnxforge.test(tmp_path, "reference", cases="0").runtimes[0].cases
    assert (killed_now.status, "Exp" in killed_now.operators) == ("pass", True)
    folder.close()
    assert json.loads((tmp_path / "onnxforge.json").read_text())["models"].keys() == {"0", "1"}
