"""Small models that ask for unbounded work get an answer, and it is still the right one."""

import onnx
import pytest

from onnxforge import fix, validate
from onnxforge.inference import propagate
from onnxforge.model import edits
from tests.validation.helpers import model


def test_a_rank_that_doubles_is_given_up_and_a_later_fault_still_found():
    chain = " ".join(f"v{n + 1} = Gather(v{n}, v{n})" for n in range(40))
    text = f"g (int64[1,1] v0, float f) => (int64 y) {{ {chain} %s }}"
    report = validate(model(text % "y = Size(v40)"))
    assert (report.valid, "check-skipped" in [item.rule for item in report.findings]) == (
        True,
        True,
    )
    faulty = validate(model(text % "z = Add(v40, f) y = Size(z)"))
    assert [error.rule for error in faulty.errors] == ["type-mismatch"]


def test_each_condition_costs_only_what_it_changes(monkeypatch):
    count = 100
    conditions = ", ".join(f"bool c{n}" for n in range(count))
    ifs = " ".join(
        f"v{n + 1} = If(c{n}) <then_branch = t () => (t{n}) {{ t{n} = Relu(v{n}) }},"
        f" else_branch = e () => (e{n}) {{ e{n} = ReduceSum(v{n}) }}>"
        for n in range(count)
    )
    inputs = f"float[2,3] v0, float[3,3] w, {conditions}"
    text = f"g ({inputs}) => (float[?,3] y) {{ {ifs} y = MatMul(v{count}, w) }}"
    calls, infer_node = [], propagate.infer_node
    monkeypatch.setattr(
        propagate, "infer_node", lambda *a, **k: calls.append(a) or infer_node(*a, **k)
    )
    (error,) = validate(model(text)).errors
    assert (error.rule, "'c0' is false" in error.message) == ("branch-mismatch", True)
    assert len(calls) < 15 * count


def test_show_describes_a_model_whose_calls_double(forge, tmp_path):
    header = '<domain: "l", opset_import: ["" : 21, "l" : 1]>'
    functions = f"{header} f0 (a) => (b) {{ b = Relu(a) }}" + "".join(
        f"{header} f{n + 1} (a) => (b) {{ t = l.f{n}(a) b = l.f{n}(t) }}" for n in range(30)
    )
    main = '<ir_version: 10, opset_import: ["" : 21, "l" : 1]> g (float x) => (float y)'
    onnx.save(
        onnx.parser.parse_model(f"{main} {{ y = l.f30(x) }} {functions}"), tmp_path / "m.onnx"
    )
    shown = forge("show", tmp_path / "m.onnx", "--summary")
    assert (shown.status, "not searched for" in shown.stdout) == (0, True)


@pytest.mark.parametrize("field", ["input", "initializer"])
def test_many_repeated_entries_go_in_one_pass(monkeypatch, field):
    names = [f"w{n}" for n in range(50)]
    inputs = ", ".join(f"float {name}" for name in names)
    weights = ", ".join(f"float {name} = {{1}}" for name in names)
    head = f"({inputs}) => (float y)" if field == "input" else f"() => (float y) <{weights}>"
    broken = model(f"g {head} {{ y = Sum({', '.join(names)}) }}")
    entries = getattr(broken.graph, field)
    entries.extend(list(entries))
    passes, keep_in_order = [], edits.keep_in_order
    monkeypatch.setattr(edits, "keep_in_order", lambda *a: passes.append(keep_in_order(*a)))
    result = fix(broken)
    assert [entry.name for entry in getattr(result.model.graph, field)] == names
    assert (len(result.repairs), len(passes)) == (50, 1)
