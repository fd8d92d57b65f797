"""The facade is the whole public API, and a release promises to keep it."""

import ast
import inspect
from pathlib import Path

import onnxforge


def test_type_checkers_see_just_the_names_that_load():
    tree = ast.parse(Path(onnxforge.__file__).read_text("utf-8"))
    declared = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias)} - {None}
    assert declared == set(onnxforge.__all__)


def test_every_public_name_says_what_it_is_for():
    assert [
        name for name in onnxforge.__all__ if not inspect.getdoc(getattr(onnxforge, name))
    ] == []
