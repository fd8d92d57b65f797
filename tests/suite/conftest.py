import sys
from pathlib import Path

import pytest

from tests.suite.helpers import PLANTED


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # A recipe's folder would stay on it.
    Path("planted.py").write_text(PLANTED)
