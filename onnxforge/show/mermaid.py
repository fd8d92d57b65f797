"""Draws a model as a Mermaid flowchart, with its faulty nodes marked."""

from collections import deque
from collections.abc import Iterator, Sequence

from onnxforge.model import Model
from onnxforge.show.diagram import Box, Diagram, diagram_of
from onnxforge.validation import validate
from onnxforge.wording import count_of

# Mermaid refuses more than 500 edges or 50,000 characters, and people stop reading well before.
_MOST_BOXES = 60
_MOST_EDGES = 300
_MOST_FAULT_LINES = 3
_LONGEST_LINE = 40
_STEPS_AROUND_FAULT = 3

_BRACKETS = {"node": ("[", "]"), "port": ("([", "])"), "model": ("{{", "}}")}


def draw_mermaid(model: Model) -> str:
    """Return the flowchart's source. A large graph is cut down to what lies near its errors."""
    diagram = diagram_of(model.proto, validate(model).errors)
    shown = _choose(diagram)
    lines = ["flowchart TD", *_groups(diagram, shown), *_edges(diagram, shown)]
    hidden = [box for index, box in enumerate(diagram.boxes) if index not in shown]
    if hidden:
        note = [f"{count_of(sum(box.kind == 'node' for box in hidden), 'more node')} not shown"]
        if faults := sum(len(box.faults) for box in hidden):
            note.append(f"with {count_of(faults, 'more error')}")
        lines += [
            f'  rest["{_label(note)}"]:::cut',
            "  classDef cut stroke-dasharray:4 4,fill:none",
        ]
    lines.append("  classDef fault fill:#fdd,stroke:#c00,stroke-width:3px,color:#600")
    return "\n".join(lines)


def _choose(diagram: Diagram) -> set[int]:
    """Return the boxes to draw: all, or those nearest to a fault, or else to the inputs."""
    if len(diagram.boxes) <= _MOST_BOXES:
        return set(range(len(diagram.boxes)))
    faulty = [index for index, box in enumerate(diagram.boxes) if box.faults]
    starts = [index for index in faulty if diagram.boxes[index].kind != "model"]
    if not starts:
        return {*range(_MOST_BOXES), *faulty}
    neighbours: dict[int, list[int]] = {}
    for source, target in diagram.edges:
        neighbours.setdefault(source, []).append(target)
        neighbours.setdefault(target, []).append(source)
    # Breadth first from all faults at once, so that each gets its share of the room.
    shown = set(faulty[:_MOST_BOXES])
    queue = deque((index, 0) for index in starts if index in shown)
    while queue:
        index, steps = queue.popleft()
        # Leave the far side of a much-used value, such as a mask, out of the picture.
        near = neighbours.get(index, [])
        if steps == _STEPS_AROUND_FAULT or (steps and len(near) > _MOST_BOXES // 6):
            continue
        for neighbour in near:
            if neighbour not in shown and len(shown) < _MOST_BOXES:
                shown.add(neighbour)
                queue.append((neighbour, steps + 1))
    return shown


def _groups(diagram: Diagram, shown: set[int]) -> Iterator[str]:
    """Yield the boxes, with those of each subgraph or function in a frame."""
    by_scope: dict[str, list[int]] = {}
    for index in sorted(shown):
        by_scope.setdefault(diagram.boxes[index].frame, []).append(index)
    for number, (frame, indices) in enumerate(by_scope.items()):
        boxes = [f"  n{index}{_shape(diagram.boxes[index])}" for index in indices]
        if frame:
            yield f'  subgraph s{number}["{_label([frame])}"]'
            yield from (f"  {box}" for box in boxes)
            yield "  end"
        else:
            yield from boxes


def _shape(box: Box) -> str:
    opening, closing = _BRACKETS[box.kind]
    faults = [f"error: {rule}" for rule in dict.fromkeys(box.faults)]
    if len(faults) > _MOST_FAULT_LINES + 1:
        faults[_MOST_FAULT_LINES:] = [f"and {len(faults) - _MOST_FAULT_LINES} more"]
    return f'{opening}"{_label([*box.lines, *faults])}"{closing}{":::fault" if faults else ""}'


def _edges(diagram: Diagram, shown: set[int]) -> Iterator[str]:
    drawn = [(a, b) for a, b in diagram.edges if a in shown and b in shown]
    for source, target in drawn[:_MOST_EDGES]:
        yield f"  n{source} --> n{target}"
    if len(drawn) > _MOST_EDGES:
        yield f'  edges["{count_of(len(drawn) - _MOST_EDGES, "more edge")} not shown"]'


def _label(lines: Sequence[str]) -> str:
    return "<br>".join(_escape(_shorten(line)) for line in lines if line) or " "


def _shorten(text: str) -> str:
    """Keep the end of a long name, where exporters put what tells nodes apart."""
    return text if len(text) <= _LONGEST_LINE else f"...{text[3 - _LONGEST_LINE :]}"


def _escape(text: str) -> str:
    """Spell as entities all that Mermaid, HTML or a Markdown fence might read as syntax."""
    return "".join(
        char if char.isalnum() or char in " ,./-" else f"#{ord(char)};"
        for char in (char if char.isprintable() else "\ufffd" for char in text)
    )
