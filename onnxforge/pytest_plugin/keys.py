"""Digests of what a model depends on: the request, files, and the installed packages."""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import platform
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path, PurePath

import numpy as np

import onnxforge
from onnxforge.errors import UnsupportedError
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.recipes.parameters import REQUIRED

_LIBRARIES = ("onnx", "numpy", "protobuf", "ml_dtypes", "onnx_graphsurgeon", "safetensors")


@dataclass(frozen=True)
class ModelRequest:
    """One recipe with its parameters and settings."""

    job: Job
    settings: Settings
    source: str
    """Says which recipe this is, in the same words in every process of a run."""

    def key(self, *, contents: bool) -> str:
        """A digest of the request. With `contents`, also of what its path parameters hold."""
        values = {
            name: _describe(self._value(name), contents) for name in self.job.recipe.parameters
        }
        return digest(self.source, self.job.recipe.name, self.settings, sorted(values.items()))

    def _value(self, name: str) -> object:
        parameter = self.job.recipe.parameters[name]
        if name not in self.job.parameters:
            return None if parameter.default is REQUIRED else parameter.default
        try:
            return parameter.convert(self.job.parameters[name])
        except UnsupportedError:
            return self.job.parameters[name]


def digest(*parts: object) -> str:
    """A short hash of values whose `repr` says all about them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _describe(value: object, contents: bool) -> object:
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, PurePath):
        return "path", os.path.abspath(value), contents and tree_digest(Path(value))
    if isinstance(value, list | tuple):
        return type(value).__name__, [_describe(item, contents) for item in value]
    if isinstance(value, dict):
        return "dict", _describe(list(value.items()), contents)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return "dtype", str(np.dtype(value))
    try:
        return "object", hashlib.sha256(pickle.dumps(value)).hexdigest()
    except (pickle.PicklingError, TypeError, AttributeError):
        return "unique", os.urandom(16)  # It cannot be compared, so nothing is reused.


def file_digest(path: str | Path) -> str | None:
    """The hash of a file's content, or None if it cannot be read."""
    try:
        status = os.stat(path)
        if not os.path.isfile(path):
            return None
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        # Clocks are too coarse to tell two quick edits apart, and a small file is quickly read.
        return _large_file_digest(path, stamp) if status.st_size > 2**20 else _read_digest(path)
    except OSError:
        return None


@functools.cache
def _large_file_digest(path: str | Path, _stamp: object) -> str:
    return _read_digest(path)


def _read_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_digest(path: Path, above: tuple[str, ...] = ()) -> str | None:
    """The hash of a file, or of the names and contents in a folder, with links followed."""
    real = os.path.realpath(path)
    if not os.path.isdir(path) or real in above:
        return file_digest(path)
    names = [name for name in listing(path) or () if name != ".git"]
    return digest([(name, tree_digest(path / name, (*above, real))) for name in names])


def listing(folder: str | Path) -> list[str] | None:
    """The names in a folder, or None if it cannot be read."""
    try:
        return sorted(name for name in os.listdir(folder) if name != "__pycache__")
    except OSError:
        return None


@functools.cache
def environment_digest() -> str:
    """A digest of Python, the installed packages, and the source of onnxforge itself."""
    own = Path(onnxforge.__file__).parent
    sources = [(p.relative_to(own).as_posix(), file_digest(p)) for p in sorted(own.rglob("*.py"))]
    packages = {
        name for folder in sys.path for name in listing(folder) or () if name.endswith("-info")
    }
    # A library that is built from source may change under one version number.
    records = [
        distribution.read_text("RECORD")
        for name in (*_LIBRARIES, "onnxruntime", "onnxruntime_gpu")
        for distribution in metadata.distributions(name=name)
    ]
    return digest(sys.version, platform.machine(), sources, sorted(packages), records)
