"""`onnxforge --help` beside the help of a Typer application with two empty commands. The two run
in turn, fifteen times each."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, forge, measure, python

TITLE = "Start-up"

BARE_APP = """
import typer
app = typer.Typer()
app.command("one")(lambda: None)
app.command("two")(lambda: None)
app()
"""


def figures(scratch: Path) -> Iterator[Figure]:
    """Yield the one row."""
    commands = (forge("--help"), python(BARE_APP, "--help"))
    rounds = [[measure(command, repeat=1) for command in commands] for _ in range(15)]
    ours, bare = (min(runs, key=lambda run: run.cpu) for runs in zip(*rounds, strict=True))
    ratio = ours.cpu / bare.cpu
    yield Figure(
        "`--help`", ours, f"Typer: {bare}", f"{ratio:.2f} times", "at most 1.25", ratio <= 1.25
    )
