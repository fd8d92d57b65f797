"""Packs a dict of float32 arrays to a file, and unpacks it into new arrays.

The first two rows time the call alone. Every other array of the 3 GiB bundle is transposed, and
has to be reordered on the way.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import GIB, MIB, Figure, forge, measure, python

TITLE = "Bundles"

_AS_LONG = 1.5
_EXTRA_MIB = 300
_ARRAY_BYTES = 16 * MIB

_SETUP = """
import sys, time
import numpy as np
from onnxforge import pack, unpack

path = sys.argv[1]

def arrays():
    block = np.random.default_rng(0).random((2048, 2048), np.float32)
    return {f"a{index}": block + index for index in range(int(sys.argv[2]))}
"""
_TIMED = """
start = time.process_time()
%s
print(time.process_time() - start)
"""
_PACK = _SETUP + "value = arrays()" + _TIMED % "pack(value, path)"
_SAVEZ = _SETUP + "value = arrays()" + _TIMED % "np.savez(path, **value)"
_UNPACK = _SETUP + _TIMED % "value = unpack(path)"
_LOAD = _SETUP + _TIMED % "value = dict(np.load(path))"
_PACK_MIXED = _SETUP + "pack([a.T if i % 2 else a for i, a in enumerate(arrays().values())], path)"


def figures(scratch: Path) -> Iterator[Figure]:
    """Time both directions beside numpy, and measure the memory of a bundle past 2 GB."""
    bundle, archive = scratch / "bundle.onnx", scratch / "arrays.npz"
    ours, theirs = _seconds(_PACK, bundle, fresh=True), _seconds(_SAVEZ, archive, fresh=True)
    yield _race("Pack 1 GiB", ours, "numpy.savez", theirs)
    yield _race("Unpack 1 GiB", _seconds(_UNPACK, bundle), "numpy.load", _seconds(_LOAD, archive))
    yield Figure("`onnxforge pack`, a .npz of 1 GiB", measure(forge("pack", archive, "-o", bundle)))
    yield Figure(
        "`onnxforge unpack`, to that .npz", measure(forge("unpack", bundle, "-o", archive))
    )
    archive.unlink()

    usage = measure(python(_PACK_MIXED, bundle, str(3 * GIB // _ARRAY_BYTES)), repeat=1)
    extra = usage.peak_mib - 3 * GIB / MIB
    is_external = Path(f"{bundle}.data").stat().st_size >= 3 * GIB
    yield Figure(
        "Pack 3 GiB, as external data",
        usage,
        f"the arrays: {3 * GIB // MIB:,} MiB",
        f"{extra:.0f} MiB more",
        f"under {_EXTRA_MIB} MiB more",
        is_external and extra < _EXTRA_MIB,
    )


def _seconds(code: str, path: Path, *, fresh: bool = False) -> float:
    """Return the least of three times. With `fresh`, each run finds no file at `path`."""
    times = []
    for _ in range(3):
        if fresh:
            path.unlink(missing_ok=True)
        times.append(float(subprocess.check_output(python(code, path, str(GIB // _ARRAY_BYTES)))))
    return min(times)


def _race(job: str, ours: float, peer: str, theirs: float) -> Figure:
    return Figure(
        job,
        f"{ours:.2f} s",
        f"`{peer}`: {theirs:.2f} s",
        f"{ours / theirs:.2f} times as long",
        f"at most {_AS_LONG} times",
        ours <= _AS_LONG * theirs,
    )
