"""Finds the tensors that a user names, in whichever graph they lie."""

from collections.abc import Mapping, Sequence

from onnxforge.errors import ForgeError
from onnxforge.model.lifting import enclosing
from onnxforge.model.outline import Body, Outline
from onnxforge.model.renaming import ScopedName
from onnxforge.wording import as_text, first_few, quoted, suggest


def find_tensors(outline: Outline, names: Sequence[str]) -> tuple[Body, list[ScopedName]]:
    """Return the outermost graph that sees all the names, and the value that each means there.

    Where branches share a name, the end of a graph's path goes before it: "then_branch/x".
    """
    bodies = list(outline.main.with_subgraphs())
    homes: dict[str, list[Body]] = {}
    for body in bodies:
        for name in body.definitions:
            homes.setdefault(name, []).append(body)
    meanings = [_meanings(homes, name) for name in names]
    for name, options in zip(names, meanings, strict=True):
        if not options:
            raise ForgeError(_why_unknown(outline, bodies, name))
    defining = {body for options in meanings for body in options}
    found: dict[Body, list[ScopedName]] = {}
    for body in bodies:  # Outer graphs come first.
        around = enclosing(body)
        # A graph that defines none of them sees only what the graph around it does.
        if body in defining and found.keys().isdisjoint(around):
            seen = [[(b, options[b]) for b in around if b in options] for options in meanings]
            if all(seen):
                found[body] = [values[0] for values in seen]
    if len(found) == 1:
        return found.popitem()
    if not found:
        places = [
            f"{quoted(name)} in {next(iter(options)).path}"
            for name, options in zip(names, meanings, strict=True)
        ]
        raise ForgeError(f"no one graph sees all these tensors: {first_few(places, 5)}")
    position, name = next((i, n) for i, n in enumerate(names) if outline.main not in meanings[i])
    choices = [f"'{v[position][0].path}/{v[position][1]}'" for v in found.values()]
    raise ForgeError(
        f"several subgraphs have a tensor {quoted(name)}; name one of {first_few(choices, 4)}"
    )


def _meanings(homes: Mapping[str, Sequence[Body]], name: str) -> dict[Body, str]:
    """Return each graph that defines `name`, with what it is called there."""
    return dict.fromkeys(homes.get(name, ()), name) or {
        body: name[place + 1 :]
        for place, character in enumerate(name)
        if character == "/"
        for body in homes.get(name[place + 1 :], ())
        if f"/{body.path}".endswith(f"/{name[:place]}")
    }


def _why_unknown(outline: Outline, bodies: list[Body], name: str) -> str:
    for body in outline.bodies:
        if name in body.definitions:
            return (
                f"the tensor {quoted(name)} lies in the function {body.root.path}, "
                "which cannot be cut; name the inputs and outputs of its call"
            )
    for node in (node for body in bodies for node in body.nodes):
        if name and node.proto.name == name and any(node.outputs):
            outputs = first_few([quoted(output) for output in node.outputs if output])
            return f"{quoted(name)} is a node, not a tensor. It gives {outputs}."
    known = {as_text(other) for body in bodies for other in body.definitions}
    return f"it has no tensor {quoted(name)}.{suggest(name, known)}"
