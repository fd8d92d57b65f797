"""The golden hashes of the architectures: one file per family, one hash per key and task.

Changed bytes are a breaking change. When one is meant, rewrite the hashes with

    python -m tests.architectures.golden [FAMILY...]
"""

import hashlib
import json
import sys
from pathlib import Path

from onnxforge.architectures.table import FAMILIES, family_members
from tests.architectures.helpers import built, contents

FOLDER = Path(__file__).with_name("golden")


def digest(files):
    """One hash of the names and contents of a folder's files."""
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def recorded(family):
    return json.loads((FOLDER / f"{family}.json").read_text())


def rewrite(family):
    hashes = {
        architecture.key: {
            task: digest(contents(built(architecture.key, task=task)))
            for task in architecture.tasks
        }
        for architecture in family_members(family)
    }
    (FOLDER / f"{family}.json").write_text(json.dumps(hashes, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or FAMILIES:
        rewrite(name)
