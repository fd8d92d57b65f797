"""The command of `--fails`, as a backend: it gives no outputs, and only its ending counts."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from onnxforge.backends.command import program_folder, run_command, split_command, write_inputs
from onnxforge.backends.protocol import BackendError, LoadedModel
from onnxforge.errors import ForgeError
from onnxforge.model import load_model
from onnxforge.system.worker import CrashError


class FailingCommand:
    """A failure whose output does not hold `match` counts as a pass."""

    module: str | None = None
    requirement: str | None = None
    loads_when_run = True

    def __init__(self, command: str, match: re.Pattern[str] | None) -> None:
        self.command = command
        self.words = split_command(command, "--fails", ("model",))
        if "{outputs}" in command:
            raise ForgeError("--fails: only {model} and {inputs} are filled in; see --exec")
        self.name = Path(self.words[0]).name
        self.match = match

    def version(self) -> str:
        """A program has no way to tell its version."""
        return ""

    def load(self, path: str, options: Mapping[str, str]) -> LoadedModel:
        """The command first sees the model when it is run."""
        return partial(self._run, path)

    def _run(self, path: str, inputs: Mapping[str, Any]) -> list[Any]:
        with program_folder() as folder:
            if "{inputs}" in self.command:
                write_inputs(folder, load_model(path).proto.graph, inputs)
            status, output = run_command(self.words, all_output=True, model=path, inputs=folder)
        if not status:
            return []
        ending = str(CrashError(status))
        line = output.rpartition("\n")[2]
        if self.match and (found := self.match.search(output)):
            line = output[output.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
        elif self.match and not self.match.search(ending):
            return []
        raise BackendError(
            f"{ending}: {line}".removesuffix(": "), "crash" if status < 0 else "error"
        )
