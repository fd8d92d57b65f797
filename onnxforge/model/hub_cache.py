"""Recognises the links by which the Hugging Face cache leads a snapshot's files to their bytes.

`<cache>/<repository>/snapshots/<revision>/<file>` links to `<cache>/<repository>/blobs/<etag>`.
Since huggingface_hub 2.8, that may link on to `<cache>/blobs/<2 hex>/<hash>`, which all
repositories share.
"""

import os
import re
from pathlib import Path

from onnxforge.system.atomic_files import folder_entry

_SHARED_MARKER = ".huggingface-shared-blobs"
_SHARED_BLOB = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}")
_MAX_LINKS = 40


def is_shared_blob(real: Path) -> bool:
    """Tell whether a path without links is a file of the store that repositories share."""
    named_well = _SHARED_BLOB.fullmatch(f"{real.parent.name}/{real.name}") is not None
    return named_well and os.path.isfile(real.parent.parent / _SHARED_MARKER)


def in_one_repository(model: Path, data: Path) -> bool:
    """Tell whether both paths lead to blobs of one cached repository, and to nothing else."""
    repository = _repository_of(model)
    return repository is not None and repository == _repository_of(data)


def _repository_of(path: Path) -> Path | None:
    before, blob = None, folder_entry(path)
    for _ in range(_MAX_LINKS):
        if not os.path.islink(blob):
            break
        before, blob = blob, folder_entry(blob.parent / os.readlink(blob))
    if before is None or os.path.islink(blob):
        return None
    if is_shared_blob(blob):
        if before.parent.parent.parent / "blobs" != blob.parent.parent:
            return None
        blob = before
    repository = blob.parent.parent
    is_cached = blob.parent.name == "blobs" and os.path.isdir(repository / "snapshots")
    return repository if is_cached else None
