"""Rewrites the golden hashes of the catalog: `python -m scripts.golden`.

Changed bytes for an unchanged recipe are a breaking change, so `scripts.generate` leaves this
file alone. ops/ follows the installed onnx, and arch/ has hashes of its own.
"""

import json
import tempfile
from pathlib import Path

from onnxforge import build, catalog

GOLDEN = Path(__file__).parent.parent / "tests" / "catalog" / "golden.json"
FAMILIES = ("basic/*", "weights/*", "invalid/*", "dtypes/*", "patterns/*")

# onnxruntime writes the adapter, so its bytes are not ours to promise.
_NOT_OURS = "basic/lora_adapter"


def hashes(folder: Path) -> dict[str, str]:
    """Build the catalog into a folder, and give the SHA-256 of each file by its path."""
    recipes = [item for family in FAMILIES for item in catalog.find(family)]
    found = {}
    for result in build([r for r in recipes if r.name != _NOT_OURS], folder / "default").recipes:
        found.update(result.files)
    typed = build("dtypes/*", folder / "typed", parameters={"typed_field": True})
    for result in typed.recipes:
        if not result.name.endswith(".input"):
            found.update({f"{path} typed_field": digest for path, digest in result.files.items()})
    return dict(sorted(found.items()))


def main() -> None:
    """Write the file, and say what changed."""
    old = json.loads(GOLDEN.read_text("utf-8")) if GOLDEN.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        new = hashes(Path(folder))
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) != new.get(path):
            print("added" if path not in old else "changed" if path in new else "removed", path)
    GOLDEN.write_text(json.dumps(new, indent=1) + "\n", "utf-8", newline="\n")


if __name__ == "__main__":
    main()
