import json
from xml.etree import ElementTree

import onnx
import pytest

from tests.validation.helpers import model

SOUND = "g (float[n] x, float[3] w) => (float[3] y) { [add] y = Add(x, w) }"
BROKEN = SOUND.replace("float[n]", "float[2]")
WASTEFUL = "g (float[2] x, float e) => (float[2] y) { y = Neg(x) }"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write_model(name, source):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model(source) if isinstance(source, str) else source, tmp_path / name)
        return name

    return write_model


def write_index(folder, expect):
    entries = {name: {"files": {name: "0"}, "expect": items} for name, items in expect.items()}
    (folder / "onnxforge.json").write_text(json.dumps({"format": 1, "models": entries}))


def verdicts(outcome):
    return {entry["path"]: entry["passed"] for entry in outcome.json["models"]}


def test_the_text_gives_the_verdict_the_place_and_the_values(forge, write):
    assert forge("validate", write("ok.onnx", SOUND)).stdout == "ok.onnx: valid\n"
    outcome = forge("validate", write("bad.onnx", BROKEN))
    verdict, headline, message = outcome.stdout.splitlines()
    assert (outcome.status, verdict) == (1, "bad.onnx: invalid, 1 error")
    assert headline == "error[shape-mismatch]: Add 'add' in main"
    assert "float32[2]" in message and "float32[3]" in message


def test_the_json_follows_the_contract(forge, write):
    document = forge("validate", write("m.onnx", BROKEN), "--json").json
    (entry,) = document["models"]
    (finding,) = entry["findings"]
    assert document["format"] == 1
    assert [entry[key] for key in ("path", "valid", "runs", "passed")] == [
        "m.onnx",
        False,
        None,
        False,
    ]
    assert finding == {
        "rule": "shape-mismatch",
        "severity": "error",
        "message": finding["message"],
        "node": "add",
        "tensor": None,
        "graph": "main",
        "fixable": False,
    }


@pytest.mark.parametrize(
    ("source", "flags", "status"),
    [
        (BROKEN, ["--expect", "shape-mismatch@add"], 0),
        (BROKEN, ["--expect", "shape-mismatch@other"], 1),
        (SOUND, ["--expect", "shape-mismatch"], 1),
        (BROKEN, ["--ignore", "shape-mismatch"], 0),
        (WASTEFUL, [], 0),
        (WASTEFUL, ["--strict"], 1),
        (WASTEFUL, ["--strict", "--ignore", "unused-input"], 0),
        (SOUND, ["--input-shapes", "x:[1]", "--input-shapes", "w:[ 3 ]"], 0),
        (SOUND, ["--input-shapes", "x:[2]"], 1),
    ],
)
def test_the_flags_decide_the_exit_status(forge, write, source, flags, status):
    assert forge("validate", write("m.onnx", source), *flags).status == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.onnx"], "gone.onnx"),
        (["m.onnx", "--ignore", "dead-nodes"], "Did you mean 'dead-node'"),
        (["m.onnx", "--input-shapes", "x=1,3"], "NAME:[1,3]"),
        (["m.onnx", "--input-shapes", "x:[-1]"], "NAME:[1,3]"),
        (["m.onnx", "--input-shapes", "xx:[1]"], "Did you mean 'x'"),
        (["m.onnx", "n.onnx", "--input-shapes", "xx:[1]"], "Did you mean 'x'"),
        (["m.onnx", "--input-shapes", "x:[1]", "w:[3]"], "again for each input"),
        (["m.onnx", "--json", "--format", "junit"], "give one"),
        (["m.onnx", "-o", "./m.onnx"], "would replace a model"),
        (["m.onnx", "--inputs", "n.onnx", "-o", "./n.onnx"], "would replace the inputs"),
        (["empty"], "no .onnx"),
    ],
)
def test_what_cannot_be_tried_is_exit_2(forge, write, tmp_path, arguments, message):
    write("m.onnx", SOUND), write("n.onnx", SOUND)
    (tmp_path / "empty").mkdir()
    outcome = forge("validate", *arguments)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr


def test_a_folder_is_searched_and_no_file_stops_the_rest(forge, write, tmp_path):
    write("d/a.onnx", SOUND), write("d/sub/z.onnxtxt", SOUND), write("d/.venv/m.onnx", BROKEN)
    (tmp_path / "d/junk.ONNX").write_text("hello")
    assert forge("validate", "d").status == 1
    (tmp_path / "d/link.onnx").symlink_to("nowhere")
    outcome = forge("validate", "d", "--json")
    assert outcome.status == 2
    assert list(verdicts(outcome).items()) == [
        ("d/a.onnx", True),
        ("d/junk.ONNX", False),
        ("d/link.onnx", False),
        ("d/sub/z.onnxtxt", True),
    ]


def test_an_index_says_which_errors_each_model_should_have(forge, write, tmp_path):
    write("d/sub/meant.onnx", BROKEN), write("d/mended.onnx", SOUND), write("d/new.onnx", BROKEN)
    expect = [{"rule": "shape-mismatch", "node": "add"}]
    write_index(tmp_path / "d", {"sub/meant.onnx": expect, "mended.onnx": expect, "gone.onnx": []})
    outcome = forge("validate", "d", "--json")
    assert verdicts(outcome) == {
        "d/mended.onnx": False,
        "d/new.onnx": False,
        "d/sub/meant.onnx": True,
    }
    assert "gone.onnx" in outcome.stderr
    assert verdicts(forge("validate", ".", "--json"))["d/sub/meant.onnx"]
    assert forge("validate", "d/sub").status == 0
    assert forge("validate", "d/sub/meant.onnx").status == 1
    assert "expected shape-mismatch@add, which was not found" in forge("validate", "d").stdout


def test_an_input_shape_applies_to_the_models_that_have_the_input(forge, write):
    write("a.onnx", SOUND), write("b.onnx", SOUND.replace("x", "other"))
    outcome = forge("validate", ".", "--input-shapes", "x:[2]", "--json")
    assert verdicts(outcome) == {"a.onnx": False, "b.onnx": True}


def test_quiet_leaves_only_what_fails(forge, write):
    assert forge("validate", write("ok.onnx", WASTEFUL), "-q").stdout == ""
    write("bad.onnx", BROKEN)
    text = forge("validate", ".", "-q").stdout
    assert "shape-mismatch" in text and "ok.onnx" not in text


def test_a_flood_of_one_warning_is_counted_in_text_and_whole_in_json(forge, write):
    dead = " ".join(f"t{i} = Neg(x)" for i in range(25))
    write("m.onnx", f"g (float x) => (float y) {{ y = Abs(x) {dead} }}")
    assert "15 more of dead-node" in forge("validate", "m.onnx").stdout
    assert len(forge("validate", "m.onnx", "--json").json["models"][0]["findings"]) == 25


@pytest.fixture
def awkward_name(write):
    proto = model(BROKEN)
    proto.graph.node[0].name = "a\n::error::100% <b>&\x1b[31m\uffff"
    return write("a,b:c.onnx", proto)


def test_github_gets_one_annotation_for_each_finding(forge, awkward_name):
    annotation, summary = forge("validate", awkward_name, "--format", "github").stdout.splitlines()
    assert annotation.startswith("::error file=a%2Cb%3Ac.onnx,title=shape-mismatch::Add 'a%0A")
    assert "100%25" in annotation and "\x1b" not in annotation
    assert summary == "1 model: 0 passed, 1 failed"


def test_junit_is_well_formed_whatever_the_names(forge, write, awkward_name, tmp_path):
    write("ok.onnx", WASTEFUL)
    outcome = forge("validate", ".", "--format", "junit", "-o", "out/report.xml")
    assert (outcome.status, outcome.stdout) == (1, "")
    suite = ElementTree.parse(tmp_path / "out/report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    failed, passed = suite
    assert "::" not in (tmp_path / "out/report.xml").read_text()
    assert "::error::100% <b>&" in failed.find("failure").text
    assert passed.find("failure") is None and "unused-input" in passed.find("system-out").text


def test_a_name_cannot_add_a_line_or_an_escape_to_the_text(forge, awkward_name):
    text = forge("validate", awkward_name).stdout
    assert len(text.splitlines()) == 3 and "\x1b" not in text


def test_run_gives_its_own_verdict_for_each_model(forge, write, tmp_path):
    write("sound.onnx", SOUND)
    write("meant.onnx", BROKEN)
    write_index(tmp_path, {"meant.onnx": [{"rule": "shape-mismatch", "node": None}]})
    write("custom.onnx", "g (float x) => (float y) { y = local.Magic(x) }")
    write("new.onnx", model(SOUND, opsets='"": 999'))
    write(
        "fails.onnx",
        """g (float[2] x) => (float[3] y) <int64[1] three = {3}, float zero = {0}> {
            z = Mul(x, zero)  z2 = Cast <to = 9> (z)  none = Compress(x, z2)
            y = Reshape(none, three) }""",
    )
    stripped = model("g () => (float y) <float w = {1}> { y = Neg(w) }")
    stripped.graph.initializer[0].MergeFrom(
        onnx.TensorProto(raw_data=b"", doc_string="TRT_WEIGHTLESS/")
    )
    write("stripped.onnx", stripped)
    entries = {
        entry["path"]: entry for entry in forge("validate", ".", "--run", "--json").json["models"]
    }

    def told(name):
        entry = entries[f"{name}.onnx"]
        rules = [f["rule"] for f in entry["findings"] if f["rule"].startswith("run")]
        return entry["valid"], entry["runs"], entry["passed"], *rules

    assert told("sound") == (True, True, True)
    assert told("meant") == (False, False, True, "runtime-load-failed")
    assert told("custom") == (True, False, False, "runtime-unsupported")
    assert told("new") == (False, False, False, "runtime-too-new")
    assert told("fails") == (True, False, False, "runtime-run-failed")
    assert told("stripped") == (True, None, True, "run-skipped")
    assert entries["fails.onnx"]["findings"][0]["node"] == "Reshape#3"


def test_a_run_that_never_ends_is_a_finding(forge, write):
    endless = """g (float x) => (float y) <bool yes = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool go, float a) => (bool on, float c) {
            on = Identity(go)  c = Neg(a) }> }"""
    outcome = forge("validate", write("m.onnx", endless), "--run", "--time-limit", "1")
    assert outcome.status == 1
    assert "runtime-timed-out" in outcome.stdout
