"""Builds each requested model once in a run, whichever of the run's processes asks first."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnxforge.pytest_plugin.cache import Cache
from onnxforge.pytest_plugin.keys import ModelRequest
from onnxforge.pytest_plugin.records import MODELS, read_record, write_record
from onnxforge.recipes import Recipe, RecipeResult
from onnxforge.recipes.folder.building import build_one
from onnxforge.recipes.jobs import Job, Settings
from onnxforge.system.atomic_files import folder_lock
from onnxforge.targets import Target, Targets


class Store:
    """The models of one pytest run. A relative recipe file is looked for in each of `roots`."""

    def __init__(self, folder: Path, roots: Sequence[Path], cache: Cache | None) -> None:
        self._folder = folder
        self._cache = cache
        self._targets = Targets(roots)
        self._sources: dict[Recipe, str] = {}

    def requests(
        self, targets: Iterable[Target], parameters: Mapping[str, object], settings: Settings
    ) -> list[ModelRequest]:
        """A request for each recipe that the targets select."""
        jobs = self._targets.select_all(targets, parameters)
        return [self._request(job, settings) for job in jobs]

    def one_request(
        self, target: Target, parameters: Mapping[str, object], settings: Settings
    ) -> ModelRequest:
        """The request for a target that stands for one recipe."""
        return self._request(self._targets.select_one(target, parameters), settings)

    def get(self, request: ModelRequest) -> RecipeResult:
        """The result of a request, which is built now unless it has been already."""
        home = self.folder_of(request).parent
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with folder_lock(home):
            if record := read_record(home):
                return record
            if self._cache is not None:
                result = self._cache.provide(request, home / MODELS)
            else:
                result = build_one(request.job, home / MODELS, request.settings)
            write_record(home, result)
        for warning in result.warnings:
            warnings.warn(f"{result.name}: {warning}", stacklevel=3)
        return result

    def folder_of(self, request: ModelRequest) -> Path:
        """The output folder of a request, which holds its files and their index."""
        return self._folder / request.key(contents=True) / MODELS

    def _request(self, job: Job, settings: Settings) -> ModelRequest:
        if job.built_in or job.file is not None:
            source = str(job.file or "catalog")
        else:
            source = self._sources.get(job.recipe) or self._name_object(job.recipe)
        return ModelRequest(replace(job, by_name=True), settings, source)

    def _name_object(self, recipe: Recipe) -> str:
        """Name a `Recipe` by the variable that holds it, or else as this process's own."""
        variables = (
            f"{name}:{variable}"
            for name, module in list(sys.modules.items())
            for variable, value in list(getattr(module, "__dict__", {}).items())
            if value is recipe
        )
        source = min(variables, default=None)
        if source is None or source in self._sources.values():
            source = os.urandom(16).hex()
        self._sources[recipe] = source
        return source
