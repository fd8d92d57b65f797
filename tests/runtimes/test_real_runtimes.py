"""The real runtimes, and the example in C, on a slice of the catalog. `.ci/run runtimes`."""

import subprocess
import sys
from pathlib import Path

import pytest

import onnxforge

EXAMPLE = Path(__file__).parents[2] / "examples" / "runtime.c"
# Scalars, broadcasting, booleans, integers, several outputs, and an output that is a shape.
FOR_ALL = [
    f"ops/{name}"
    for name in (
        *("abs", "add_bcast", "matmul_2d", "relu", "greater", "argmax_keepdims_example"),
        *("shape", "clip", "split_equal_parts_1d_opset13", "basic_conv_with_padding"),
    )
]
NARROW = "ops/cast_FLOAT_to_BFLOAT16"
SEQUENCE = "ops/identity_sequence"
STRINGS = "ops/string_concat"
MODELS = ["arch/bert", "arch/resnet"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    onnxforge.build([*FOR_ALL, NARROW, SEQUENCE, STRINGS, *MODELS], folder, test_data=True)
    return folder


def scores(targets, runtime=None, **options):
    (scored,) = onnxforge.test(targets, runtime, **options).runtimes
    return {case.name: case for case in scored.cases}


def not_passed(found):
    return {name: case.status for name, case in found.items() if case.status != "pass"}


@pytest.mark.parametrize(
    ("runtime", "lacking"),
    [
        ("onnxruntime", []),
        ("reference", []),
        ("tract", [NARROW, SEQUENCE, STRINGS]),
        ("openvino", [NARROW, SEQUENCE, STRINGS]),
        ("opencv", [NARROW, SEQUENCE, STRINGS]),
    ],
)
def test_a_runtime_passes_what_it_can_carry(cases, runtime, lacking):
    found = scores(cases, runtime)
    # The newest opset's cases are too new for onnxruntime, whichever that is.
    found = {name: case for name, case in found.items() if "too new" not in case.message}
    assert len(found) >= 10
    assert not_passed(found) == dict.fromkeys(lacking, "unsupported")


def test_tinygrad(cases):
    found = scores(cases, "tinygrad", cases=[*FOR_ALL, NARROW])
    assert len(found) == len(FOR_ALL) + 1 and not_passed(found) == {NARROW: "unsupported"}


@pytest.mark.parametrize("runtime", ["onnxruntime", "tract", "openvino", "opencv"])
def test_a_runtime_refuses_some_invalid_models(runtime):
    statuses = [case.status for case in scores("invalid/*", runtime).values()]
    assert statuses.count("pass") > 20 and "accepted" in statuses


def test_openvino_is_not_called_wrong_for_computing_in_float32():
    (case,) = scores("ops/cast_FLOAT_to_DOUBLE", "openvino").values()
    assert case.status == "unsupported" and "float64 as float32" in case.message


def test_openvinos_telemetry_is_never_imported():
    code = (
        "import sys; from onnxforge.backends.openvino import OpenVinoBackend as B; B().version();"
        "print([m for m, v in sys.modules.items() if v and ('telemetry' in m or '.ovc' in m)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_runtime_in_c(tmp_path):
    program = tmp_path / "runtime"
    flags = ["-O2", "-std=c11", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "-o", program, EXAMPLE, "-lm"], check=True)
    operators = "abs add div exp identity log matmul mul neg relu sigmoid sqrt sub tanh"
    targets = [f"ops/{name}*" for name in operators.split() if name != "log"]
    command = f"{program} {{model}} {{inputs}} {{outputs}}"
    found = scores([*targets, "ops/log", "weights/matmul"], command=command)
    assert set(not_passed(found).values()) == {"unsupported"}
    right = [*operators.replace("matmul", "matmul_2d").split(), "add_bcast"]
    assert not {f"ops/{name}" for name in right} - (found.keys() - not_passed(found).keys())
    assert "crash" not in not_passed(scores("invalid/*", command=command)).values()
