"""strip-weights, restore-weights and sparsify, as a script sees them."""

import codecs
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.weights.helpers import is_lively, matmul, model, node, normal, run, save_external

NAMES = ["enc.0.weight", "enc.1.weight", "head[0].größe"]


@pytest.fixture(autouse=True)
def three_layers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [node("MatMul", f"x{i or ''} {name}", f"x{i + 1}") for i, name in enumerate(NAMES)]
    weights = {name: normal(name, 8, 8) for name in NAMES} | {"shape": np.array([4, 4])}
    onnx.save(model([*nodes, node("Reshape", "x3 shape")], weights), "m.onnx")


def named(outcome, action):
    return [tensor["name"] for tensor in outcome.json["tensors"] if tensor["action"] == action]


def test_a_model_is_stripped_and_restored_to_one_that_runs(forge):
    stripped = forge("strip-weights", "m.onnx", "-o", "s.onnx")
    assert stripped.status == 0
    assert "Stripped: 3 tensors, 768 B" in stripped.stdout
    assert "shape" in stripped.stdout.partition("Kept: 1 tensor")[2]
    restored = forge("restore-weights", "s.onnx", "-o", "r.onnx", "--seed", 3, "--json")
    assert named(restored, "restored") == NAMES
    assert is_lively(run("r.onnx"))


def test_json_has_the_fields_of_the_contract(forge):
    document = forge("sparsify", "m.onnx", "-o", "p.onnx", "--json").json
    first = document["tensors"][0]
    assert document["format"] == 1
    assert list(first)[:4] == ["name", "action", "reason", "bytes"]
    assert (first["action"], first["bytes"]) == ("pruned", 256)
    assert 0.5 < first["energy"] < 1


def test_the_table_is_short_unless_asked(forge):
    nodes = [node("MatMul", f"x w{i}", f"y{i}") for i in range(30)]
    onnx.save(model(nodes, {f"w{i}": normal("w", 8, 1 + i) for i in range(30)}), "m.onnx")
    short = forge("sparsify", "m.onnx", "-o", "p.onnx").stdout
    assert short.count("2:4 along axis 0") == 10
    assert "w29" in short
    assert forge("sparsify", "m.onnx", "-o", "p.onnx", "-v").stdout.count("2:4 along axis 0") == 30


def test_check_answers_with_its_exit_status(forge):
    dense = forge("sparsify", "m.onnx", "--check", "--json")
    assert (dense.status, named(dense, "dense")) == (1, NAMES)
    assert forge("sparsify", "m.onnx", "-o", "m.onnx", "--pattern", "4:8").status == 0
    assert forge("sparsify", "m.onnx", "--check", "--pattern", "4:8").status == 0
    assert forge("sparsify", "m.onnx", "--check", "--pattern", "1:8").status == 1
    nothing = forge("sparsify", "m.onnx", "--check", "--pattern", "2:5")
    assert nothing.status == 1
    assert "no weight is eligible" in nothing.stderr


@pytest.mark.parametrize("command", ["strip-weights", "sparsify", "restore-weights"])
def test_a_second_run_changes_nothing_and_says_so(forge, tmp_path, command):
    forge(command, "m.onnx", "-o", "once.onnx")
    again = forge(command, "once.onnx", "-o", "twice.onnx")
    assert again.status == 0
    assert "warning: once.onnx: nothing was" in again.stderr
    assert (tmp_path / "once.onnx").read_bytes() == (tmp_path / "twice.onnx").read_bytes()


def test_quiet_prints_nothing(forge):
    outcome = forge("strip-weights", "m.onnx", "-o", "s.onnx", "-q", "--exclude", "nothing")
    assert (outcome.status, outcome.stdout, outcome.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("filters", "touched"),
    [
        (["--include", "enc.*"], NAMES[:2]),
        (["--include", "enc.*", "--exclude", "*.1.*"], NAMES[:1]),
        (["--exclude", NAMES[2], "--exclude", NAMES[0]], NAMES[1:2]),
    ],
)
@pytest.mark.parametrize(
    ("command", "action"), [("sparsify", "pruned"), ("strip-weights", "stripped")]
)
def test_filters_take_names_and_globs(forge, command, action, filters, touched):
    assert named(forge(command, "m.onnx", "-o", "o.onnx", "--json", *filters), action) == touched


LIST = f"\r\n  {NAMES[0]}\t \r\n\r\n{NAMES[2]}"


@pytest.mark.parametrize(
    "content",
    [
        LIST.encode(),
        LIST.replace("\n", "").encode(),
        LIST.lstrip().encode("utf-8-sig"),
        LIST.encode("utf-16"),
        codecs.BOM_UTF16_BE + LIST.encode("utf-16-be"),
    ],
)
def test_an_exclude_list_works_as_editors_save_it(forge, tmp_path, content):
    (tmp_path / "keep.txt").write_bytes(content)
    outcome = forge("sparsify", "m.onnx", "-o", "o.onnx", "--json", "--exclude-list", "keep.txt")
    assert named(outcome, "pruned") == NAMES[1:2]
    assert "warning" not in outcome.stderr


def test_an_empty_exclude_list_gets_a_warning(forge, tmp_path):
    (tmp_path / "keep.txt").write_text("\n")
    outcome = forge("sparsify", "m.onnx", "-o", "o.onnx", "--exclude-list", "keep.txt")
    assert "keep.txt: the list is empty" in outcome.stderr


def test_a_model_on_standard_output_has_no_table_after_it(forge, tmp_path):
    forge("strip-weights", "m.onnx", "-o", "s.onnx")
    command = [sys.executable, "-m", "onnxforge", "strip-weights", "m.onnx", "-o", "/dev/stdout"]
    assert subprocess.check_output(command) == (tmp_path / "s.onnx").read_bytes()


def test_a_name_that_matches_nothing_gets_the_nearest(forge):
    outcome = forge("strip-weights", "m.onnx", "-o", "o.onnx", "--exclude", "enc.1.wieght")
    assert outcome.status == 0
    assert "'enc.1.wieght' matches no tensor. Did you mean 'enc.1.weight'?" in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sparsify s.onnx -o o.onnx", "s.onnx: the model is stripped"),
        ("sparsify s.onnx --check", "run restore-weights first"),
        ("sparsify m.onnx", "either -o OUT"),
        ("sparsify m.onnx -o o.onnx --check", "either -o OUT"),
        *(
            (f"sparsify m.onnx -o o.onnx --pattern {p}", "N:M")
            for p in ("4:2", "0:4", "4:4", "2", "a:b")
        ),
        ("sparsify m.onnx -o o.onnx --exclude-list no.txt", "no.txt: cannot read"),
        ("sparsify lost.onnx -o o.onnx", "lost.onnx.data"),
        ("strip-weights lost.onnx -o o.onnx", "lost.onnx.data"),
        ("strip-weights no.onnx -o o.onnx", "no.onnx: cannot read"),
        ("restore-weights s.onnx -o o.onnx --max-size 500", "the limit is 500 B"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(forge, tmp_path, arguments, message):
    forge("strip-weights", "m.onnx", "-o", "s.onnx")
    save_external(matmul(), tmp_path / "lost.onnx")
    (tmp_path / "lost.onnx.data").unlink()
    outcome = forge(*arguments.split())
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr
    assert not (tmp_path / "o.onnx").exists()


def test_a_text_format_that_would_lose_the_markers_says_so(forge):
    assert "cannot be restored" in forge("strip-weights", "m.onnx", "-o", "s.onnxtxt").stderr
    forge("strip-weights", "m.onnx", "-o", "s.json")
    assert named(forge("restore-weights", "s.json", "-o", "r.onnx", "--json"), "restored") == NAMES


def test_stripping_in_place_says_where_the_weights_still_are(forge, tmp_path):
    save_external(matmul(), tmp_path / "x.onnx")
    assert "warning" not in forge("sparsify", "x.onnx", "-o", "x.onnx").stderr
    assert "warning" not in forge("strip-weights", "x.onnx", "-o", "s.onnx").stderr
    outcome = forge("strip-weights", "x.onnx", "-o", "x.onnx")
    assert outcome.stderr.count("x.onnx.data still holds the old weights") == 1
    assert (tmp_path / "x.onnx.data").exists()


@pytest.mark.parametrize("command", ["strip-weights", "sparsify"])
def test_filters_that_leave_nothing_are_named_as_the_cause(forge, command):
    outcome = forge(command, "m.onnx", "-o", "o.onnx", "--exclude", "*")
    assert "among the tensors that were chosen" in outcome.stderr
