"""What running a recipe yields, before anything is validated or written."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from onnx import ModelProto, TensorProto

from onnxforge.errors import ForgeError
from onnxforge.graph import export_graph
from onnxforge.model import ExternalDataError, Model, NotAModelError, load_model, walk
from onnxforge.model.external import external_entries, is_external
from onnxforge.model.index import Expectation
from onnxforge.recipes.results import Built
from onnxforge.system.payloads import MemoryPayload, Payload

MAIN = ""
"""Stands for the name of a recipe's own model, whose file name depends on the layout."""

MODEL_IN_FOLDER = "model.onnx"
"""That file name, where a recipe has a folder to itself."""

GivenValues: TypeAlias = Mapping[str, Any] | Sequence[Any]

_HINTS = {
    "ndarray": " To store an array, write its bytes, or the model that pack makes of it.",
    "str": " To read a model from a file, give a pathlib.Path.",
    "TensorProto": " To store it, write its SerializeToString().",
    "GraphProto": " Wrap it with onnx.helper.make_model.",
    "Variable": " Make it an output with g.output(name, value), and return nothing.",
}


@dataclass(frozen=True)
class Sample:
    """What a recipe fixes of one set of test data."""

    inputs: GivenValues = ()
    outputs: GivenValues = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    model: str | None = None
    further: bool = False


@dataclass
class Product:
    """The models and files of one recipe, by their names beside the model."""

    expect: tuple[Expectation, ...] = ()
    ignore: tuple[str, ...] = ()
    models: dict[str, Model] = field(default_factory=dict)
    files: dict[str, Payload] = field(default_factory=dict)
    graphs: dict[str, Any] = field(default_factory=dict)
    """The graph that a model came from, which knows the source line of each node."""
    samples: list[Sample] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    source_folder: Path | None = None
    """Where the external data of a given ModelProto is looked for, without `data_dir`."""
    data_dir: Path | None = None

    def add_model(self, name: str, content: object) -> None:
        """Take a graph, a model, its bytes or path, or a result that holds one."""
        for earlier in (self.models, self.files, self.graphs):
            earlier.pop(name, None)
        if isinstance(content, Model):
            self.models[name] = content
        elif isinstance(content, ModelProto):
            self.models[name] = load_model(content, self.data_dir or self.source_folder)
        elif isinstance(content, bytes):
            try:
                self.models[name] = load_model(content, self.data_dir or self.source_folder)
            except NotAModelError:  # That may be the very error that the recipe expects.
                self.files[name] = MemoryPayload(content)
        elif isinstance(content, Path):
            self.models[name] = load_model(content, self.data_dir)
        elif _is_graph(content):
            self.graphs[name] = graph = content
            self.models[name] = export_graph(graph)  # type: ignore[arg-type]
        elif (held := _model_in(content)) is not None:
            self.add_model(name, held)
        else:
            kind = type(content).__name__.removeprefix("Builder")  # Users know it as Variable.
            raise ForgeError(f"Expected a graph or a ModelProto, not {kind}.{_HINTS.get(kind, '')}")

    def attach_data_files(self) -> None:
        """Keep a given model's links to data that the recipe wrote itself, or that nobody has."""
        for name in self.models.keys() - self.graphs.keys():
            model = self.models[name]
            for site in walk.tensors(model.proto):
                if is_external(site.tensor) and not model.is_pinned(site.tensor):
                    location = external_entries(site.tensor).get("location", "")
                    written = self.files.get(_beside(name, location))
                    if written is not None or _has_no_data(model, site.tensor):
                        model.attached[location] = written

    def all_files(self) -> dict[str, Payload]:
        """The files that are not models, with those that are attached to a model."""
        attached = {
            _beside(name, location): content
            for name, model in self.models.items()
            for location, content in model.attached.items()
            if content is not None
        }
        return attached | self.files


def _beside(name: str, location: str) -> str:
    """The name of the file that the model `name` finds at `location`."""
    return posixpath.join(posixpath.dirname(name), location)


def _has_no_data(model: Model, tensor: TensorProto) -> bool:
    try:
        model.payload(tensor)
    except ExternalDataError as error:
        return error.problem != "short"
    return False


def _is_graph(content: object) -> bool:
    return any(
        base.__name__ == "Graph" and base.__module__.startswith("onnx_graphsurgeon")
        for base in type(content).__mro__
    )


def _model_in(result: object) -> object:
    """A `Twin` or a `WeightsResult` is known by its attribute, to spare a build their imports."""
    return result.model if isinstance(result, Built) else getattr(result, "lazy_model", None)
