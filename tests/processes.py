"""Runs a command line in a real process. It is forked, which spares it the import of onnx."""

import multiprocessing
import os
import signal
import sys
import tempfile

import pytest

from onnxforge.cli.app import run


class Child:
    """A command line in a process group of its own."""

    def __init__(self, *arguments, prepare=lambda: None):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=self._main, args=(arguments, prepare))
        self.process.start()

    def _main(self, arguments, prepare):
        os.setpgrp()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.stdout = sys.stderr = self._log
        prepare()
        sys.exit(run([str(argument) for argument in arguments]))

    def wait(self):
        self.process.join(60)
        if self.process.is_alive():
            os.killpg(self.process.pid, signal.SIGKILL)
            pytest.fail("the command hangs")
        with self._log:
            self._log.seek(0)
            self.output = self._log.read()
        return self.process.exitcode
