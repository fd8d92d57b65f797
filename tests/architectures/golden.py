"""The golden hashes of the architectures: one file for each, with one hash for each task.

Changed bytes are a breaking change. To record a new architecture, or a change that is meant, run

    python -m tests.architectures.golden [NAME...]
"""

import hashlib
import json
import sys
from pathlib import Path

from onnxforge.architectures.registry import all_architectures
from tests.architectures.helpers import TIMM_NETS, built, contents

FOLDER = Path(__file__).with_name("golden")


def digest(files):
    """One hash of the names and contents of a folder's files."""
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def recorded(name):
    path = FOLDER / f"{name}.json"
    assert path.exists(), f"{name} has no hashes: python -m tests.architectures.golden {name}"
    return json.loads(path.read_text())


def rewrite(name):
    tasks = all_architectures()["default-timm-config" if name in TIMM_NETS else name].tasks
    hashes = {task: digest(contents(built(name, task=task))) for task in tasks}
    (FOLDER / f"{name}.json").write_text(json.dumps(hashes, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or [*all_architectures(), *TIMM_NETS]:
        rewrite(name)
