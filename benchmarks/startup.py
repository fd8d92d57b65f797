"""The commands run in turn, fifteen times each. Typer's application has two empty commands, and
its plain help, which onnxforge uses, does not import Rich. `validate` gets a model of one node.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Command, Figure, Usage, forge, measure, python

TITLE = "Start-up"

BARE_APP = """
import typer
app = typer.Typer({})
app.command("one")(lambda: None)
app.command("two")(lambda: None)
app()
"""


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield a row for each kind of help, and one for a small model."""
    peers = [
        python(BARE_APP.format(setting), "--help") for setting in ("", "rich_markup_mode=None")
    ]
    ours, bare, plain = _in_turn(forge("--help"), *peers)
    ratio = ours.cpu / bare.cpu
    yield Figure(
        "`--help`", ours, f"Typer: {bare}", f"{ratio:.2f} times", "at most 1.25", ratio <= 1.25
    )
    yield Figure("`--help`", ours, f"Typer, plain: {plain}", f"{ours.cpu / plain.cpu:.2f} times")

    measure(forge("build", "weights/conv", "-o", scratch), repeat=1)
    small, floor = _in_turn(
        forge("validate", scratch / "weights/conv.onnx"), python("import numpy")
    )
    ratio = small.cpu / floor.cpu
    beside = f"`import numpy`: {floor}"
    yield Figure("A small `validate`", small, beside, f"{ratio:.1f} times", "at most 4", ratio <= 4)


def _in_turn(*commands: Command) -> list[Usage]:
    rounds = [[measure(command, repeat=1) for command in commands] for _ in range(15)]
    return [min(runs, key=lambda run: run.cpu) for runs in zip(*rounds, strict=True)]
