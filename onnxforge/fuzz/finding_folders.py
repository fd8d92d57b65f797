"""Gives each cause of failures a folder, as soon as it is found."""

import itertools
import json
import os
from dataclasses import replace
from pathlib import Path

from onnxforge.backends.choice import ChosenRuntime
from onnxforge.errors import ForgeError
from onnxforge.fuzz.causes import FaultCause
from onnxforge.fuzz.results import FuzzFinding
from onnxforge.reduce.result_folder import write_result
from onnxforge.reduce.shrinking import FailingCase
from onnxforge.system.atomic_files import folder_lock, make_folder, write_file
from onnxforge.system.file_groups import new_folder
from onnxforge.system.text_files import read_text

FINDING_FILE = "finding.json"
_MOST_OPERATORS_NAMED = 4


class FindingFolders:
    """Adds folders, and changes none. A cause that an earlier run wrote keeps its folder."""

    def __init__(self, path: Path, runtime: ChosenRuntime, seed: int) -> None:
        self.warnings: list[str] = []
        self._path = path
        self._runtime = runtime
        self._seed = seed
        self._findings: dict[FaultCause, FuzzFinding] = {}
        self._read: set[str] = set()
        make_folder(path)
        if not os.access(path, os.W_OK):
            raise ForgeError(f"{path}: cannot write in this folder")
        self._read_others()

    @property
    def causes(self) -> tuple[FaultCause, ...]:
        """The causes that have a folder."""
        return tuple(self._findings)

    @property
    def findings(self) -> tuple[FuzzFinding, ...]:
        """Those that this run has met, by folder."""
        met = (finding for finding in self._findings.values() if finding.count)
        return tuple(sorted(met, key=lambda finding: finding.folder))

    def count(self, cause: FaultCause, reduced: FailingCase | None) -> FuzzFinding:
        """Count a failure, and write it if its cause is new."""
        if reduced is not None:
            with folder_lock(self._path):
                self._read_others()
                if earlier := next((one for one in self._findings if one.explains(cause)), None):
                    cause = earlier
                elif cause not in self._findings:
                    self._findings[cause] = self._write(cause, reduced)
        finding = self._findings[cause]
        self._findings[cause] = replace(finding, count=finding.count + 1)
        return self._findings[cause]

    def _write(self, cause: FaultCause, reduced: FailingCase) -> FuzzFinding:
        verdict, operators = reduced.verdict, tuple(sorted(cause.operators))
        is_long = len(operators) > _MOST_OPERATORS_NAMED
        words = cause.passes[:1] if is_long and cause.passes else operators[:_MOST_OPERATORS_NAMED]
        stem = "-".join([verdict.status, *words]).lower()
        names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
        folder = self._path / next(name for name in names if not os.path.lexists(self._path / name))
        finding = FuzzFinding(
            folder.name,
            verdict.status,
            operators,
            0,
            self._seed,
            verdict.message,
            reduced.nodes,
            cause.passes,
        )
        record = {"format": 1, **finding.to_json(), "runtime": self._identity}
        record |= {"symptom": cause.symptom, "words": cause.words}
        del record["count"], record["folder"]
        with new_folder(folder) as unfinished:
            write_result(unfinished, reduced, self._runtime)
            write_file(unfinished / FINDING_FILE, (json.dumps(record, indent=2) + "\n").encode())
        self._read.add(folder.name)
        return finding

    @property
    def _identity(self) -> list[str]:
        """The runtime's arguments, without the limits, which do not change what is wrong."""
        return ChosenRuntime(self._runtime.backend, self._runtime.options).arguments

    def _read_others(self) -> None:
        """Take in what earlier runs, and runs beside this one, found in the same runtime."""
        for file in sorted(self._path.glob(f"*/{FINDING_FILE}")):
            if (name := file.parent.name) in self._read or name.startswith("."):
                continue
            self._read.add(name)
            try:
                record = json.loads(read_text(file))
                if record["runtime"] != self._identity:
                    continue
                operators, passes = (tuple(map(str, record[k])) for k in ("operators", "passes"))
                symptom, words, status, message = (
                    str(record[key]) for key in ("symptom", "words", "status", "message")
                )
                seed, nodes = int(record["seed"]), int(record["nodes"])
            except (ForgeError, ValueError, KeyError, TypeError, RecursionError):
                self.warnings.append(f"{file} is not a finding of onnxforge, and is left alone")
                continue
            self._findings.setdefault(
                FaultCause(symptom, frozenset(operators), passes, words),
                FuzzFinding(name, status, operators, 0, seed, message, nodes, passes),
            )
