"""Removes the files that the index lists and a build no longer makes, and no others."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from onnxforge.errors import file_errors
from onnxforge.model.index import INDEX_NAME, Index
from onnxforge.recipes.folder.portable_paths import folded, parents


@dataclass(frozen=True)
class Pruning:
    """The index after pruning, the files to remove, and the listed paths that are not ours."""

    index: Index
    files: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()


def plan_pruning(
    folder: Path, index: Index, made: Collection[str], spared: Collection[str]
) -> Pruning:
    """Keep the current files of the entries `made`, and everything of the entries `spared`."""
    kept = {name: entry for name, entry in index.models.items() if name in spared}
    kept |= {name: replace(index.models[name], stale=()) for name in made}
    wanted = _paths(Index(kept))
    twins = {folded(os.path.normpath(path)): path for path in wanted}
    files, refused = [], []
    for path in sorted(_paths(index) - wanted):
        if not _is_inside(folder, path):
            refused.append(path)
        elif os.path.lexists(folder / path) and not _is_wanted(folder, path, twins):
            files.append(path)
    return Pruning(Index(kept), tuple(files), tuple(refused))


def remove(folder: Path, files: Collection[str]) -> None:
    """Remove files, and the folders that this leaves empty."""
    for path in files:
        with file_errors("remove", folder / path):
            (folder / path).unlink(missing_ok=True)
            for parent in (folder / name for name in parents(path)):
                if parent.is_symlink() or any(parent.iterdir()):
                    break
                parent.rmdir()


def _paths(index: Index) -> set[str]:
    return {path for entry in index.models.values() for path in (*entry.files, *entry.stale)}


def _is_inside(folder: Path, path: str) -> bool:
    """Whether `path` names a file within the folder, with no link on the way to it."""
    parts = PureWindowsPath(path).parts  # Splits at either slash, and knows drives.
    if not parts or ".." in parts or PureWindowsPath(path).anchor or "\0" in path:
        return False
    target = folder / path
    if target == folder / INDEX_NAME or (os.path.isdir(target) and not os.path.islink(target)):
        return False
    return Path(os.path.realpath(target.parent)) == Path(os.path.realpath(folder), path).parent


def _is_wanted(folder: Path, path: str, twins: dict[str, str]) -> bool:
    """Whether `path` is another spelling of a wanted file, as where letter case does not count."""
    twin = twins.get(folded(os.path.normpath(path)))
    if twin is None or not os.path.lexists(folder / twin):
        return False
    return os.path.samestat(os.lstat(folder / path), os.lstat(folder / twin))
