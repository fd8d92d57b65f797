import numpy as np
import pytest
from onnx import helper, numpy_helper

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
            "weight b: 512 of 512 values differ",
        ),
        (flip_one_sign, "weight a: 1 of 512 values differs"),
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

    assert after(edit, tensors_everywhere) == [
        "node choose: attribute else_branch: weight in_branch: 512 of 512 values differ"
    ]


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
        "weight a: 1 of 2 values differs"
    ]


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
