"""`build --test-data`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.recipes.helpers import LINEAR, assert_index_is_true, snapshot, stamps, write_recipes


def read(path):
    return numpy_helper.to_array(onnx.load_tensor(f"out/{path}.pb"))


def scale_output(factor):
    scaled = read("linear/test_data_set_0/output_0") * np.float32(factor)
    onnx.save_tensor(numpy_helper.from_array(scaled, "c"), "out/linear/test_data_set_0/output_0.pb")


@pytest.fixture
def build(forge):
    return lambda *flags: forge("build", "models.py", "-o", "out", "--test-data", *flags)


def test_outputs_are_what_numpy_computes_from_the_seeded_inputs(build):
    write_recipes(LINEAR)
    assert build().status == 0

    assert_index_is_true()
    a = read("linear/test_data_set_0/input_0")
    b = numpy_helper.to_array(onnx.load("out/linear/model.onnx").graph.initializer[0])
    assert a.std() > 0.1
    np.testing.assert_allclose(read("linear/test_data_set_0/output_0"), a @ b, atol=1e-5)
    build("--seed", 1)
    assert (read("linear/test_data_set_0/input_0") != a).any()


def test_a_recipe_gives_its_own_sizes_inputs_and_outputs(build):
    write_recipes("""
    @recipe(opset=13)
    def neg(g: Graph, ctx: Context):
        g.output("y", g.Neg(g.input("x", np.float32, ["n"])))
        ctx.test_data(dims={"n": 7})
        ctx.test_data({"x": [1, 2]})
        ctx.test_data([np.float32([5])], [[-5.5]])
    """)
    build()
    assert read("neg/test_data_set_0/input_0").shape == (7,)
    assert read("neg/test_data_set_1/output_0").tolist() == [-1, -2]
    assert read("neg/test_data_set_2/output_0").tolist() == [-5.5]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("dims={'bacth': 2}", "Did you mean 'batch'"),
        ("{'aa': 1}", "Did you mean 'a'"),
        ("outputs={'c': np.ones([2, 9])}", "cannot have the shape [2, 9]"),
        ("[np.ones([2, 3])], [np.ones([2, 8])]", "cannot have the shape [2, 3]"),
        ("[1, 2]", "got 2 inputs"),
        ("model='modle.onnx'", "Did you mean 'model.onnx'"),
    ],
)
def test_a_description_that_does_not_fit_the_model_fails_the_recipe(build, call, words):
    write_recipes(LINEAR.replace("g: Graph", "g: Graph, ctx") + f"    ctx.test_data({call})")
    outcome = build()
    assert outcome.status == 1
    assert words in outcome.stderr


def test_each_model_of_a_folder_gets_data(build):
    pair = """
    @recipe(folder=True)
    def pair(ctx: Context):
        ctx.write("encoder.onnx", ctx.model(linear, k=4))
        ctx.test_data(dims={"batch": 5})
        return ctx.model(linear, k=2)
    """
    write_recipes(LINEAR, pair)
    build()
    assert read("pair/test_data_set_0/input_0").shape == (5, 2)
    assert read("pair/encoder/test_data_set_0/input_0").shape == (5, 4)


def test_invalid_stripped_and_unrunnable_models_are_written_without_data(build):
    others = """
    stripped = linear.derive("stripped", strip_weights)
    invalid = linear.derive("invalid", lambda m: m.graph.ClearField("name"), expect="empty-graph-name")

    @recipe(opset=13)
    def custom(g: Graph):
        x = g.input("x", np.float32, [1])
        g.output("y", g.node("Mine", x, domain="com.example"), np.float32, [1])
    del linear
    """  # fmt: skip # noqa: E501
    write_recipes(LINEAR, others)
    outcome = build()
    assert outcome.status == 0
    models = {f"{name}/model.onnx" for name in ("stripped", "invalid", "custom")}
    assert set(snapshot()) == {*models, "onnxforge.json"}
    assert "custom: no test data" in outcome.stderr
    assert "Mine" in outcome.stderr


def test_an_output_within_the_tolerance_passes_the_check_and_is_left_alone(build):
    write_recipes(LINEAR)
    build()
    scale_output(1 + 5e-7)
    output = Path("out/linear/test_data_set_0/output_0.pb")
    before = stamps()[output]

    assert build("--check").status == 0
    build()
    assert stamps()[output] == before
    assert_index_is_true()


def test_an_output_beyond_the_tolerance_is_drift_and_is_replaced(build):
    write_recipes(LINEAR)
    build()
    before = snapshot()
    scale_output(1.5)

    outcome = build("--check")
    assert outcome.status == 1
    assert "output_0.pb" in outcome.stdout
    assert "values differ" in outcome.stdout
    build()
    assert snapshot() == before


def test_an_input_that_drifted_is_described_by_its_values(build):
    write_recipes(LINEAR)
    build()
    count = read("linear/test_data_set_0/input_0").size
    assert f"input_0.pb: {count} of {count} values differ" in build("--check", "--seed", 1).stdout


@pytest.mark.parametrize("value", ["[1.5]", "np.array([300])"])
def test_a_given_value_that_its_dtype_cannot_hold_fails_the_recipe(build, value):
    write_recipes(f"""
    @recipe(opset=13)
    def same(g: Graph, ctx: Context):
        g.output("y", g.Identity(g.input("x", np.uint8, [1])))
        ctx.test_data([{value}])
    """)
    assert "uint8 cannot hold the value" in build().stderr


@pytest.mark.parametrize(
    "call",
    [
        "{'x': np.array([1 + 2j])}",
        "[np.array([1 + 2j])], [[1]]",
        "outputs=[np.complex64([1 + 2j])]",
        "[[1]], [__import__('onnx').numpy_helper.from_array(np.complex64([1 + 2j]))]",
    ],
)
def test_an_imaginary_part_is_never_dropped(build, call):
    write_recipes(f"""
    @recipe(opset=13)
    def same(g: Graph, ctx: Context):
        g.output("y", g.Identity(g.input("x", np.float32, [1])))
        ctx.test_data({call})
    """)
    outcome = build()
    assert outcome.status == 1
    assert "float32 cannot hold the value (1+2j)" in outcome.stderr


def test_a_set_keeps_the_values_that_it_was_given(build):
    write_recipes("""
    @recipe(opset=13)
    def neg(g: Graph, ctx: Context):
        g.output("y", g.Neg(g.input("x", np.float32, [1])))
        x = np.zeros(1, np.float32)
        for _ in range(2):
            x += 1
            ctx.test_data([x])
        ctx.write("last.json", {"x": x})
    """)
    build()
    assert [read(f"neg/test_data_set_{i}/output_0").item() for i in range(2)] == [-1, -2]
    assert json.loads(snapshot()["neg/last.json"]) == {"x": [2]}
