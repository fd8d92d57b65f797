"""Holds each fault against onnx's checker and onnxruntime, which share no code with our rules."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import onnxforge
from onnxforge.catalog import invalid
from onnxforge.validation import RULES

FAULTS = onnxforge.list_faults()


def witnesses(paths):
    script = Path(__file__).with_name("witnesses.py")
    done = subprocess.run([sys.executable, script, *paths], capture_output=True, check=True)
    return {Path(path).stem: names for path, names in json.loads(done.stdout).items()}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    onnxforge.build("invalid/*", folder)
    return witnesses(folder.glob("invalid/*.onnx"))


def test_each_fault_is_noticed_by_those_that_its_page_names(verdicts):
    claimed = {fault.name: list(fault.noticed_by) for fault in FAULTS}
    assert {name: verdicts[name] for name in claimed} == claimed


def test_someone_else_refuses_every_invalid_model_of_the_catalog(verdicts):
    assert len(verdicts) == len(FAULTS) + 8
    assert [name for name, refusers in verdicts.items() if not refusers] == []


def test_nobody_refuses_the_models_before_their_faults(tmp_path):
    hosts = [invalid._layer, invalid._lookup, invalid._branches, invalid._call]
    onnxforge.build(hosts, tmp_path)
    assert list(witnesses(tmp_path.rglob("*.onnx")).values()) == [[]] * len(hosts)


def test_every_static_error_rule_has_a_fault():
    static = [rule for rule in RULES.values() if rule.stage not in ("access", "run")]
    errors = {rule.name for rule in static if rule.severity == "error"}
    assert {fault.rule for fault in FAULTS} == errors
