"""`reduce` on failures whose cause is planted, so that the right result is known."""

import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import onnxforge
from onnxforge.backends.choice import choose_runtime
from onnxforge.backends.reference import Evaluator
from onnxforge.model import Model, walk
from onnxforge.model.outline import Outline
from onnxforge.reduce import shared_weights
from onnxforge.reduce.shrinking import shrink
from onnxforge.reduce.symptoms import MessageLikeness
from tests.processes import Child
from tests.reduce import runtimes

HEAD = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>\n'


def chain(*operators):
    last = len(operators)
    nodes = "\n".join(f"[n{i}] v{i + 1} = {op}(v{i})" for i, op in enumerate(operators))
    return parser.parse_model(f"{HEAD}g (float[3,4] v0) => (float[3,4] v{last}) {{ {nodes} }}")


def nodes_of(model):
    return [node for scope in walk.scopes(model) for node in scope.body.node]


def names_in(model):
    return sorted(node.name for node in nodes_of(model))


def needing(*names, before=lambda path: None):
    """A runtime that fails while these nodes are there."""

    def load(path):
        before(path)
        if set(names) <= set(names_in(onnx.load(path, load_external_data=False))):
            raise RuntimeError("planted")
        raise NotImplementedError

    return load


def planted(changes):
    """The reference, with the results of some operators changed."""

    def load(path):
        evaluator = Evaluator(Model(onnx.load(path)))
        evaluator.hook = lambda _, node, __, out: (
            [changes[node.op_type](out[0])] if node.op_type in changes else None
        )
        return evaluator.run

    return load


def run_repro(folder):
    """Run the script from elsewhere, where onnxforge cannot be imported."""
    code = "import runpy, sys; sys.modules['onnxforge'] = None; runpy.run_path(sys.argv[1])"
    command = [sys.executable, "-c", code, folder / "repro.py"]
    return subprocess.run(command, cwd=folder.parent, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("guilty", [("n60", "n61", "n62"), ("n11", "n117")])
def test_finds_the_nodes_in_few_valid_checks_and_none_twice(tmp_path, guilty):
    log = tmp_path / "log"

    def record(path):
        onnx.checker.check_model(path, full_check=True)
        data = Path(path).read_bytes()
        with log.open("a") as file:
            print(hashlib.sha256(data).hexdigest(), file=file)

    model = chain(*["Relu", "Neg", "Sigmoid"] * 44)
    found = onnxforge.reduce_model(model, tmp_path / "out", runtime=needing(*guilty, before=record))
    assert names_in(onnx.load(tmp_path / "out/model.onnx")) == sorted(guilty)
    runs = log.read_text().split()
    assert len(runs) == found.checks <= 40
    # The original runs three times, and the last step changes only the inputs.
    assert len(set(runs)) == len(runs) - 3
    assert (found.nodes_before, found.status) == (132, "error")


CONTROL_FLOW = """
g (float[3,4] x, int64 n) => (float[3,4] y) <bool yes = {1}> {
  a = Abs(x)
  y = If(yes) <then_branch = t () => (float[3,4] u) {
      s = SequenceConstruct(a, x)
      turns = Constant<value_int = 3>()
      u = Loop(turns, yes, a) <body = b (int64 i, bool c, float[3,4] h) => (bool d, float[3,4] k) {
          d = Identity(c)
          zero = Constant<value_int = 0>()
          item = SequenceAt(s, zero)
          sum = Add(h, item)
          k = local.F<alpha = 0.5>(sum)
      }>
    }, else_branch = e () => (float[3,4] w) { m = Neg(a) [other] w = Exp(m) }>
}
<domain: "local", opset_import: ["" : 18]>
F <alpha> (p) => (q) { [leaky] a = LeakyRelu<alpha: float = @alpha>(p) [guilty] q = Tanh(a) }
"""


@pytest.mark.parametrize(
    ("runtime", "left"),
    [
        (planted({"Tanh": np.negative}), "guilty"),
        (needing("leaky"), "leaky"),
        (needing("other"), "other"),
    ],
)
def test_leaves_branches_loops_and_functions(tmp_path, runtime, left):
    model = parser.parse_model(HEAD + CONTROL_FLOW)
    found = onnxforge.reduce_model(model, tmp_path, runtime=runtime)
    assert names_in(found.model) == [left]
    onnx.checker.check_model(found.model, full_check=True)


def test_empties_a_loop_that_must_stay(tmp_path):
    model = parser.parse_model(HEAD + CONTROL_FLOW)
    next(node for node in nodes_of(model) if node.op_type == "Loop").name = "loop"
    found = onnxforge.reduce_model(model, tmp_path, runtime=needing("loop"))
    assert names_in(found.model) == ["loop"]
    onnx.checker.check_model(found.model, full_check=True)


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ({"Neg": lambda y: y * np.float32(1.002), "Tanh": np.negative}, "Tanh"),
        # Here a small error grows into a gross one, and is still the cause.
        ({"Neg": lambda y: y * np.float32(1.01)}, "Neg"),
    ],
)
def test_keeps_the_cause_of_the_error_and_not_noise(changes, left):
    model = parser.parse_model(
        HEAD
        + """g (float[9] x) => (float[9] y) <float k = {100}> {
          a = Neg(x) b = Mul(a, k) c = Sin(b) d = Tanh(c) e = Relu(d) y = Abs(e) }"""
    )
    inputs = {"x": np.linspace(-1, 1, 9, dtype=np.float32)}
    with choose_runtime(planted(changes)).runner() as runner:
        found = shrink(Model(model), inputs, runner)
    assert [node.op_type for node in found.model.proto.graph.node] == [left]
    assert found.verdict.status == "wrong"


def test_keeps_the_message(tmp_path):
    def load(path):
        found = {node.op_type: node.name for node in onnx.load(path).graph.node}
        if "Exp" in found and "Neg" in found:
            raise RuntimeError(f"cannot fuse {found['Exp']} in {path}")
        raise RuntimeError("the graph is too small")

    found = onnxforge.reduce_model(chain("Neg", *["Abs"] * 6, "Exp"), tmp_path, runtime=load)
    assert names_in(found.model) == ["n0", "n7"]


@pytest.mark.parametrize(
    ("other", "is_alike"),
    [
        ("Neg node 'n1' in /b/m.onnx: bad shape [1] (exit status 3)", True),
        ("Abs node 'n0' in /a/m.onnx: bad shape [3,4] (exit status 3)", False),
        ("Neg node 'n0' in /a/m.onnx: bad stride [3,4] (exit status 3)", False),
        ("Neg node 'n0' in /a/m.onnx: bad shape [3,4] (exit status 4)", False),
    ],
)
def test_like_messages(other, is_alike):
    likeness = MessageLikeness(Outline.of(chain("Neg", "Abs")))
    first = "Neg node 'n0' in /a/m.onnx: bad shape [3,4] (exit status 3)"
    assert likeness.are_alike(first, other) == is_alike


def test_reduces_an_invalid_model_with_an_unknown_operator(tmp_path):
    model = chain("Abs", "local.Mystery", "Neg", "Exp", "Relu", "Abs")
    model.graph.node[3].input[0] = "nowhere"
    found = onnxforge.reduce_model(model, tmp_path, runtime=needing("n3", "n5"))
    assert names_in(found.model) == ["n3", "n5"]
    assert "invalid" in found.warnings[0]


def test_says_that_a_failure_is_flaky(tmp_path):
    runs = iter(range(10**6))

    def sometimes(_):
        if next(runs) % 2:
            raise NotImplementedError

    runtime = needing("n2", before=sometimes)
    found = onnxforge.reduce_model(chain(*["Neg"] * 8), tmp_path, runtime=runtime)
    assert found.flaky and "2 of 3" in found.warnings[0]
    assert names_in(found.model) == ["n2"]


def test_max_time_ends_a_check_and_keeps_the_best(tmp_path):
    def hang_when_small(path):
        if len(onnx.load(path).graph.node) < 8:
            time.sleep(60)

    runtime = needing("n0", before=hang_when_small)
    found = onnxforge.reduce_model(chain(*["Neg"] * 16), tmp_path, runtime=runtime, max_time=2)
    assert (found.finished, found.status) == (False, "error")
    assert len(onnx.load(tmp_path / "model.onnx").graph.node) == found.nodes >= 8


def test_large_weights_are_written_once_and_the_best_is_always_there(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_weights, "_LEAST_SHARED_BYTES", 2**13)
    model, out, log = chain(*["Add"] * 12), tmp_path / "out", tmp_path / "log"
    for number, node in enumerate(model.graph.node):
        weight = np.full((256, 3, 4), number, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{number}"))
        node.input.append(f"w{number}")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("v12", 1, [256, 3, 4]))

    def record(path):
        if out.exists():
            onnx.checker.check_model(out / "model.onnx")
            with log.open("a") as file:
                print(os.path.getsize(path), file=file)

    found = onnxforge.reduce_model(model, out, runtime=needing("n2", "n9", before=record))
    assert max(map(int, log.read_text().split())) < 2**13
    assert (found.nodes, found.bytes < 500) == (2, True)
    visible = {path.name for path in out.iterdir()} - {".onnxforge-reduce.json"}
    assert visible == {"model.onnx", "model.onnxtxt", "repro.py", "data.json", "test_data_set_0"}


def test_touches_no_file_of_another(tmp_path):
    model = chain("Neg", "Abs", "Exp")
    (tmp_path / "notes.txt").write_text("mine")
    onnxforge.reduce_model(model, tmp_path, runtime=needing("n0", "n2"))
    onnxforge.reduce_model(model, tmp_path, runtime=needing("n1"))
    data = {path.name for path in (tmp_path / "test_data_set_0").iterdir()}
    assert data == {"input_0.pb", "output_0.pb"}
    with pytest.raises(onnxforge.ForgeError, match="would be replaced"):
        onnxforge.reduce_model(tmp_path, tmp_path, runtime=needing("n1"))
    (tmp_path / "repro.py").write_text("edited")
    with pytest.raises(onnxforge.ForgeError, match=r"repro\.py: reduce did not write this"):
        onnxforge.reduce_model(model, tmp_path, runtime=needing("n1"))
    assert [(tmp_path / n).read_text() for n in ("notes.txt", "repro.py")] == ["mine", "edited"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fails": "no-such-program {model}"}, "was not found"),
        ({"fails": "false"}, "must hold {model}"),
        ({"fails": "false {model}", "runtime": "reference"}, "takes the place"),
        ({"match": "("}, "no regular expression"),
        ({"max_time": 0}, "more than 0"),
        ({"inputs": {"v0": np.zeros(5, np.float32)}}, "v0"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, settings, cause):
    with pytest.raises(onnxforge.ForgeError, match=cause):
        onnxforge.reduce_model(chain("Neg"), tmp_path / "out", **settings)
    assert not any(tmp_path.iterdir())


def test_exits_with_1_if_the_model_does_not_fail(tmp_path):
    onnx.save(chain("Neg"), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "onnxforge", "reduce", tmp_path / "m.onnx", "--json"]
    done = subprocess.run([*command, "-o", tmp_path / "out"], capture_output=True, check=False)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "pass")
    assert not (tmp_path / "out").exists()


def test_repro_of_a_command_keeps_names_and_paths_as_text(tmp_path):
    odd = 'Tanh"""\n\'; exit() # {x} $(touch made)'
    model = chain("Neg", "Tanh", "Abs")
    model.graph.node[1].input[0] = model.graph.node[0].output[0] = odd
    out = tmp_path / "a b'; {inputs} $(touch made)"
    script = 'grep -q Tanh "$0" && test -f "$1/input_0.npy" && echo found && seq 999 && exit 3'
    fails = shlex.join(["sh", "-c", script, "{model}", "{inputs}"])
    found = onnxforge.reduce_model(model, out, fails=fails, match="^found$")
    assert (found.message, found.nodes) == ("exit status 3: found", 1)
    assert run_repro(out).returncode == 3
    assert not (tmp_path / "made").exists()
    assert not onnxforge.reduce_model(model, out, fails=fails, match="other").failed


def test_repro_of_wrong_values_ends_when_the_fault_does(tmp_path):
    file, out = tmp_path / "runtime.py", tmp_path / "out"
    file.write_text(Path(runtimes.__file__).read_text())
    runtime = f"{file}::wrong_tanh"
    onnxforge.reduce_model(chain("Neg", "Tanh", "Abs"), out, runtime=runtime)
    assert "Not equal to tolerance" in run_repro(out).stderr
    assert onnxforge.test([out], runtime).runtimes[0].cases[0].status == "wrong"
    file.write_text(file.read_text().replace('"Sin"', '"Tanh"'))
    assert run_repro(out).returncode == 0


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_ends_the_command_and_says_where_the_best_is(tmp_path, number, status):
    onnx.save(chain("Relu", "Neg"), model := tmp_path / "m.onnx")
    out, waiting = tmp_path / "out", tmp_path / "waiting"
    script = f"if [ -e {out}/model.onnx ]; then touch {waiting}; sleep 60; fi; exit 3"
    child = Child("reduce", model, "--fails", f"sh -c '{script}' {{model}}", "-o", out, "-j", 2)
    while not waiting.exists() and child.process.is_alive():
        time.sleep(0.01)
    os.kill(child.process.pid, number)
    assert child.wait() == status
    assert child.output == f"Stopped. The smallest failing model so far is in {out}\n"
    assert names_in(onnx.load(out / "model.onnx")) == ["n0", "n1"]
