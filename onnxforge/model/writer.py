"""Writes a model and its data file so that an interruption leaves the old pair or the new one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onnxforge.errors import ForgeError, file_errors
from onnxforge.model import walk
from onnxforge.model.data_layout import ExternalData, render
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.lazy_model import Model
from onnxforge.model.reader import NotAModelError, load_model
from onnxforge.system.atomic_files import (
    StagedFile,
    WrittenFile,
    discard_leftover,
    hidden_sibling,
    holds,
    is_stream,
    write_file,
)
from onnxforge.system.payloads import Payload


@dataclass(frozen=True)
class Written:
    """What `write_model` did. The model's own file is last."""

    files: tuple[WrittenFile, ...]
    warnings: tuple[str, ...] = ()


def write_model(
    model: Model,
    path: str | os.PathLike[str],
    external_data: ExternalData | None = None,
    *,
    keep_unchanged: bool = False,
) -> Written:
    """Write `model` in the format of the suffix of `path`, which may be where it was read from.

    With `keep_unchanged`, files are hashed, and one that holds the right bytes is not touched.
    """
    path = Path(path)
    rendered = render(model, path, external_data)
    refuse_to_change_input(model, path, rendered.files)
    if len(rendered.files) > 1 and is_stream(path):
        raise ForgeError(f"{path}: a model with external data must be written to a file")
    own = dict(rendered.files)
    files = [
        write_file(path.parent / name, own.pop(path.parent / name), keep_unchanged=keep_unchanged)
        for name, content in model.attached.items()
        if content is not None
    ]
    if len(own) == 1:
        files.append(write_file(path, own[path], keep_unchanged=keep_unchanged))
        _remove_bridge(path)
    else:
        files += _write_pair(model, path, own, external_data, keep_unchanged)
    return Written(tuple(files), rendered.warnings)


def refuse_to_change_input(model: Model, path: Path, beside: Iterable[Path] = ()) -> None:
    """Refuse to write `path`, and the files `beside` it, over a file that `model` was read from.

    A `path` that is the model itself asks for it to be replaced, with its data.
    """
    if model.path is None:
        inputs = set(model.data_files.opened)
    else:
        inputs = {Path(os.path.realpath(model.path)), _entry(model.path)}
        if _entry(path) in inputs:
            return
        inputs.update(_data_entries(model))
    for target in (*beside, path):
        if _entry(target) in inputs:
            raise ForgeError(f"{target}: {model.label} needs this file; choose another name")


def _entry(path: Path) -> Path:
    """Return the folder entry that a rename onto `path` replaces."""
    return Path(os.path.realpath(path.parent)) / path.name


def _data_entries(model: Model) -> set[Path]:
    """Return the data files that the model's tensors were found in, and the links to them."""
    return {*model.data_files.opened, *map(_entry, model.data_files.named)}


def _write_pair(
    model: Model,
    path: Path,
    contents: dict[Path, Payload],
    external_data: ExternalData | None,
    keep_unchanged: bool,
) -> list[WrittenFile]:
    (data_path, data), (_, content) = contents.items()
    comparable = keep_unchanged and os.path.isfile(data_path)
    if comparable and holds(data_path, data.size, sha := data.sha256()):
        discard_leftover(data_path)
        written = write_file(path, content, keep_unchanged=True)
        _remove_bridge(path)
        return [WrittenFile(data_path, data.size, sha, changed=False), written]
    # Both files are staged before either moves, since both may be read from the old ones.
    with StagedFile(data_path) as staged_data, StagedFile(path) as staged_model:
        data_hash = staged_data.fill(data, hashed=keep_unchanged)
        model_hash = staged_model.fill(content, hashed=True)
        model_changed = not holds(path, content.size, model_hash)
        if model_changed and _refers_to(path, data_path):
            _cross_bridge(model, path, external_data, staged_data.written())
        staged_data.commit()
        if model_changed:
            staged_model.commit()
        _remove_bridge(path)
    return [
        WrittenFile(data_path, data.size, data_hash, changed=True),
        WrittenFile(path, content.size, model_hash, model_changed),
    ]


def _refers_to(path: Path, data_path: Path) -> bool:
    """Tell whether a model at `path` keeps tensors in `data_path`."""
    if not (path.is_file() and data_path.exists()):
        return False
    try:
        old = load_model(path)
    except NotAModelError:
        return False
    return any(
        os.path.normpath(path.parent / external_entries(site.tensor).get("location", ""))
        == os.path.normpath(data_path)
        for site in walk.tensors(old.proto)
        if is_external(site.tensor)
    )


def _bridge_path(path: Path) -> Path:
    return hidden_sibling(path, ".data")


def _cross_bridge(
    model: Model, path: Path, external_data: ExternalData | None, data: Payload
) -> None:
    """Put the new model at `path`, with its data under a name that the old model does not use.

    Two files cannot be replaced in one step. After this, nothing refers to the data file's real
    name, so that file and then the model can be replaced one at a time. The bridge is a copy,
    because onnx refuses a data file that has a second hard link.
    """
    bridge = _bridge_path(path)
    interim = render(model, path, external_data, data_name=bridge.name).files[path]
    write_file(bridge, data)
    # The final model is staged under the usual temporary name already.
    with StagedFile(path, slot="bridge") as staged:
        staged.fill(interim)
        staged.commit()


def _remove_bridge(path: Path) -> None:
    bridge = _bridge_path(path)
    discard_leftover(bridge)
    discard_leftover(path, slot="bridge")
    if bridge.exists():
        with file_errors("remove", bridge):
            bridge.unlink(missing_ok=True)
