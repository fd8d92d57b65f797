"""Writes the generated files: `python -m scripts.generate [NAME...] [--check]`.

Each module in scripts/generators has `files()`, which maps paths in the repository to their text.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parent.parent
GENERATORS = sorted(path.stem for path in (ROOT / "scripts" / "generators").glob("[!_]*.py"))


def main() -> int:
    """Write the files, or with --check return 1 if any is out of date."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(GENERATORS))
    parser.add_argument("--check", action="store_true", help="write nothing")
    arguments = parser.parse_args()
    stale = False
    for name in arguments.names or GENERATORS:
        for relative, text in import_module(f"scripts.generators.{name}").files().items():
            path = ROOT / relative
            if path.exists() and path.read_text("utf-8") == text:
                continue
            if arguments.check:
                print(f"{relative} is out of date: run 'make generate'", file=sys.stderr)
                stale = True
            else:
                path.write_text(text, "utf-8", newline="\n")
                print(f"wrote {relative}")
    return int(stale)


if __name__ == "__main__":
    sys.exit(main())
