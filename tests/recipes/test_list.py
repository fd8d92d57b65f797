"""`onnxforge list`, and how little of the catalog a target loads."""

import subprocess
import sys

import pytest

from onnxforge import catalog
from tests.recipes.helpers import LINEAR, write_recipes


def test_json_gives_name_summary_parameters_and_expect(forge):
    assert forge("list", write_recipes(LINEAR), "--json").json["recipes"] == [
        {
            "name": "linear",
            "summary": "A product with one weight.",
            "parameters": {
                "dtype": {"type": "dtype", "default": "float32"},
                "k": {"type": "int", "default": 16},
            },
            "expect": [],
        }
    ]


def test_a_glob_gives_a_line_for_each_match(forge):
    lines = forge("list", "weights/matmul*").stdout.splitlines()[1:]
    names = [line.split()[0] for line in lines]
    assert names == ["weights/matmul", "weights/matmul.bf16", "weights/matmul.fp16"]


def test_a_family_name_stands_for_the_family():
    assert [r.name for r in catalog.find("weights")] == [r.name for r in catalog.find("w*s/*")]


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (
            ["build", "weights/*", "-o", "out"],
            ["basic", "invalid", "dtypes", "ops", "arch", "timm"],
        ),
        (["list"], ["ops"]),
    ],
)
def test_only_the_families_that_can_match_are_imported(arguments, unused):
    code = (
        "import sys; from onnxforge.cli.app import run\n"
        "assert run(sys.argv[1:]) == 0; print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True)
    loaded = set(done.stdout.decode().split())
    assert "onnxforge.catalog.weights" in loaded
    assert not loaded & {f"onnxforge.catalog.{family}" for family in unused}
