"""What `onnxforge build` writes."""

import json
import os
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import onnxforge
from onnxforge import Graph, progress, recipe
from onnxforge.cli.app import run as run_command
from tests.recipes.helpers import (
    LINEAR,
    RELU,
    assert_index_is_true,
    index,
    snapshot,
    stamps,
    write_recipes,
)

FOUR_RECIPES = """
@recipe(opset=13)
def matmul(g: Graph, dtype=np.float32, k: int = 16) -> None:
    a = g.input("a", dtype, ["batch", k])
    g.output("c", g.MatMul(a, g.weight("b", dtype, [k, 8])))

matmul_fp16 = matmul.case("matmul.fp16", dtype=np.float16)

@recipe(opset=21)
def double_or_negate(g: Graph) -> None:
    x = g.input("x", np.float32, [2])
    cond = g.input("cond", np.bool_, [])
    g.output("y", g.If(cond, then_branch=lambda b: b.Mul(x, 2), else_branch=lambda b: b.Neg(x)))

@recipe(opset=13, expect=["empty-graph-name", "shape-mismatch@bad"])
def two_errors(g: Graph) -> None:
    g.name = ""
    x = g.input("x", np.float32, [4, 5])
    g.output("y", g.MatMul(x, x, name="bad"), np.float32, [4, 5])
"""


def weight(path, name="b"):
    (tensor,) = (t for t in onnx.load(path).graph.initializer if t.name == name)
    return numpy_helper.to_array(tensor)


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def test_valid_and_invalid_recipes_become_models_with_an_index(forge):
    assert forge("build", write_recipes(FOUR_RECIPES), "-o", "out").status == 0

    assert_index_is_true()
    assert index()["two_errors"]["expect"] == [
        {"rule": "empty-graph-name", "node": None},
        {"rule": "shape-mismatch", "node": "bad"},
    ]
    for name in ("matmul", "matmul.fp16", "double_or_negate"):
        onnx.checker.check_model(f"out/{name}.onnx", full_check=True)
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model("out/two_errors.onnx")
    a, x = np.ones((3, 16), np.float32), np.float32([1, -2])
    expected = a @ weight("out/matmul.onnx")
    np.testing.assert_allclose(run("out/matmul.onnx", a=a), expected, atol=1e-5)
    assert weight("out/matmul.fp16.onnx").dtype == np.float16
    assert run("out/double_or_negate.onnx", x=x, cond=np.array(True)).tolist() == [2, -4]
    assert run("out/double_or_negate.onnx", x=x, cond=np.array(False)).tolist() == [-1, 2]


def test_bytes_do_not_depend_on_the_hash_seed_the_working_folder_or_the_processes(tmp_path):
    custom = """
    @recipe(opset=18)
    def domains(g: Graph):
        x = g.input("x", np.float32, [1])
        for domain in ("zeta", "alpha", "mu", "beta"):
            x = g.node("Op", x, domain=domain, z=1, a=2.0)
        g.output("y", x, np.float32, [1])
    """
    recipes = write_recipes(FOUR_RECIPES, custom).absolute()
    for seed, folder, jobs in (("1", "one", "1"), ("2", "two/deeper", "3")):
        Path(folder).mkdir(parents=True)
        arguments = ["build", recipes, "weights/*", "-o", "out", "--test-data", "-j", jobs]
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        command = [sys.executable, "-m", "onnxforge", *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

    assert len(snapshot("one/out")) > 40
    assert snapshot("one/out") == snapshot("two/deeper/out")


def test_a_rebuild_touches_only_what_changed(forge):
    forge("build", write_recipes(LINEAR, RELU), "-o", "out")
    before = stamps()

    assert "2 up to date" in forge("build", "models.py", "-o", "out").stderr
    assert stamps() == before

    assert forge("build", "models.py", "-o", "out", "--seed", 1).stdout == "built out/linear.onnx\n"
    assert {path.name for path, stamp in stamps().items() if stamp != before[path]} == {
        "linear.onnx",
        "onnxforge.json",
    }


def test_a_large_file_that_changes_near_its_end_is_rewritten_whole(forge):
    write_recipes("""
    @recipe(opset=13)
    def big(g: Graph, last: float = 0):
        g.output("w", g.weight("a", np.float32, [1024, 1024]))
        g.output("v", g.constant("z", np.float32([last] * 2048)))
    """)
    forge("build", "models.py", "-o", "out")
    forge("build", "models.py", "-o", "out", "--set", "last=1")
    forge("build", "models.py", "-o", "fresh", "--set", "last=1")
    assert snapshot() == snapshot("fresh")


def test_builds_into_one_folder_add_up_in_any_order(forge):
    write_recipes(LINEAR, RELU)
    for name in ("relu", "linear"):
        forge("build", f"models.py::{name}", "-o", "out")
    forge("build", "models.py", "models.py::relu", "./models.py", "-o", "once")
    assert snapshot() == snapshot("once")


def test_files_get_the_permissions_of_the_umask(forge):
    previous = os.umask(0o027)
    try:
        forge("build", write_recipes(LINEAR), "-o", "out")
    finally:
        os.umask(previous)
    assert {path.stat().st_mode & 0o777 for path in Path("out").iterdir()} == {0o640}


def test_derived_recipes_transform_their_base_and_inherit_its_parameters(forge):
    derived = """
    def stamp(model, ctx):
        model.doc_string = f"seed {ctx.seed}"

    sparse = linear.derive("sparse", sparsify)
    stamped = sparse.derive("stamped", stamp)
    broken = linear.derive("broken", lambda model: inject_fault(model, "empty-graph-name"))
    cut = linear.derive("cut", lambda m: m.SerializeToString()[:50], expect="not-a-model")
    """
    write_recipes(LINEAR, derived)
    assert forge("build", "models.py", "-o", "out", "--set", "k=8", "--seed", 5).status == 0

    dense, sparse = weight("out/linear.onnx"), weight("out/stamped.onnx")
    assert sparse.shape == (8, 8)
    assert ((sparse != 0).reshape(2, 4, 8).sum(axis=1) == 2).all()
    assert (sparse[sparse != 0] == dense[sparse != 0]).all()
    assert onnx.load("out/stamped.onnx").doc_string == "seed 5"
    assert Path("out/cut.onnx").stat().st_size == 50
    late = [{"rule": "empty-graph-name", "node": None}]
    assert index()["broken"]["expect"] == late
    assert forge("list", "models.py::broken", "--json").json["recipes"][0]["expect"] == late


def test_an_old_script_may_return_its_model_or_its_graphsurgeon_graph(forge):
    write_recipes("""
    import onnx, onnx_graphsurgeon as gs

    @recipe
    def proto():
        return onnx.parser.parse_model(
            '<ir_version: 7, opset_import: ["": 13]> m (float[2] x) => (float[2] y) { y = Neg(x) }'
        )

    @recipe()
    def surgeon():
        x, y = (gs.Variable(name, np.float32, [2]) for name in "xy")
        return gs.Graph([gs.Node("Abs", inputs=[x], outputs=[y])], [x], [y], name="m")
    """)
    assert forge("build", "models.py", "-o", "out").status == 0
    x = np.float32([1, -2])
    assert run("out/proto.onnx", x=x).tolist() == [-1, 2]
    assert run("out/surgeon.onnx", x=x).tolist() == [1, 2]


def test_side_files_lie_beside_the_model_and_a_folder_recipe_has_its_own_folder(forge):
    others = """
    @recipe(name="deep/notes")
    def only_a_file(ctx: Context):
        ctx.write("notes.txt", "né")

    @recipe(opset=13, folder=True)
    def pair(ctx: Context):
        g = ctx.graph()
        g.output("y", g.Abs(g.input("x", np.float32, [1])))
        ctx.write("encoder.onnx", g)
        ctx.write("decoder.onnx", ctx.model(linear, k=4))
        ctx.write("config.json", {"layers": 1})
    """
    forge("build", write_recipes(LINEAR, others), "-o", "out")

    assert_index_is_true()
    assert snapshot()["deep/notes.txt"] == "né".encode()
    assert snapshot()["pair/config.json"] == b'{\n  "layers": 1\n}\n'
    assert weight("out/pair/decoder.onnx").shape == (4, 8)
    onnx.checker.check_model("out/pair/encoder.onnx", full_check=True)


def test_external_data_goes_to_the_chosen_file_and_a_case_gets_its_own(forge):
    external = LINEAR.replace("opset=13", "opset=13, external_data='w.bin'")
    write_recipes(external, "half = linear.case('half', dtype=np.float16)")
    for _ in range(2):
        forge("build", "models.py", "-o", "out")
    assert snapshot()["w.bin"] == weight("out/linear.onnx").tobytes()
    assert snapshot()["half.onnx.data"] == weight("out/half.onnx").tobytes()


def test_the_external_data_flags_apply_to_every_model(forge):
    write_recipes(LINEAR)
    forge("build", "models.py", "-o", "out", "--external-data-size-threshold", "1")
    assert snapshot()["linear.onnx.data"] == weight("out/linear.onnx").tobytes()


def test_recipes_come_from_lists_and_families_but_not_private_names_or_the_catalog(forge):
    many = """
    from onnxforge.catalog.weights import matmul
    _hidden = linear.case("hidden")
    wide = {"even": [linear.case(f"k{k}", k=k) for k in (2, 4)]}
    kept = []
    for k in (6, 8):
        each = linear.case(f"k{k}", k=k)
        kept.append(each)
    mine = matmul.case("mine")

    @family
    def lazy():
        yield linear.case("lazy/one")
    """
    forge("build", write_recipes(LINEAR, many), "-o", "out")
    assert set(index()) == {"linear", "k2", "k4", "k6", "k8", "mine", "lazy/one"}


def test_a_family_in_a_recipe_file_is_told_what_was_asked_for(forge):
    sized = """
    @family
    def sized(pattern):
        if pattern.isdigit():
            yield linear.case(pattern, k=int(pattern))
    """
    write_recipes(LINEAR, sized)
    assert forge("build", "models.py::3", "models.py::5", "-o", "out").status == 0
    assert (weight("out/3.onnx").shape, weight("out/5.onnx").shape) == ((3, 8), (5, 8))


def test_recipe_files_import_their_own_neighbours(forge):
    for folder, size in (("p", 2), ("q", 4)):
        case = f"from neighbour import SIZE\nsized = linear.case('{folder}', k=SIZE)\ndel linear"
        write_recipes(LINEAR, case, name=f"{folder}/models.py")
        Path(folder, "neighbour.py").write_text(f"SIZE = {size}")
    assert forge("build", "p/models.py", "q/models.py", "-o", "out").status == 0
    assert (weight("out/p.onnx").shape, weight("out/q.onnx").shape) == ((2, 8), (4, 8))


def test_a_recipe_that_two_targets_share_by_import_is_built_once(forge):
    write_recipes(LINEAR, name="shared_base.py")
    write_recipes("from shared_base import linear\nsmall = linear.case('small', k=2)")
    assert forge("build", "shared_base.py", "models.py", "-o", "out").status == 0
    assert set(index()) == {"linear", "small"}


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".JSON"])
def test_a_model_in_a_text_format_is_a_target(forge, suffix):
    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 13]> m (float[2] x) => (float[2] y) { y = Neg(x) }'
    )
    onnx.save(model, f"neg{suffix.lower()}")
    os.rename(f"neg{suffix.lower()}", f"neg{suffix}")
    assert forge("build", f"neg{suffix}", "-o", "out").status == 0
    assert run("out/neg.onnx", x=np.float32([1, 2])).tolist() == [-1, -2]


def test_older_versions_apply_to_graphs_and_leave_out_what_needs_newer_ones(forge):
    targets = ["dtypes/float.in*", "dtypes/int4.in*"]
    outcome = forge("build", *targets, "-o", "out", "--opset", 12, "--ir-version", 8)

    assert outcome.status == 0
    assert "2 left out" in outcome.stderr
    assert set(index()) == {"dtypes/float.input", "dtypes/float.initializer"}
    model = onnx.load("out/dtypes/float.input.onnx")
    assert (model.opset_import[0].version, model.ir_version) == (12, 8)
    assert forge("build", "dtypes/int4.input", "-o", "out", "--opset", 12).status == 2


def test_a_ready_model_with_a_newer_opset_is_left_out(forge):
    ready = """
    @recipe
    def ready():
        g = Graph(opset=20)
        g.output("y", g.Abs(g.input("x", np.float32, [1])))
        return g.to_proto()
    """
    outcome = forge("build", write_recipes(LINEAR, ready), "-o", "out", "--opset", 13, "--json")
    assert [item["status"] for item in outcome.json["recipes"]] == ["built", "left-out"]


def test_what_a_recipe_prints_stays_out_of_the_json(forge):
    write_recipes("print('loading')", LINEAR + "    print('building')")
    outcome = forge("build", "models.py", "-o", "out", "--json")
    assert outcome.json["recipes"][0]["files"] == index()["linear"]["files"]
    assert "building" in outcome.stderr


def test_quiet_prints_nothing(forge):
    outcome = forge("build", write_recipes(LINEAR), "-o", "out", "-q")
    assert (outcome.status, outcome.stdout, outcome.stderr) == (0, "", "")


@recipe(opset=13)
def scaled(g: Graph, rows: int = 64) -> None:
    g.output("y", g.Mul(g.input("x", np.float32, [64]), g.weight("b", np.float32, [rows, 64])))


def test_a_build_in_memory_gives_the_model_of_the_file_and_writes_nothing():
    built = onnxforge.build(scaled, parameters={"rows": 300}, seed=3)
    assert not os.listdir()

    result = onnxforge.build([scaled], "out", parameters={"rows": "300"}, seed=3)
    assert result.ok
    assert result.recipes[0].path.read_bytes() == built.model.SerializeToString()


def test_a_build_in_memory_needs_exactly_one_recipe():
    with pytest.raises(onnxforge.ForgeError, match="one is needed"):
        onnxforge.build("weights/*")


def test_a_recipes_warning_reaches_the_terminal_and_the_caller(forge):
    write_recipes(RELU.replace("g: Graph", "g: Graph, ctx") + "    ctx.warn('mind the gap')")
    outcome = forge("build", "models.py", "-o", "out")
    assert (outcome.status, outcome.stderr.splitlines()[0]) == (0, "warning: relu: mind the gap")
    assert onnxforge.build("models.py").warnings == ("mind the gap",)


def test_what_a_recipes_programs_print_stays_out_of_the_json(capfd):
    write_recipes("import os", RELU + "    os.write(1, b'from compiled code')")
    assert run_command(["build", "models.py", "-o", "out", "--json"]) == 0
    printed = capfd.readouterr()
    assert json.loads(printed.out)["ok"]
    assert "from compiled code" in printed.err


def test_a_recipe_can_be_called_as_part_of_another(forge):
    outer = """
    _narrow = linear.case("narrow", k=4)

    @recipe(opset=13)
    def outer(g: Graph):
        _narrow(g, np.float16)
    """
    forge("build", write_recipes(LINEAR, outer), "-o", "out")
    assert (weight("out/outer.onnx").shape, weight("out/outer.onnx").dtype) == ((4, 8), np.float16)


def test_a_recipe_may_return_the_path_of_a_model_to_declare_its_errors(forge):
    Path("typo.onnxtxt").write_text(
        '<ir_version: 7, opset_import: ["": 13]> m (float[2] x) => (float[2] y) { y = Nge(x) }'
    )
    write_recipes("""
    from pathlib import Path

    @recipe(expect="unknown-operator")
    def typo():
        return Path(__file__).with_name("typo.onnxtxt")
    """)
    assert forge("build", "models.py", "-o", "out").status == 0
    assert onnx.load("out/typo.onnx").graph.node[0].op_type == "Nge"


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_progress_display_hears_from_a_build_before_its_first_recipe_ends(jobs):
    @recipe
    def slow():
        deadline = time.monotonic() + 30
        with progress.task("A step", 1) as advance:
            while not os.path.exists("heard") and time.monotonic() < deadline:
                advance(0)
                time.sleep(0.01)
        assert os.path.exists("heard")
        return onnxforge.build(scaled).model

    counted = []

    def count(units):
        counted.append(units)
        Path("heard").touch()

    def display(description, total):
        return nullcontext(count if description == "Building" else lambda units: None)

    with progress.shown_by(display):
        onnxforge.build([slow, slow.case("slower")], "out", jobs=jobs)
    assert (counted[0], sum(counted)) == (0, 2)


def test_a_text_model_finds_its_data_in_the_external_data_dir(forge):
    forge("build", write_recipes(LINEAR), "-o", "blobs", "--external-data-size-threshold", 1)
    onnx.save(onnx.load("blobs/linear.onnx", load_external_data=False), "m.textproto")

    assert "missing-external-data" in forge("build", "m.textproto", "-o", "out").stderr
    assert forge("build", "m.textproto", "-o", "out", "--external-data-dir", "blobs").status == 0
    assert (weight("out/m.onnx") == weight("blobs/linear.onnx")).all()
