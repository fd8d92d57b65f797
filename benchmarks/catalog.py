"""Builds `basic/`, `weights/`, `invalid/` and `dtypes/` into an empty folder, with one command."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, forge, measure, python

TITLE = "The catalog"
FAMILIES = ("basic/*", "weights/*", "invalid/*", "dtypes/*")


def figures(scratch: Path) -> Iterator[Figure]:
    """Time the build beside the import."""
    folder = scratch / "catalog"
    floor = measure(python("import onnx"), repeat=5)
    ours = measure(
        forge("build", *FAMILIES, "-o", folder),
        repeat=5,
        before=lambda: shutil.rmtree(folder, ignore_errors=True),
    )
    yield Figure(
        f"Build {len(list(folder.rglob('*.onnx')))} models",
        ours,
        f"`import onnx`: {floor}",
        f"{ours.cpu / floor.cpu:.1f} times as long",
        "under 3 times",
        ours.cpu < 3 * floor.cpu,
    )
