"""A recipe together with everything that its build depends on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData
from onnxforge.recipes.definition import Recipe
from onnxforge.system.limits import BuildLimits
from onnxforge.wording import listed

DEFAULT_SEED = 42
LAYOUTS = ("nested", "onnx")
_FIRST_IR_WITH_OPSETS = 3


@dataclass(frozen=True)
class Settings:
    """The options that hold for every recipe of a build."""

    seed: int = DEFAULT_SEED
    opset: int | None = None
    ir_version: int | None = None
    test_data: bool = False
    external_data: ExternalData | None = None
    external_data_dir: Path | None = None
    """Where the data of existing models lies, if not beside them or their recipe file."""
    layout: str = "nested"
    """One of `LAYOUTS`."""
    limits: BuildLimits = field(default_factory=BuildLimits)

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS:
            raise ForgeError(f"There is no layout {self.layout!r}; choose {listed(LAYOUTS, 'or')}.")
        if self.layout == "onnx" and not self.test_data:
            raise ForgeError("The layout onnx is one of test cases, so it needs --test-data.")
        if self.external_data_dir is not None:
            folder = self.external_data_dir.absolute()  # A recipe may change the working folder.
            if not folder.is_dir():
                raise ForgeError(f"{folder}: there is no such folder of external data")
            object.__setattr__(self, "external_data_dir", folder)
        _check_range("opset", self.opset, 1, onnx.defs.onnx_opset_version())
        _check_range("IR version", self.ir_version, _FIRST_IR_WITH_OPSETS, onnx.IR_VERSION)


def _check_range(what: str, version: int | None, first: int, last: int) -> None:
    if version is not None and version not in range(first, last + 1):
        raise ForgeError(
            f"There is no {what} {version!r} to build for: onnx {onnx.__version__} "
            f"has {first} to {last}."
        )


@dataclass(frozen=True)
class Job:
    """A recipe that a target selected."""

    recipe: Recipe
    origin: str = ""
    """The file or the family that it came from, for messages."""
    by_name: bool = True
    """False if a glob or a whole file selected it, so that it may be skipped."""
    built_in: bool = False
    file: Path | None = None
    """The absolute path of the file that the target named, if it named one."""
    parameters: Mapping[str, object] = field(default_factory=dict)
    is_addition: bool = False
    """Whether it is a built-in recipe that the first release lacked."""
