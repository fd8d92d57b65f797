"""The optional cache across runs. An entry is used only if all that it depends on is unchanged.

A catalog recipe depends on its request and the environment alone. A user's recipe may read
anything, so it is built anew in each run. Tests get copies, so they cannot damage an entry.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from onnxforge.errors import ForgeError
from onnxforge.model.index import add_to_index, read_index
from onnxforge.pytest_plugin.keys import ModelRequest, digest, environment_digest
from onnxforge.pytest_plugin.records import MODELS, read_record, write_record
from onnxforge.recipes import RecipeResult
from onnxforge.recipes.folder.building import build_one
from onnxforge.recipes.folder.portable_paths import check_name
from onnxforge.system.atomic_files import folder_lock, write_file
from onnxforge.system.payloads import FileSpan


class Cache:
    """A folder with one entry for each request. A stale entry is replaced."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def provide(self, request: ModelRequest, output: Path) -> RecipeResult:
        """Fill `output` from the cache, or build into it and keep a copy."""
        job = request.job
        if not job.built_in:
            return build_one(job, output, request.settings)
        entry = self._folder / digest(sys.prefix, request.key(contents=False))
        key = digest(environment_digest(), request.key(contents=True))
        with folder_lock(entry):
            if result := _fetch(entry, key, output):
                return result
            result = build_one(job, output, request.settings)
            if result.path and (kept := _copy(result, output, entry / MODELS)):
                write_record(entry, kept, key=key)
        return result


def _fetch(entry: Path, key: str, output: Path) -> RecipeResult | None:
    if (result := read_record(entry, key)) is None:
        return None
    try:
        return _copy(result, entry / MODELS, output)
    except ForgeError:
        return None  # A file of the entry is gone.


def _copy(result: RecipeResult, source: Path, target: Path) -> RecipeResult | None:
    """Copy a result's files. None if one of them is not what its hash says."""
    assert result.path is not None
    for path, sha256 in result.files.items():
        check_name(path, "file name")
        copy = write_file(target / path, FileSpan.of(source / path), keep_unchanged=True)
        if copy.sha256 != sha256:
            return None
    if (entry := read_index(source).models.get(result.name)) is None:
        return None
    add_to_index(target, {result.name: replace(entry, stale=())})
    return replace(result, path=target / result.path.relative_to(source))
