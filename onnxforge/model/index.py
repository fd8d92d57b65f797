"""`onnxforge.json`: the files in an output folder, and the errors that each model should have."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping, Set
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxforge.errors import ForgeError
from onnxforge.system.atomic_files import folder_lock, write_file
from onnxforge.system.text_files import read_text

INDEX_NAME = "onnxforge.json"
INDEX_FORMAT = 1


@dataclass(frozen=True)
class Expectation:
    """An error that a model has on purpose: a rule, and optionally the node that breaks it."""

    rule: str
    node: str | None = None

    @classmethod
    def parse(cls, text: str | Expectation) -> Expectation:
        """Read `RULE` or `RULE@NODE`. The node's name may itself hold an `@`."""
        if isinstance(text, Expectation):
            return text
        rule, at, node = text.partition("@")
        if not rule.strip() or (at and not node):
            raise ForgeError(f"{text!r} is not an expected error: write RULE or RULE@NODE.")
        return cls(rule.strip(), node or None)

    def to_json(self) -> dict[str, str | None]:
        """The form that the index and the JSON reports use."""
        return {"rule": self.rule, "node": self.node}

    def __str__(self) -> str:
        return self.rule if self.node is None else f"{self.rule}@{self.node}"


@dataclass(frozen=True)
class Case:
    """One model file with its test data. Paths are relative, with forward slashes."""

    model: str
    data: tuple[str, ...] = ()
    """The folder of each data set."""
    rtol: float = 1e-3
    atol: float = 1e-7
    """By default, both are those of onnx's backend runner."""
    random: bool = False
    """Whether the outputs differ from run to run, so that only shapes and dtypes count."""
    oracle: tuple[str, ...] = ()
    """Who gave the expected outputs: any of "recipe", "reference" and "onnxruntime"."""
    operators: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    opset: int | None = None
    """That of the default domain, if the model imports it."""

    def to_json(self) -> dict[str, object]:
        """The case as the index stores it."""
        return {name: list(v) if isinstance(v, tuple) else v for name, v in asdict(self).items()}


@dataclass(frozen=True)
class Entry:
    """What one recipe or fault wrote. Paths are relative to the folder, with forward slashes."""

    files: Mapping[str, str]
    """The SHA-256 of each file."""
    expect: tuple[Expectation, ...] = ()
    stale: tuple[str, ...] = ()
    """Files that an earlier build wrote under this name, remembered until they are pruned."""
    cases: tuple[Case, ...] = ()
    """One for each model file, if it was built with test data by a release after 0.1."""
    ignore: tuple[str, ...] = ()
    """The findings that its recipe waives, each as `RULE` or `RULE@NODE`."""

    def to_json(self) -> dict[str, object]:
        """The entry as the index stores it."""
        stored: dict[str, object] = {
            "files": dict(sorted(self.files.items())),
            "expect": [expectation.to_json() for expectation in self.expect],
        }
        if self.ignore:
            stored["ignore"] = list(self.ignore)
        if self.stale:
            stored["stale"] = sorted(self.stale)
        if self.cases:
            stored["cases"] = [case.to_json() for case in self.cases]
        return stored

    def keeping(self, files: Mapping[str, str], stale: Iterable[str]) -> Entry:
        """This entry with fewer files, and without the cases whose model is gone."""
        cases = tuple(case for case in self.cases if case.model in files)
        return Entry(files, self.expect, tuple(sorted(stale)), cases, self.ignore)


@dataclass(frozen=True)
class Index:
    """The entries of one folder, by model name."""

    models: Mapping[str, Entry] = field(default_factory=dict)

    def merged(self, entries: Mapping[str, Entry]) -> Index:
        """This index with `entries` added. A file stays listed, under those who wrote its bytes."""
        claimed = {path: sha for entry in entries.values() for path, sha in entry.files.items()}
        models = dict(entries)
        for name, old in self.models.items():
            if new := entries.get(name):
                stale = {*old.files, *old.stale} - claimed.keys()
                models[name] = replace(new, stale=tuple(sorted(stale)))
                continue
            files = {path: sha for path, sha in old.files.items() if claimed.get(path, sha) == sha}
            stale = set(old.stale) - claimed.keys()
            if files or stale:
                models[name] = old.keeping(files, stale)
        return Index(models)

    def without(self, paths: Set[str]) -> Index:
        """This index without `paths`, and without the entries that then list nothing."""
        models = {}
        for name, entry in self.models.items():
            files = {path: sha for path, sha in entry.files.items() if path not in paths}
            stale = tuple(path for path in entry.stale if path not in paths)
            if files or stale:
                models[name] = entry.keeping(files, stale)
        return Index(models)

    def to_bytes(self) -> bytes:
        """The file's content, which does not depend on the order of the builds."""
        models = {name: self.models[name].to_json() for name in sorted(self.models)}
        return (json.dumps({"format": INDEX_FORMAT, "models": models}, indent=2) + "\n").encode()


def read_index(folder: Path) -> Index:
    """The index of `folder`, which is empty if the folder has none."""
    path = folder / INDEX_NAME
    if not os.path.lexists(path):
        return Index()
    text = read_text(path)
    try:
        return _parse_index(json.loads(text), path)
    except (ValueError, RecursionError) as error:
        raise ForgeError(
            f"{path} is not a valid index: {error}. Fix it, or delete it and build again."
        ) from error


def write_index(folder: Path, index: Index) -> None:
    """Replace the index of `folder`. Hold the folder's lock from reading it until this returns."""
    write_file(folder / INDEX_NAME, index.to_bytes(), keep_unchanged=True)


def add_to_index(folder: Path, entries: Mapping[str, Entry]) -> None:
    """Add `entries` to the index of `folder`, safely beside other processes that do the same."""
    with folder_lock(folder):
        write_index(folder, read_index(folder).merged(entries))


def _parse_index(document: object, path: Path) -> Index:
    fields = _checked(document, dict, "the top level")
    version = _checked(fields.get("format"), int, '"format"')
    if version != INDEX_FORMAT:
        raise ForgeError(
            f"{path} has format {version}, and this onnxforge reads format {INDEX_FORMAT}. "
            "Upgrade onnxforge."
        )
    models = _checked(fields.get("models"), dict, '"models"')
    return Index({name: _parse_entry(name, entry) for name, entry in models.items()})


def _parse_entry(name: str, stored: object) -> Entry:
    fields = _checked(stored, dict, f"the entry {name!r}")
    files = _checked(fields.get("files"), dict, f'"files" of {name!r}')
    for path, digest in files.items():
        _checked(digest, str, f"the hash of {path!r}")
    expect = []
    for item in _checked(fields.get("expect", []), list, f'"expect" of {name!r}'):
        _checked(item, dict, f"an expected error of {name!r}")
        rule = _checked(item.get("rule"), str, f'a "rule" of {name!r}')
        if item.get("node") is not None:
            _checked(item["node"], str, f'a "node" of {name!r}')
        expect.append(Expectation(rule, item.get("node")))
    stale = _strings(fields, "stale", name)
    cases = _checked(fields.get("cases", []), list, f'"cases" of {name!r}')
    parsed = tuple(parse_case(name, case) for case in cases)
    return Entry(files, tuple(expect), stale, parsed, _strings(fields, "ignore", name))


def parse_case(name: str, stored: object) -> Case:
    """Read a case from its JSON form. Raises `ValueError`, whose message speaks of `name`."""
    fields = _checked(stored, dict, f"a case of {name!r}")
    opset = fields.get("opset")
    return Case(
        model=_checked(fields.get("model"), str, f'a "model" of {name!r}'),
        data=_strings(fields, "data", name),
        rtol=_tolerance(fields.get("rtol", Case.rtol), f'"rtol" of {name!r}'),
        atol=_tolerance(fields.get("atol", Case.atol), f'"atol" of {name!r}'),
        random=_checked(fields.get("random", False), bool, f'"random" of {name!r}'),
        oracle=_strings(fields, "oracle", name),
        operators=_strings(fields, "operators", name),
        dtypes=_strings(fields, "dtypes", name),
        opset=None if opset is None else _checked(opset, int, f'"opset" of {name!r}'),
    )


def _strings(fields: Mapping[str, object], key: str, name: str) -> tuple[str, ...]:
    items = _checked(fields.get(key, []), list, f'"{key}" of {name!r}')
    return tuple(_checked(item, str, f'an item in "{key}" of {name!r}') for item in items)


def _tolerance(value: Any, what: str) -> float:
    if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
        raise ValueError(f"{what} must be a number of at least 0")
    return float(value)


_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    bool: "true or false",
}


def _checked(value: object, kind: type, what: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{what} must be {_JSON_NAMES[kind]}")
    return value
