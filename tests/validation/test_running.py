"""What `--run` tells beyond its verdict, and waivers."""

import numpy as np
import onnx
import pytest

import onnxforge
from onnxforge import ForgeError, recipe, validate
from onnxforge.backends.onnxruntime import OnnxRuntimeBackend
from onnxforge.backends.protocol import BackendError
from onnxforge.backends.runner import Runner
from onnxforge.model import load_model
from onnxforge.testdata.inputs import InputSpec
from onnxforge.validation.trial_runs import RunnerPair, check_run, open_runners
from tests.validation.helpers import errors, model

ROOT = """g (float[n,?] x) => (float[n,?] y, float[n,?] z) <float low = {-inf}> {
    [mask] m = Max(x, low)  [root] r = Sqrt(m)  [after] y = Neg(r)  z = Abs(r) }"""
STALE = """g (float[2] x) => (float[3] y, float[3] z) { [one] y = Neg(x)  [two] z = Abs(x) }"""


@pytest.fixture(scope="module")
def runners():
    with open_runners(60) as pair:
        yield pair


def run(text, runners, **values):
    return check_run(load_model(model(text)), [], runners, InputSpec(values=values))


def test_the_first_node_that_is_not_finite_is_named_once(runners):
    outcome = run(ROOT, runners, x=np.array([[1, -1]], np.float32))
    assert outcome.runs
    assert [(f.rule, f.node) for f in outcome.findings] == [("non-finite-output", "root")]


def test_an_infinity_that_never_reaches_an_output_is_no_finding(runners):
    assert not run(ROOT, runners, x=np.ones((1, 2), np.float32)).findings


def test_a_weight_that_is_not_finite_is_named(runners):
    text = "g (float[2] x) => (float[2] y) <float w = {inf}> { [add] t = Add(x, w)  y = Neg(t) }"
    (finding,) = run(text, runners).findings
    assert finding.node == "add"
    assert "initializer 'w'" in finding.message


def test_a_load_failure_whose_message_names_no_node_is_traced_to_one(runners):
    text = """g (float[1,1,4,4] x) => (float[1,1,?,?] y) <float[4] s = {1, 1, 2, 2}> {
        a = Neg(x)  b = Abs(a)  [grow] c = Resize <mode = "soft"> (b, "", s)  y = Neg(c) }"""
    (finding,) = run(text, runners).findings
    assert (finding.rule, finding.node) == ("runtime-load-failed", "grow")
    assert "grow" not in finding.message


def test_a_subgraph_with_initializers_among_its_inputs_runs_at_ir_3(runners):
    text = """g (bool c, float x) => (float y) { y = If(c) <
        then_branch = t (float w = {1}) => (float p) { p = Add(x, w) },
        else_branch = e () => (float q) { q = Neg(x) }> }"""
    assert check_run(load_model(model(text, 3, '"": 8')), [], runners, InputSpec()).runs


class FailsOnSqrt(OnnxRuntimeBackend):
    def load(self, path, options):
        if any(node.op_type == "Sqrt" for node in onnx.load(path).graph.node):
            raise BackendError("a pass went wrong")
        return super().load(path, options)


def test_a_model_that_only_the_optimiser_refuses_does_not_run(runners):
    with Runner(FailsOnSqrt()) as faulty:
        outcome = run(ROOT, RunnerPair(runners.plain, faulty), x=np.ones((1, 2), np.float32))
    (finding,) = outcome.findings
    assert (outcome.runs, finding.node) == (False, "root")
    assert "optimisation" in finding.message


def test_it_runs_on_given_inputs_and_says_at_which_sizes(forge, tmp_path):
    onnx.save(model(ROOT), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.ones((3, 5), np.float32))
    done = forge("validate", tmp_path / "m.onnx", "--inputs", tmp_path / "in.npz", "--json")
    (report,) = done.json["models"]
    assert (report["runs"], report["ran_at"]) == (True, [{"n": 3, "x[1]": 5}])


def test_a_waiver_takes_only_the_finding_at_its_node():
    assert errors(STALE, ignore="declared-shape-mismatch@one") == ["declared-shape-mismatch@two"]
    for wrong in ("declared-shape-mismatch@", "no-such-rule@one"):
        with pytest.raises(ForgeError):
            validate(model(STALE), ignore=wrong)


def test_a_sloppy_model_is_built_as_it_is_and_its_folder_passes(forge, tmp_path):
    def sloppy():
        return model(STALE)

    waivers = ["declared-shape-mismatch@one", "declared-shape-mismatch@two"]
    with pytest.raises(onnxforge.BuildError):
        onnxforge.build([recipe(ignore=waivers[:1])(sloppy)], tmp_path)
    onnxforge.build([recipe(ignore=waivers)(sloppy)], tmp_path)
    assert onnx.load(tmp_path / "sloppy.onnx").graph == sloppy().graph
    assert forge("validate", tmp_path).status == 0
    assert forge("validate", tmp_path / "sloppy.onnx").status == 1
