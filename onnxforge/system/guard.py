"""Removes a worker's programs and temporary files, also if this process is killed."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from weakref import WeakSet

from onnxforge.errors import ForgeError

# Its input ends when we do. A shell starts in a hundredth of the time that Python takes.
_SCRIPT = """
while read -r line; do group=$line; done
[ -z "$group" ] || kill -s KILL -- "-$group"
[ -z "$1" ] || rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"""

_guards: "WeakSet[CleanupGuard]" = WeakSet()


class CleanupGuard:
    """A temporary folder, and a process that removes it and ends a process group after our death.

    Where there is no shell, only `close` cleans up.
    """

    def __init__(self, parent_folder: str | None = None) -> None:
        self.folder: str | None = None
        """None on a read-only system, which can still run a model that has a file."""
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self.folder = os.path.abspath(tempfile.mkdtemp(prefix="onnxforge-", dir=parent_folder))
        with suppress(FileNotFoundError):
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "onnxforge-guard", self.folder or ""],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # A signal to our whole group must spare it.
            )
        _guards.add(self)

    def watch(self, group: int | None) -> None:
        """Name the process group to end, in place of the last one."""
        if self._process is not None and self._process.stdin is not None:
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{group or ''}\n".encode())

    def close(self) -> None:
        """Remove the folder, and end the guard."""
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
        if self._process is not None:
            with self._process:
                self._process.kill()

    def _disown(self) -> None:
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()
            self._process.returncode = 0  # It is not this process's child.
        self._process = self.folder = None


@contextmanager
def temporary_folder() -> Iterator[str]:
    """Yield a folder that is removed after the block, or after our death."""
    with closing(CleanupGuard()) as guard:
        if guard.folder is None:
            raise ForgeError("cannot make a temporary folder: set TMPDIR to one that is writable")
        yield guard.folder


def _disown_all() -> None:
    """A copy of this process would keep the guards' inputs open after our death."""
    for guard in _guards:
        guard._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
