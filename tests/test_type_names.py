"""A type's name means one thing in the whole package."""

import ast
from collections import defaultdict
from pathlib import Path

import onnxforge

PACKAGE = Path(onnxforge.__file__).parent
# It declares graphsurgeon's classes for type checkers, under graphsurgeon's names.
FOREIGN = PACKAGE / "graph" / "gs_types.py"


def type_names(source):
    """Yield the classes and the aliases of a module, without a leading underscore."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            yield node.name.lstrip("_")
    blocks = [tree.body, *(node.body for node in tree.body if isinstance(node, ast.If))]
    for block in blocks:
        yield from filter(None, map(alias_name, block))


def alias_name(statement):
    """An alias is a variable in CamelCase, but for a type variable, which is local to its uses."""
    match statement:
        case ast.Assign(value=ast.Call(func=ast.Name("TypeVar" | "ParamSpec"))):
            return None
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            name = name.lstrip("_")
            return name if name[:1].isupper() and not name.isupper() else None


def test_private_and_nested_classes_and_aliases_are_found():
    source = """
class _Outer:
    class Inner: ...
Sizes = tuple[int, ...]
_Shape: TypeAlias = "list[int]"
if TYPE_CHECKING:
    Row = list[str]
Item = TypeVar("Item")
LIMIT = 3
counter = 0
"""
    assert sorted(type_names(source)) == ["Inner", "Outer", "Row", "Shape", "Sizes"]


def test_no_two_types_share_a_name():
    places = defaultdict(list)
    for path in sorted(set(PACKAGE.rglob("*.py")) - {FOREIGN}):
        for name in type_names(path.read_text(encoding="utf-8")):
            places[name].append(path.relative_to(PACKAGE).as_posix())
    assert "Graph" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
