"""Runs benchmarks: `python -m benchmarks [AREA...] [--write]`.

With `--write`, the sections that were run replace theirs in docs/benchmarks.md.
"""

import argparse
import compileall
import inspect
import os
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module, metadata
from itertools import compress
from pathlib import Path

from benchmarks.harness import Figure

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
AREAS = (
    "startup",
    "builder",
    "catalog",
    "lowering",
    "suite",
    "runtimes",
    "reduce",
    "validate",
    "mutants",
    "deployed",
    "planted",
    "generator",
    "fuzz_planted",
    "findings",
    "weights",
    "small_weights",
    "calibration",
    "bundles",
    "architectures",
    "scaling",
)
COLUMNS = ("Job", "onnxforge", "Compared with", "Result")
LIBRARIES = ("onnx", "onnxruntime", "numpy", "ml_dtypes", "polygraphy")

INTRODUCTION = """\
# Benchmarks

`make benchmarks` measures everything on this page and rewrites it; `python -m benchmarks AREA` \
prints one section. Unless a section says otherwise, a figure is the CPU time of a whole \
process, imports included, with its peak memory, and its wall time where that differs by over a \
tenth. Times are the least of a few runs, with the files in the page cache. They vary between \
runs, so compare only within a row.

{machine}
"""


def describe_machine() -> str:
    """Return the hardware and the versions that the figures belong to."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in LIBRARIES)
    return (
        f"Measured on {os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{platform.system()}, with Python {platform.python_version()}, {versions}."
    )


def cells_of(figure: Figure) -> list[str]:
    """Return a figure's text for each of `COLUMNS`."""
    return [str(cell) for cell in (figure.job, figure.ours, figure.beside, figure.result)]


def format_row(cells: Sequence[str]) -> str:
    """Return a row of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def format_table(figures: Sequence[Figure]) -> list[str]:
    """Return the lines of a table, without the columns that no figure fills."""
    rows = [cells_of(figure) for figure in figures]
    filled = [any(column) for column in zip(*rows, strict=True)]
    header, *lines = (format_row(list(compress(row, filled))) for row in (COLUMNS, *rows))
    return [header, "|---" * sum(filled) + "|", *lines]


def describe_target(figure: Figure) -> str:
    """Return what is printed after a row. The page has only the figures."""
    return "" if figure.met is None else f" {figure.target}: {'met' if figure.met else 'MISSED'}"


def run_area(area: str) -> tuple[str, bool]:
    """Run a benchmark, printing rows as they come. Return its section, and if targets hold."""
    module = import_module(f"benchmarks.{area}")
    title, figures = f"## {module.TITLE}", []
    print(title, flush=True)
    with tempfile.TemporaryDirectory(prefix="onnxforge-benchmark-") as scratch:
        for figure in module.figures(Path(scratch)):
            figures.append(figure)
            print(format_row(cells_of(figure)) + describe_target(figure), flush=True)
    lines = [title, "", inspect.getdoc(module) or "", "", *format_table(figures)]
    return "\n".join(lines) + "\n", all(figure.met is None or figure.met for figure in figures)


def write_section(area: str, section: str) -> None:
    """Put one section on the page, and keep the others."""
    parts = re.split(r"\n<!-- (\w+) -->\n", PAGE.read_text("utf-8") if PAGE.exists() else "")
    sections = {**dict(zip(parts[1::2], parts[2::2], strict=True)), area: section}
    body = "".join(f"\n<!-- {name} -->\n{sections[name]}" for name in AREAS if name in sections)
    PAGE.write_text(INTRODUCTION.format(machine=describe_machine()) + body, "utf-8")


def main() -> int:
    """Run the benchmarks that the command line names. Return 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(AREAS))
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.areas) - set(AREAS):
        parser.error(f"no such area: {', '.join(sorted(unknown))}")
    # An installed package is compiled already, and a checkout may not be.
    compileall.compile_dir(PAGE.parent.parent / "onnxforge", quiet=1)
    status = 0
    for area in arguments.areas or AREAS:
        section, all_met = run_area(area)
        if arguments.write:
            write_section(area, section)
        status |= not all_met
    return status


if __name__ == "__main__":
    sys.exit(main())
