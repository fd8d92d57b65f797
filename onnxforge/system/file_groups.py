"""Writes files that only make sense together, such as a model and its test data."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from onnxforge.errors import ForgeError, file_errors
from onnxforge.system.atomic_files import StagedFile, force_folder_to_disk
from onnxforge.system.interrupts import interrupt_deferred

_UNFINISHED_FOLDER = ".onnxforge-unfinished"

# Its input ends when we do. The arguments are pairs, and an empty source removes the target.
_FINISH = """
read -r _
while [ $# -gt 0 ]; do
    if [ -z "$1" ]; then rm -f -- "$2"; elif [ -e "$1" ]; then mv -f -- "$1" "$2"; fi
    shift 2
done
"""


def commit_together(staged: Sequence[StagedFile], obsolete: Sequence[Path] = ()) -> None:
    """Move all of `staged` into place and remove `obsolete`, even if we are killed midway."""
    moves = [move for file in staged if (move := file.prepare())]
    with interrupt_deferred(), _finished_after_our_death([*moves, *(("", o) for o in obsolete)]):
        for file in staged:
            file.move()
        for path in obsolete:
            with file_errors("remove", path):
                path.unlink(missing_ok=True)
    for folder in {target.parent for _, target in moves}:
        with file_errors("write", folder):
            force_folder_to_disk(folder)


@contextmanager
def _finished_after_our_death(moves: Sequence[tuple[Path | str, Path]]) -> Iterator[None]:
    """No system call renames several files, so a shell stands by to do the rest."""
    with ExitStack() as stack:
        with suppress(OSError):  # Without one, each file is still whole.
            shell = subprocess.Popen(
                ["/bin/sh", "-c", _FINISH, "onnxforge-finish", *(p for m in moves for p in m)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # A signal to our whole group must spare it.
            )
            stack.enter_context(shell)
            stack.callback(shell.wait)  # It must be dead before its input is closed.
            stack.callback(shell.kill)
        yield


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `path` if the block ends well.

    Hold the lock of the parent folder: what a killed process left there is removed.
    """
    unfinished = path.with_name(_UNFINISHED_FOLDER)
    shutil.rmtree(unfinished, ignore_errors=True)
    try:
        with file_errors("make this folder", path):
            unfinished.mkdir()
        try:
            yield unfinished
        except ForgeError as error:  # The user knows the folder by its final name.
            raise ForgeError(str(error).replace(str(unfinished), str(path))) from error
        with file_errors("make this folder", path):
            os.rename(unfinished, path)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
