"""Writes a model and its data file so that an interruption leaves the old pair or the new one."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from onnxforge.errors import ForgeError, file_errors
from onnxforge.model.data_layout import ExternalData, Rendered, render
from onnxforge.model.data_users import refers_to, shared_data_error, users_of
from onnxforge.model.lazy_model import Model
from onnxforge.system.atomic_files import (
    StagedFile,
    WrittenFile,
    discard_leftover,
    folder_entry,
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
    keep_checksums: bool = False,
) -> Written:
    """Write `model` in the format of the suffix of `path`, which may be where it was read from.

    With `keep_unchanged`, files are hashed, and one that holds the right bytes is not touched.
    `keep_checksums` is as for `render`.
    """
    path = Path(path)
    render_model = partial(render, model, path, external_data, keep_checksums=keep_checksums)
    rendered = render_model()
    refuse_to_change_input(model, path, rendered.files)
    if len(rendered.files) > 1 and is_stream(path):
        raise ForgeError(f"{path}: a model with external data must be written to a file")
    own = dict(rendered.files)
    for data_path in own.keys() - {path}:
        _refuse_to_replace_shared_data(path, data_path, own[data_path])
    attached = [path.parent / name for name, data in model.attached.items() if data is not None]
    files = [_write_attached(model, path, each, own.pop(each), keep_unchanged) for each in attached]
    if len(own) == 1:
        files.append(write_file(path, own[path], keep_unchanged=keep_unchanged))
        _remove_bridge(path)
    else:
        files += _write_pair(path, own, render_model, keep_unchanged)
    return Written(tuple(files), rendered.warnings)


def refuse_to_change_input(model: Model, path: Path, beside: Iterable[Path] = ()) -> None:
    """Refuse to write `path`, and the files `beside` it, over a file that `model` was read from.

    A `path` that is the model itself asks for it to be replaced, with its data.
    """
    if model.path is None:
        inputs = set(model.data_files.opened)
    else:
        inputs = {Path(os.path.realpath(model.path)), folder_entry(model.path)}
        if folder_entry(path) in inputs:
            return
        inputs.update(_data_entries(model))
    for target in (*beside, path):
        if folder_entry(target) in inputs:
            raise ForgeError(f"{target}: {model.label} needs this file; choose another name")


def _data_entries(model: Model) -> set[Path]:
    """Return the data files that the model's tensors were found in, and the links to them."""
    return {*model.data_files.opened, *map(folder_entry, model.data_files.named)}


def _refuse_to_replace_shared_data(path: Path, data_path: Path, data: Payload) -> None:
    if not os.path.isfile(data_path):
        return
    with file_errors("read", data_path.parent):
        users = users_of(data_path, path.parent)
    others = [user for user in users if os.path.realpath(user) != os.path.realpath(path)]
    if others and not holds(data_path, data.size, data.sha256()):
        raise shared_data_error(data_path, others[0])


def _write_attached(
    model: Model, path: Path, data_path: Path, data: Payload, keep_unchanged: bool
) -> WrittenFile:
    """Write a data file that is faulty on purpose. No older model is left to refer to it."""
    if refers_to(path, data_path) and not holds(data_path, data.size, data.sha256()):
        if model.path is not None and os.path.samefile(model.path, path):
            raise ForgeError(f"{data_path}: {model.label} needs this file; choose another name")
        with file_errors("remove", path):
            path.unlink()
    return write_file(data_path, data, keep_unchanged=keep_unchanged)


def _write_pair(
    path: Path,
    contents: dict[Path, Payload],
    render_model: Callable[..., Rendered],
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
    with StagedFile(data_path, part_of=path) as staged_data, StagedFile(path) as staged_model:
        data_hash = staged_data.fill(data, hashed=keep_unchanged)
        model_hash = staged_model.fill(content, hashed=True)
        model_changed = not holds(path, content.size, model_hash)
        if model_changed and refers_to(path, data_path):
            _cross_bridge(path, render_model, staged_data.written())
        staged_data.commit()
        if model_changed:
            staged_model.commit()
        _remove_bridge(path)
    return [
        WrittenFile(data_path, data.size, data_hash, changed=True),
        WrittenFile(path, content.size, model_hash, model_changed),
    ]


def _bridge_path(path: Path) -> Path:
    return hidden_sibling(path, ".data")


def _cross_bridge(path: Path, render_model: Callable[..., Rendered], data: Payload) -> None:
    """Put the new model at `path`, with its data under a name that the old model does not use.

    Two files cannot be replaced in one step. After this, nothing refers to the data file's real
    name, so that file and then the model can be replaced one at a time. The bridge is a copy,
    because onnx refuses a data file that has a second hard link.
    """
    bridge = _bridge_path(path)
    interim = render_model(data_name=bridge.name).files[path]
    with StagedFile(bridge, part_of=path) as staged:
        staged.fill(data)
        staged.commit()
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
