import hashlib
import itertools
import os
import signal
import stat
import threading

import pytest

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData, load_model, write_model
from onnxforge.system.atomic_files import write_file
from onnxforge.system.payloads import StreamedPayload
from tests.model.helpers import adder, save_external, values_of


def test_missing_folders_are_made_and_the_umask_sets_permissions(tmp_path):
    before = os.umask(0o027)
    try:
        written = write_model(load_model(adder()), tmp_path / "a/b/m.onnx", ExternalData())
    finally:
        os.umask(before)
    assert [stat.S_IMODE(file.path.stat().st_mode) for file in written.files] == [0o640, 0o640]


def test_unchanged_files_are_not_touched(tmp_path):
    def write(seed):
        model = load_model(adder(seed))
        files = write_model(model, tmp_path / "m.onnx", ExternalData(), keep_unchanged=True).files
        for file in files:
            assert file.sha256 == hashlib.sha256(file.path.read_bytes()).hexdigest()
        return [file.changed for file in files], [file.path.stat().st_ino for file in files]

    _, inodes = write(0)
    assert write(0) == ([False, False], inodes)
    changed, new_inodes = write(1)
    assert (changed, new_inodes[1]) == ([True, False], inodes[1])


def test_a_failure_halfway_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "f").write_bytes(b"old")
    with pytest.raises(ForgeError, match="10 bytes was given 3"):
        write_file(tmp_path / "f", StreamedPayload(10, lambda: [b"new"]))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"f": b"old"}


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append((tmp_path / "pipe").read_bytes()))
    reader.start()
    write_model(load_model(adder()), tmp_path / "pipe")
    reader.join()
    assert received == [adder().SerializeToString()]
    assert (tmp_path / "pipe").is_fifo()


def test_a_folder_or_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ForgeError, match="it is a folder"):
        write_file(tmp_path, b"x")
    with pytest.raises(ForgeError, match="file: it is a file, but must be a folder"):
        write_file(tmp_path / "file/m.onnx", b"x")


def test_writers_of_one_file_take_turns(tmp_path):
    def write(byte):
        for _ in range(20):
            write_file(tmp_path / "f", StreamedPayload(10**5, lambda: [bytes([byte]) * 10**4] * 10))
            seen.add(len(set((tmp_path / "f").read_bytes())))

    seen = set()
    writers = [threading.Thread(target=write, args=[byte]) for byte in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert (seen, os.listdir(tmp_path)) == ({1}, ["f"])


def swap_weights_in_place(path, kill_at=None):
    """Rewrite the model with its data in another order, in a process that dies at some rename."""
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        steps, replace = itertools.count(), os.replace

        def dying_replace(*paths):
            for action in (lambda: replace(*paths), lambda: None):
                if next(steps) == kill_at:
                    os.kill(os.getpid(), signal.SIGKILL)
                action()

        os.replace = dying_replace
        model = load_model(path)
        model.proto.graph.initializer.reverse()
        write_model(model, path)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_any_step_leaves_a_model_that_fits_its_data(tmp_path):
    for step in itertools.count():
        path = save_external(adder(), tmp_path / str(step) / "m.onnx", location="m.onnx.data")
        status = swap_weights_in_place(path, kill_at=step)
        assert values_of(path) == values_of(adder())
        assert swap_weights_in_place(path) == 0
        assert values_of(path) == values_of(adder())
        assert sorted(os.listdir(path.parent)) == ["m.onnx", "m.onnx.data"]
        if status != -signal.SIGKILL:
            break
    assert (status, step) == (0, 8)


def test_external_data_is_asked_for_by_its_own_type(tmp_path):
    with pytest.raises(ForgeError, match="ExternalData, not True"):
        write_model(load_model(adder()), tmp_path / "m.onnx", True)


def test_onnxtxt_refuses_a_payload_that_ends_within_a_value(tmp_path):
    model = adder(count=2)
    model.graph.initializer[0].raw_data = bytes(7)
    with pytest.raises(ForgeError, match="the onnxtxt format cannot hold this model"):
        write_model(load_model(model), tmp_path / "m.onnxtxt")
