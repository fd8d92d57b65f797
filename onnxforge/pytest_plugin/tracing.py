"""Builds a recipe file in a fresh process, and notes everything that the build looks at.

The process is fresh so that the recipe's imports really happen, and because an audit hook cannot
be removed again.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, TypeAlias

from onnxforge.model.text_formats import text_format_of
from onnxforge.pytest_plugin.keys import Request, digest, file_digest, listing
from onnxforge.recipes import RecipeResult
from onnxforge.recipes.folder.building import build_one
from onnxforge.targets import Targets

Observations: TypeAlias = list[tuple[str, str, object]]
"""What a build looked at: the kind of thing, its name, and what it was at the time."""


def _variable_digest(name: str) -> str | None:
    # A variable may hold a secret, which must not end up in the cache.
    return digest(os.environ[name]) if name in os.environ else None


def _presence(path: str) -> list[object]:
    """What a recipe may learn of a path without opening it."""
    size = os.path.getsize(path) if os.path.isfile(path) else None
    return [size, os.path.isdir(path), os.path.islink(path) and os.readlink(path)]


_OBSERVERS: dict[str, Callable[[str], object]] = {
    "content": file_digest,
    "listing": listing,
    "presence": _presence,
    "variable": _variable_digest,
    "working folder": lambda _: os.getcwd(),
}
_UNTRACEABLE = (
    "subprocess.",
    "socket.",
    "sqlite3.",
    "os.system",
    "os.exec",
    "os.fork",
    "os.posix_spawn",
    "os.spawn",
)
_KNOWN_COMPILED = {*sys.stdlib_module_names, "google", "ml_dtypes", "numpy", "onnx"}
_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.serve(sys.argv[1])"


def still_hold(observations: Observations) -> bool:
    """Whether everything that a build looked at is as it was."""
    return all(_OBSERVERS[kind](name) == seen for kind, name, seen in observations)


def build_traced(request: Request, output: Path) -> tuple[RecipeResult, Observations | None] | None:
    """Build a request for a recipe file, or return None if another process cannot.

    There are no observations if the recipe did something that cannot be followed, such as
    starting a program.
    """
    job = request.job
    assert job.file is not None
    target = str(job.file) if text_format_of(job.file) else f"{job.file}::{job.recipe.name}"
    try:
        order = pickle.dumps((target, dict(job.parameters), request.settings, output))
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
    with tempfile.TemporaryDirectory(prefix="onnxforge-") as folder:
        mailbox = Path(folder, "mailbox")
        mailbox.write_bytes(order)
        if subprocess.run([sys.executable, "-c", _CHILD, mailbox, *sys.path]).returncode:
            return None
        answer: tuple[RecipeResult, Observations | None] = pickle.loads(mailbox.read_bytes())
    return answer


def serve(mailbox: str) -> None:
    """The child's side of `build_traced`."""
    order = Path(mailbox).read_bytes()
    tracer = _Tracer()
    tracer.start()
    target, parameters, settings, output = pickle.loads(order)
    result = build_one(Targets().select_one(target, parameters), output, settings)
    Path(mailbox).write_bytes(pickle.dumps((result, tracer.stop(output))))


class _Tracer:
    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], object] = {}
        self._modules_before = set(sys.modules)
        self._listening = True
        self._complete = True

    def start(self) -> None:
        sys.addaudithook(self._on_event)
        sys.meta_path.insert(0, self)
        # Python audits neither these calls nor the environment, so they are wrapped.
        for name in ("stat", "lstat", "access", "readlink"):
            self._wrap_probe(name)
        tracer = self

        class TracedEnvironment(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                tracer._note("variable", name)
                return super().__getitem__(name)

            def __iter__(self) -> Iterator[str]:
                tracer._complete = False
                yield from super().__iter__()

        os.environ.__class__ = TracedEnvironment

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None, /) -> None:
        """Note where a module would be found, since one that is added there changes the build."""
        for folder in sys.path if path is None else path:
            place = os.path.join(folder, name.rpartition(".")[2])
            self._note_path("presence", place)
            self._note_path("presence", f"{place}.py")

    def _wrap_probe(self, name: str) -> None:
        probe = getattr(os, name)

        def traced(path: Any, *arguments: Any, **options: Any) -> Any:
            self._note_path("presence", path)
            return probe(path, *arguments, **options)

        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if probe in supported:
                supported.add(traced)
        setattr(os, name, traced)

    def stop(self, output: Path) -> Observations | None:
        for name in sys.modules.keys() - self._modules_before:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            self._note_path("content", file)
            self._complete &= not _may_read_unseen(name, file)
        self._listening = False
        own = str(output.parents[1])  # The folder of this run, which is gone by the next.
        seen = [(*key, value) for key, value in self._seen.items() if not key[1].startswith(own)]
        return seen if self._complete else None

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._listening:
            return
        if event.startswith(_UNTRACEABLE):
            self._complete = False
        elif event not in ("open", "os.listdir", "os.scandir") or _is_importing():
            return
        elif event != "open":
            self._note_path("listing", arguments[0] or ".")
        elif not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            # A bare descriptor was opened by compiled code, as onnx opens external data.
            self._complete &= not isinstance(arguments[0], int)
            self._note_path("content", arguments[0])

    def _note_path(self, kind: str, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            if not os.path.isabs(path):
                self._note("working folder", "")
            self._note(kind, os.path.abspath(os.fsdecode(path)))

    def _note(self, kind: str, name: str) -> None:
        if self._listening and (kind, name) not in self._seen:
            self._listening = False  # Looking for ourselves raises events too.
            try:
                self._seen[kind, name] = _OBSERVERS[kind](name)
            finally:
                self._listening = True


def _may_read_unseen(module: str, file: object) -> bool:
    """Whether a module is compiled code that could open files without Python's knowing."""
    is_compiled = isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES))
    return is_compiled and module.partition(".")[0] not in _KNOWN_COMPILED


def _is_importing() -> bool:
    """Whether the import system raised the event. Its modules are noted at the end."""
    return sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")
