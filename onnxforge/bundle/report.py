"""What the commands `pack` and `unpack` did."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxforge.tensors.lazy_tensor import LazyTensor


@dataclass(frozen=True)
class BundleReport:
    """The files that were written, and the tensors in them."""

    files: Sequence[Path]
    tensors: Mapping[str, LazyTensor]
    random: Collection[str]
    """The names of the tensors that a generator stands for."""
    warnings: Sequence[str] = ()
    left_out: Sequence[str] = ()
    """The places of the values that a flat file cannot hold."""

    def to_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        tensors = [
            {
                "name": name,
                "dtype": tensor.dtype.name,
                "shape": tensor.shape,
                "bytes": tensor.size,
                "random": name in self.random,
            }
            for name, tensor in self.tensors.items()
        ]
        return {"files": [str(file) for file in self.files], "tensors": tensors}
