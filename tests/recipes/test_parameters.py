"""How `--set` text becomes the values that a recipe is called with."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Literal

import ml_dtypes
import numpy as np
import pytest
from numpy.typing import DTypeLike

from onnxforge import ForgeError, Graph, UnsupportedError, recipe
from tests.recipes.helpers import LINEAR, RELU, index, write_recipes


class Mode(enum.Enum):
    FAST = "fast"
    EXACT = "exact"


@recipe(opset=13)
def typed(
    g: Graph,
    count: int = 1,
    scale: float = 1,
    bias=False,
    label: str = "",
    dtype=np.float32,
    kind: DTypeLike = "float32",
    folder: Path | None = None,
    limit: int | None = 4,
    task: Literal["mask", "tag"] = "mask",
    mode: Mode = Mode.FAST,
    shape: list[int] | None = None,
    pads=(0, 0),
    shapes: list[list[int]] | None = None,
    words: tuple[str, ...] = (),
    bits: Literal[4, 8] | None = None,
): ...


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("count", "-3", -3),
        ("scale", "2", 2.0),
        ("bias", "False", False),
        ("bias", "yes", True),
        ("label", "007=x", "007=x"),
        ("dtype", "float16", np.float16),
        ("dtype", "FLOAT", np.float32),
        ("kind", "bfloat16", ml_dtypes.bfloat16),
        ("folder", "a b", Path("a b")),
        ("limit", "none", None),
        ("task", "tag", "tag"),
        ("mode", "exact", Mode.EXACT),
        ("shape", "[1, 3]", [1, 3]),
        ("pads", "1,2,3", (1, 2, 3)),
        ("pads", "[]", ()),
        ("shapes", "[[1, 2], [3]]", [[1, 2], [3]]),
        ("shapes", "[1,2],[3]", [[1, 2], [3]]),
        ("words", '["a,b", c]', ("a,b", "c")),
    ],
)
def test_text_is_parsed_by_the_type(name, text, value):
    parsed = typed.parameters[name].convert(text)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("count", "1.5", "int"),
        ("pads", "[1,2", "list of int"),
        ("bias", "maybe", "bool"),
        ("dtype", "flot16", "mean 'float16'"),
    ],
)
def test_text_of_another_type_is_refused(name, text, words):
    with pytest.raises(ForgeError, match=words):
        typed.parameters[name].convert(text)


def test_a_value_outside_the_choices_is_unsupported_and_lists_them():
    with pytest.raises(UnsupportedError, match="mask, tag"):
        typed.parameters["task"].convert("translate")
    with pytest.raises(UnsupportedError, match="4, 8"):
        typed.parameters["bits"].convert(3)
    assert [typed.parameters["bits"].convert(value) for value in (8, None)] == [8, None]


def test_a_case_refuses_an_unknown_parameter_with_the_nearest():
    with pytest.raises(ForgeError, match="Did you mean 'count'"):
        typed.case("other", cuont=2)


def test_a_key_needs_only_one_target_that_takes_it(forge):
    assert forge("build", write_recipes(LINEAR, RELU), "-o", "out", "--set", "k=4").status == 0
    assert set(index()) == {"linear", "relu"}


@pytest.mark.parametrize(
    ("assignment", "words"),
    [("dtpye=float16", "Did you mean 'dtype'"), ("k=wide", "'wide'"), ("k", "KEY=VALUE")],
)
def test_a_bad_assignment_is_bad_usage(forge, assignment, words):
    outcome = forge("build", write_recipes(LINEAR), "-o", "out", "--set", assignment)
    assert outcome.status == 2
    assert words in outcome.stderr
    assert not Path("out").exists()
