import numpy as np
import pytest
from onnx import helper, numpy_helper

from onnxforge import diff_models
from onnxforge.model import load_model, write_model
from onnxforge.model.compare import differences
from tests.model.helpers import adder, save_external, tensors_everywhere, vector, weight


def after(edit, make=adder):
    changed = make()
    edit(changed)
    return differences(load_model(make()), load_model(changed))


def flip_one_sign(model):
    values = numpy_helper.to_array(model.graph.initializer[0]).copy()
    values[7] *= -1
    model.graph.initializer[0].raw_data = values.tobytes()


def to_typed_field(model):
    tensor = model.graph.initializer[0]
    tensor.CopyFrom(helper.make_tensor("a", 1, [512], numpy_helper.to_array(tensor)))


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda m: setattr(m, "ir_version", 11), "IR version 10, now 11"),
        (lambda m: setattr(m.opset_import[0], "version", 19), "opset 18, now 19"),
        (lambda m: m.opset_import.add(domain="x", version=1), "x opset not imported, now 1"),
        (lambda m: setattr(m, "producer_name", "p"), "producer name '', now 'p'"),
        (lambda m: m.metadata_props.add(key="k", value="v"), "metadata k added: 'v'"),
        (lambda m: setattr(m.graph, "name", "h"), "graph name 'g', now 'h'"),
        (
            lambda m: m.graph.input[0].CopyFrom(vector("x", "n")),
            "input x: float32[512], now float32[n]",
        ),
        (lambda m: m.graph.output.pop(), "output y removed: float32[512]"),
        (
            lambda m: m.graph.initializer[1].CopyFrom(weight("b", seed=1)),
            "weight b: 512 of 512 values differ, by up to 3.81 (1.0587711, now -2.753689)",
        ),
        (
            flip_one_sign,
            "weight a: 1 of 512 values differs, by up to 0.684 (-0.34190935, now 0.34190935)",
        ),
        (to_typed_field, "weight a: stored in raw_data, now in float_data"),
        (
            lambda m: m.graph.initializer[0].dims.append(1),
            "weight a: float32[512], now float32[512,1]",
        ),
        (
            lambda m: setattr(m.graph.initializer[0], "raw_data", b""),
            "weight a: holds 2,048 B, now no values",
        ),
        (lambda m: m.graph.initializer.reverse(), "the weight entries are in another order"),
        (
            lambda m: setattr(m.graph.node[0], "op_type", "Max"),
            "node sum: operator 'Sum', now 'Max'",
        ),
        (lambda m: setattr(m.graph.node[0], "name", "total"), "node sum: name 'sum', now 'total'"),
        (
            lambda m: m.graph.node[0].attribute.append(helper.make_attribute("k", 0.1)),
            "node sum: attribute k added: 0.1",
        ),
        (
            lambda m: m.graph.node.insert(0, helper.make_node("Neg", ["x"], ["n"])),
            "node Neg#0 added: n = Neg(x)",
        ),
        (
            lambda m: m.MergeFromString(b"\xfa\x07\x01a"),
            "fields that this onnx does not know differ",
        ),
    ],
)
def test_each_difference_is_said_once_in_words(edit, expected):
    assert after(edit) == [expected]


def test_a_difference_in_a_subgraph_gives_its_place():
    def edit(model):
        model.graph.node[0].attribute[0].g.initializer[0].CopyFrom(weight("in_branch", seed=1))

    [line] = after(edit, tensors_everywhere)
    assert line.startswith("node choose: attribute else_branch: weight in_branch: 512 of 512")


def scalar_edits(message):
    """Yield a function that changes it for every set scalar field, at any depth."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from scalar_edits(child)
        elif isinstance(value, str | bytes):
            yield lambda f=field, v=value: setattr(message, f.name, v[1:] + v[:1] * 2)
        elif isinstance(value, int) and field.enum_type is None:
            yield lambda f=field, v=value: setattr(message, f.name, v + 1)
        elif not isinstance(value, int):
            yield value.pop


def test_no_change_to_any_field_goes_unsaid():
    original = load_model(tensors_everywhere())
    count = len(list(scalar_edits(tensors_everywhere())))
    assert count > 100
    for index in range(count):
        changed = tensors_everywhere()
        list(scalar_edits(changed))[index]()
        assert bool(differences(original, load_model(changed))) == (changed != original.to_proto())


def test_nan_equals_itself_and_zeros_have_signs():
    def holding(*values):
        model = adder(count=2, names=["a"])
        model.graph.initializer[0].raw_data = np.array(values, np.float32).tobytes()
        model.graph.node[0].attribute.append(helper.make_attribute("k", [np.nan]))
        return load_model(model)

    assert differences(holding(np.nan, 0), holding(np.nan, 0)) == []
    assert differences(holding(np.nan, 0), holding(np.nan, -0.0)) == [
        "weight a: 1 of 2 values differs, only in the sign of zero"
    ]


def holding(tensor):
    model = adder(count=2, names=["a"])
    model.graph.initializer[0].CopyFrom(tensor)
    return model


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (np.float32([1, 2]), np.float32([1 + 2**-23, 2]), "in the last bits, by up to 1.19e-07"),
        (np.float32([1, 2]), np.float32([100, 2]), "differs, by up to 99 (1.0, now 100.0)"),
        (
            np.float32([1, 7e4]),
            np.float16([1, np.inf]),
            "float16[2]; 1 of 2 values differs, 1 with",
        ),
        (np.float32([1, 0.1]), np.float16([1, 0.1]), "in the last bits, by up to 2.44e-05"),
        (np.int64([2**62, 0]), np.int64([2**62 + 1, 0]), "by up to 1 (4611686018427387904, now"),
        (np.int8([-128, 0]), np.int8([127, 0]), "by up to 255"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "first 'b', now 'c'"),
    ],
)
def test_a_difference_of_values_gives_its_size(old, new, expected):
    models = (holding(numpy_helper.from_array(values, "a")) for values in (old, new))
    [line] = diff_models(*models).differences
    assert expected in line


@pytest.mark.parametrize("count", [2, 1000])
def test_no_value_hides_behind_another_field(count):
    def with_both(last):
        tensor = numpy_helper.from_array(np.ones(count, np.float32), "a")
        tensor.float_data.extend([0] * (count - 1) + [last])
        return holding(tensor)

    assert diff_models(with_both(1), with_both(1)).same
    [line] = diff_models(with_both(1), with_both(2)).differences
    assert line.startswith("weight a: its float_data differs")


def test_one_change_to_a_part_hides_no_other():
    old, new = adder(), adder()
    flip_one_sign(new)
    to_typed_field(new)
    for model, value in ((old, 1), (new, 2)):
        model.graph.node[0].attribute.append(helper.make_attribute("k", value, str(value)))
    assert len(diff_models(old, new).differences) == 4


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x" * 500 + "old" + "y" * 500, "x" * 500 + "new" + "y" * 500, "xxxnewyyy"),
        ([0] * 99 + [1], [0] * 99 + [2], "1 of 100 items differs, first item 99: 1, now 2"),
        ([0.0] * 99, [0.0] * 98 + [-0.0], "first item 98: 0.0, now -0.0"),
        ([0] * 99, [0] * 98, "99 items, now 98"),
    ],
)
def test_a_long_value_is_shown_where_it_differs(old, new, expected):
    models = adder(), adder()
    for model, value in zip(models, (old, new), strict=True):
        model.graph.node[0].attribute.append(helper.make_attribute("k", value))
    [line] = diff_models(*models).differences
    assert expected in line
    assert len(line) < 250


def test_a_summary_counts_by_kind_and_metadata_can_be_left_out(forge, tmp_path):
    old, new = tmp_path / "old.onnx", tmp_path / "new.onnx"
    model = adder()
    write_model(load_model(model), old)
    model.doc_string = model.graph.node[0].doc_string = model.graph.input[0].doc_string = "new"
    model.graph.node[0].metadata_props.add(key="k", value="v")
    write_model(load_model(model), new)
    assert forge("diff", old, new, "--json").json["counts"] == {
        "doc strings changed": 3,
        "metadata entries added": 1,
    }
    assert forge("diff", old, new, "--ignore", "metadata").status == 0
    assert forge("diff", old, new, "--ignore", "weights").status == 2
    model.graph.node.extend(helper.make_node("Neg", ["x"], [name]) for name in "pq")
    write_model(load_model(model), new)
    outcome = forge("diff", old, new, "--summary", "--ignore", "metadata")
    assert (outcome.status, outcome.stdout.split()) == (1, ["nodes", "added", "2", "Neg", "2"])


def test_the_command_compares_external_values_and_not_their_place(forge, tmp_path):
    first = save_external(adder(), tmp_path / "a/m.onnx", "one")
    moved = save_external(adder(), tmp_path / "b/m.onnx", "two")
    other = save_external(adder(seed=1), tmp_path / "c/m.onnx", "one")
    assert forge("diff", first, moved).status == 0
    outcome = forge("diff", first, other, "--json")
    assert (outcome.status, outcome.json["same"], len(outcome.json["differences"])) == (1, False, 2)
    assert forge("diff", first, tmp_path / "none.onnx").status == 2


@pytest.mark.parametrize("text", ["m.json", "m.textproto", "m.onnxtxt"])
def test_the_file_format_is_no_difference(forge, tmp_path, text):
    model = adder(count=2, names=["a"])
    model.graph.initializer[0].raw_data = np.array([1, 0.5], np.float32).tobytes()
    model.graph.node[0].ClearField("name")
    for name in ("m.onnx", text):
        write_model(load_model(model), tmp_path / name)
    outcome = forge("diff", tmp_path / "m.onnx", tmp_path / text)
    assert (outcome.status, outcome.stdout) == (0, "")


def test_the_folder_of_data_serves_only_the_model_that_lacks_its_own(forge, tmp_path):
    old = save_external(adder(), tmp_path / "data/m.onnx").rename(tmp_path / "old.onnx")
    new = save_external(adder(seed=1), tmp_path / "new/m.onnx")
    outcome = forge("diff", old, new, "--external-data-dir", tmp_path / "data")
    assert outcome.stdout.count("512 of 512 values differ") == 2
