import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxforge import show_model
from tests.model.helpers import adder, model_of, save_external, tensors_everywhere, vector

HOSTILE = 'a"]\n::error::x \x1b[2J <b>[red]`#quot;%%{init}'


@pytest.fixture
def show(forge, tmp_path):
    def run(proto, *arguments):
        onnx.save(proto, tmp_path / "m.onnx")
        outcome = forge("show", tmp_path / "m.onnx", *arguments)
        assert (outcome.status, outcome.stderr) == (0, "")
        return outcome

    return run


def chain(length, bad_at=()):
    """Relu after Relu, but for some nodes that lack an input."""
    nodes = [
        helper.make_node("Add" if i in bad_at else "Relu", [f"t{i}"], [f"t{i + 1}"], f"step{i}")
        for i in range(length)
    ]
    return model_of(nodes, [vector("t0")], [vector(f"t{length}")])


def test_the_summary_counts_operators_and_weights_everywhere(show):
    summary = show(tensors_everywhere(), "--json").json
    assert summary["operators"] == {"Constant": 5, "If": 1, "x.Many": 1}
    assert summary["weights"] == [
        {"dtype": "float32", "tensors": 14, "bytes": 14 * 2048},
        {"dtype": "int64", "tensors": 2, "bytes": 2 * 4096},
        {"dtype": "float64", "tensors": 1, "bytes": 4096},
    ]
    assert summary["outputs"] == [{"name": "y", "type": "float32[512]"}]
    assert (summary["ir_version"], summary["opsets"]) == (10, {"ai.onnx": 18})
    assert summary["sparse_tensors"] == ["sparse", "s"]


def test_sparse_and_stripped_weights_are_named(show):
    half = np.tile(np.array([[1], [0], [2], [0]], np.float32), (1, 4))
    gone = TensorProto(
        name="gone", dims=[4, 4], data_type=1, raw_data=b"", doc_string="TRT_WEIGHTLESS/"
    )
    weights = [
        numpy_helper.from_array(half, "half"),
        numpy_helper.from_array(half + 1, "full"),
        gone,
    ]
    nodes = [helper.make_node("MatMul", ["x", w.name], [f"{w.name}_y"]) for w in weights]
    summary = show(model_of(nodes, [vector("x", 4)], [], weights), "--json").json
    assert (summary["sparse"], summary["stripped"]) == (["half"], ["gone"])


def test_the_text_gives_the_graph_without_payloads(show):
    text = show(tensors_everywhere()).stdout
    assert "y = If(cond)  # choose\n    else_branch 'branch' {\n      weight in_branch:" in text
    assert "function local.F(@default=float32[512] crc32:" in text
    assert len(text) < 2500


@pytest.mark.parametrize(
    "values",
    [
        ([0.5] * 20, [0.5] * 19 + [1.0]),
        ("a" * 100, "a" * 99 + "b"),
        (["a" * 100], ["a" * 99 + "b"]),
        [helper.make_tensor("", TensorProto.STRING, [2], s) for s in (["ab", "c"], ["a", "bc"])],
    ],
)
def test_a_change_in_what_the_text_leaves_out_still_changes_it(show, values):
    before, after = (show(model_of([helper.make_node("Op", [], ["y"], k=v)])) for v in values)
    assert before.stdout != after.stdout


def test_missing_external_data_does_not_change_the_text(forge, tmp_path):
    path = save_external(adder(), tmp_path / "m.onnx")
    whole = forge("show", path)
    (tmp_path / "m.data").unlink()
    assert forge("show", path) == whole
    assert "weight a: float32[512] in 'm.data'" in whole.stdout


def test_git_shows_a_changed_weight_through_textconv(tmp_path):
    def git(*arguments):
        textconv = f"diff.onnx.textconv={sys.executable} -m onnxforge show"
        command = ["git", "-c", textconv, *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    (tmp_path / ".gitattributes").write_text("*.onnx diff=onnx\n")
    model = adder()
    onnx.save(model, tmp_path / "m.onnx")
    git("init")
    git("add", ".")
    model.graph.initializer[1].CopyFrom(adder(seed=1).graph.initializer[1])
    onnx.save(model, tmp_path / "m.onnx")
    changed = re.findall(r"^[-+] +(.*) crc32", git("diff").stdout, re.MULTILINE)
    assert changed == ["weight b: float32[512]"] * 2


def test_the_flowchart_marks_the_faulty_node_alone(show):
    assert show(chain(2, bad_at=[1]), "--format", "mermaid").stdout.splitlines()[:8] == [
        "flowchart TD",
        '  n0(["t0<br>float32#91;512#93;"])',
        '  n1["Relu<br>step0"]',
        '  n2["Add<br>step1<br>error#58; wrong-input-count"]:::fault',
        '  n3(["t2<br>float32#91;512#93;"])',
        "  n0 --> n1",
        "  n1 --> n2",
        "  n2 --> n3",
    ]


def test_a_large_flowchart_is_cut_down_to_its_faults(show):
    text = show(chain(1000, bad_at=[300, 700]), "--format", "mermaid").stdout
    steps = [int(step) for step in re.findall(r"step(\d+)", text)]
    assert steps == [*range(297, 304), *range(697, 704)]
    assert "986 more nodes not shown" in text


def test_faults_of_a_subgraph_a_weight_and_the_model_are_drawn(show):
    branch = helper.make_graph(
        [helper.make_node("Add", ["a"], ["r"], "in")], "b", [], [vector("r")]
    )
    model = adder()
    model.graph.name = ""
    model.graph.initializer[1].raw_data = b"short"
    model.graph.input.append(helper.make_tensor_value_info("c", TensorProto.BOOL, []))
    model.graph.node.append(helper.make_node("If", ["c"], ["z"], "pick", then_branch=branch))
    text = show(model, "--format", "mermaid").stdout
    assert '["pick/then#95;branch"]' in text
    for box in (
        '"Add<br>in<br>error#58; wrong-input-count"',
        '"b<br>float32#91;512#93;<br>error#58; payload-too-short"',
        '"the model<br>error#58; empty-graph-name"',
    ):
        assert box in text


def test_names_stay_text(show):
    model = chain(1)
    model.graph.node[0].name = model.graph.node[0].output[0] = HOSTILE
    text = show(model).stdout
    assert "\x1b" not in text
    assert "\n::" not in text
    assert "<b>[red]" in text
    (box,) = [
        line for line in show(model, "--format", "mermaid").stdout.split("\n") if "Relu" in line
    ]
    assert re.fullmatch(r'  n1\["Relu<br>[\w #;,./-]*"\]', box)


def test_onnxtxt_is_read_back_by_onnx_and_says_what_it_loses(forge, tmp_path):
    model = adder(count=2, names=["a"])
    model.graph.node[0].doc_string = "lost"
    onnx.save(model, tmp_path / "m.onnx")
    text = forge("show", tmp_path / "m.onnx", "--format", "onnxtxt").stdout
    assert text.startswith("# This text loses or changes: node doc_string\n")
    [again] = onnx.parser.parse_model(text).graph.initializer
    expected = numpy_helper.to_array(model.graph.initializer[0])
    np.testing.assert_allclose(numpy_helper.to_array(again), expected, rtol=1e-5)
    assert show_model(model, "onnxtxt") + "\n" == text
