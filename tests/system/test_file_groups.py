"""Files that belong together are all old or all new, wherever their writer is killed."""

import multiprocessing
import os
import signal
import time
from contextlib import ExitStack

import pytest

from onnxforge import ForgeError
from onnxforge.system.atomic_files import StagedFile, write_file
from onnxforge.system.file_groups import commit_together, new_folder

NAMES = ("-a", "b $(c)")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def replace_all(folder, renames_before_death):
    os.setpgrp()
    replace, left = os.replace, iter(range(renames_before_death))

    def dying(source, target):
        if next(left, None) is None:
            os.killpg(0, signal.SIGKILL)
        replace(source, target)

    os.replace = dying
    with ExitStack() as stack:
        staged = [stack.enter_context(StagedFile(folder / name)) for name in NAMES]
        for file in staged:
            file.file.write(b"new")
        commit_together(staged, [folder / "obsolete"])


@pytest.mark.parametrize(("renames", "status"), [(0, -9), (1, -9), (2, 0)])
def test_the_renames_are_finished_after_a_kill(tmp_path, renames, status):
    for name in (*NAMES, "obsolete"):
        (tmp_path / name).write_text("old")
    context = multiprocessing.get_context("fork")
    (process := context.Process(target=replace_all, args=(tmp_path, renames))).start()
    process.join()
    end = time.monotonic() + 10
    while (tmp_path / "obsolete").exists() and time.monotonic() < end:
        time.sleep(0.01)
    assert (process.exitcode, contents(tmp_path)) == (status, dict.fromkeys(NAMES, "new"))


def test_a_new_folder_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(ForgeError, match="case/a: it is a file"):  # noqa: SIM117
        with new_folder(tmp_path / "case") as folder:
            write_file(folder / "a", b"")
            write_file(folder / "a/b", b"")
    assert not list(tmp_path.iterdir())
    write_file(folder / "left by a kill", b"")
    with new_folder(tmp_path / "case") as folder:
        write_file(folder / "a", b"new")
        assert not (tmp_path / "case").exists()
    assert (os.listdir(tmp_path), contents(tmp_path / "case")) == (["case"], {"a": "new"})
