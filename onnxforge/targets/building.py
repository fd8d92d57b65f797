"""`build`: from targets to a folder, or to a model in memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import overload

from onnxforge.errors import ForgeError
from onnxforge.model import ExternalData
from onnxforge.model.index import read_index
from onnxforge.recipes import BuildResult, Built
from onnxforge.recipes.folder.building import build_folder, check_folder
from onnxforge.recipes.folder.portable_paths import onnx_test_name
from onnxforge.recipes.jobs import DEFAULT_SEED, Job, Settings
from onnxforge.recipes.product import MODEL_IN_FOLDER
from onnxforge.recipes.run_job import build_in_memory
from onnxforge.system.limits import MAX_LAYERS, MAX_WRITTEN_BYTES, BuildLimits
from onnxforge.targets.filtering import RecipeFilter
from onnxforge.targets.resolving import Target, Targets, is_binary_model, raise_failures


@overload
def build(
    targets: Target,
    output: None = None,
    *,
    parameters: Mapping[str, object] | None = None,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    external_data_dir: str | os.PathLike[str] | None = None,
) -> Built: ...


@overload
def build(
    targets: Target | Iterable[Target],
    output: str | os.PathLike[str],
    *,
    parameters: Mapping[str, object] | None = None,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    external_data_dir: str | os.PathLike[str] | None = None,
    test_data: bool = False,
    external_data: ExternalData | None = None,
    check: bool = False,
    prune: bool = False,
    jobs: int = 1,
    operators: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    layout: str = "nested",
    max_size: int = MAX_WRITTEN_BYTES,
    max_layers: int = MAX_LAYERS,
) -> BuildResult: ...


def build(
    targets: Target | Iterable[Target],
    output: str | os.PathLike[str] | None = None,
    *,
    parameters: Mapping[str, object] | None = None,
    seed: int = DEFAULT_SEED,
    opset: int | None = None,
    ir_version: int | None = None,
    external_data_dir: str | os.PathLike[str] | None = None,
    test_data: bool = False,
    external_data: ExternalData | None = None,
    check: bool = False,
    prune: bool = False,
    jobs: int = 1,
    operators: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    layout: str = "nested",
    max_size: int = MAX_WRITTEN_BYTES,
    max_layers: int = MAX_LAYERS,
) -> Built | BuildResult:
    """Build recipes into the folder `output`, or one recipe in memory if there is none.

    A target is a `Recipe`, or anything that `onnxforge build` takes; the options are that
    command's. With `check`, drift is in the result and is not raised.

    Raises:
        BuildError: A recipe failed. The others were built.
        UnsupportedError: A recipe that was asked for by name does not support these options.
    """
    data_dir = None if external_data_dir is None else Path(external_data_dir)
    limits = BuildLimits(max_size, max_layers)
    settings = Settings(seed, opset, ir_version, test_data, external_data, data_dir, layout, limits)
    if output is None:
        if test_data or check or prune or external_data:
            raise ForgeError("test_data, external_data, check and prune need an output folder.")
        if operators or exclude:
            raise ForgeError("operators and exclude need an output folder.")
        return build_in_memory(Targets().select_one(targets, parameters), settings)
    only = RecipeFilter(operators, exclude)
    result = build_targets(
        targets, Path(output), parameters, settings, check=check, prune=prune, jobs=jobs, only=only
    )
    raise_failures(result.recipes)
    return result


def build_targets(
    targets: Target | Iterable[Target],
    output: Path,
    parameters: Mapping[str, object] | None,
    settings: Settings,
    *,
    check: bool,
    prune: bool,
    jobs: int,
    only: RecipeFilter | None = None,
) -> BuildResult:
    """Build into a folder, or check it. A recipe that fails is in the result, and is not raised."""
    folder = output.absolute()  # A recipe may change the working folder.
    selection = Targets().select(targets, parameters)
    if only is not None:
        selection = only.apply(selection, settings)
    if not check:
        _refuse_to_harm_models(selection.jobs, folder, settings, prune)
    run = check_folder if check else build_folder
    return run(selection, folder, settings, prune=prune, processes=jobs)


def _refuse_to_harm_models(
    jobs: Sequence[Job], folder: Path, settings: Settings, prune: bool
) -> None:
    """Refuse a build that would replace or prune a model which is one of its own targets."""
    given = [job for job in jobs if job.file is not None and is_binary_model(job.file)]
    if not given:
        return
    listed = read_index(folder).models.values() if prune else ()
    at_risk = [path for entry in listed for path in (*entry.files, *entry.stale)]
    for name in (job.recipe.name for job in jobs):
        place = onnx_test_name(name) if settings.layout == "onnx" else name
        at_risk.append(f"{place}/{MODEL_IN_FOLDER}" if settings.test_data else f"{name}.onnx")
    resolved = {os.path.realpath(folder / path) for path in at_risk if "\0" not in path}
    for job in given:
        if os.path.realpath(str(job.file)) in resolved:
            raise ForgeError(
                f"{job.origin}: building into {folder} would replace or prune this very file. "
                "Choose another folder."
            )
