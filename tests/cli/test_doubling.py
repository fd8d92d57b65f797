"""Calls or ranks that double at each step get an answer or a refusal from every command."""

import onnx
import pytest

LIMIT = "unfold to more than the limit of"
VARIABLE = "ONNXFORGE_MAX_CALLED_NODES"


def doubling(path, levels):
    header = '<domain: "l", opset_import: ["" : 21, "l" : 1]>'
    functions = f"{header} f0 (a) => (b) {{ b = Relu(a) }}" + "".join(
        f"{header} f{n + 1} (a) => (b) {{ t = l.f{n}(a) b = l.f{n}(t) }}" for n in range(levels)
    )
    main = '<ir_version: 10, opset_import: ["" : 21, "l" : 1]> g (float[2] x) => (float[2] y)'
    onnx.save(onnx.parser.parse_model(f"{main} {{ y = l.f{levels}(x) }} {functions}"), path)
    return path


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("test MODEL --runtime reference", 2),
        ("reduce MODEL --runtime reference -o OUT", 2),
        ("diff MODEL MODEL --run --runtime reference", 2),
        ("strip-weights MODEL --scrub all -o OUT", 2),
        ("validate MODEL --run", 0),
    ],
)
def test_what_would_unfold_the_calls_states_the_limit(forge, tmp_path, command, status):
    words = {"MODEL": doubling(tmp_path / "m.onnx", 40), "OUT": tmp_path / "out.onnx"}
    result = forge(*(words.get(word, word) for word in command.split()))
    said = result.stdout + result.stderr
    limit = "2,000,820" if command.startswith("strip-weights") else "200,820"
    assert (result.status, f"{LIMIT} {limit} nodes" in said, VARIABLE in said) == (
        status,
        True,
        True,
    )
    assert not words["OUT"].exists()


@pytest.mark.parametrize("command", [["fix"], ["extract", "--to", "y"]])
def test_what_need_not_unfold_them_answers(forge, tmp_path, command):
    model = doubling(tmp_path / "m.onnx", 40)
    assert forge(*command, model, "-o", tmp_path / "out.onnx").status == 0
    assert len(onnx.load(tmp_path / "out.onnx").functions) == 41


@pytest.mark.parametrize(
    ("limit", "status", "words"),
    # It has 16 nodes, which unfold to 128 operators and 254 calls.
    [("221", 2, f"{LIMIT} 381 nodes"), ("222", 0, ""), ("many", 2, "must be a whole number")],
)
def test_the_environment_sets_the_limit(forge, tmp_path, monkeypatch, limit, status, words):
    monkeypatch.setenv(VARIABLE, limit)
    model = doubling(tmp_path / "m.onnx", 7)
    result = forge("diff", model, model, "--run", "--runtime", "reference")
    assert (result.status, words in result.stderr) == (status, True)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("test MODEL --runtime reference", 2, "more than 1,024 axes"),
        ("reduce MODEL --runtime reference -o OUT", 2, "more than 1,024 axes"),
        ("diff MODEL MODEL --run --runtime reference", 2, "more than 1,024 axes"),
        ("validate MODEL --run", 0, "it was not run: a value has more than 1,024 axes"),
        ("break MODEL --all -o OUT", 0, "type-mismatch"),
    ],
)
def test_ranks_that_double(forge, tmp_path, command, status, words):
    steps = 12 if command.startswith("break") else 40  # It tries each fault at each node.
    chain = " ".join(f"v{n + 1} = Gather(v{n}, v{n})" for n in range(steps))
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    text = f"{header} g (int64[1,1] v0) => (int64 y) {{ {chain} y = Size(v{steps}) }}"
    paths = {"MODEL": tmp_path / "m.onnx", "OUT": tmp_path / "out"}
    onnx.save(onnx.parser.parse_model(text), paths["MODEL"])
    result = forge(*(paths.get(word, word) for word in command.split()))
    assert (result.status, words in result.stdout + result.stderr) == (status, True)
