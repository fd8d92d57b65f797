"""What running a recipe yields, before anything is validated or written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from onnx import GraphProto, ModelProto

from onnxforge.errors import ForgeError
from onnxforge.graph import export_graph
from onnxforge.model import Model, load_model
from onnxforge.model.index import Expectation
from onnxforge.model.payloads import Payload

MAIN = ""
"""Stands for the name of a recipe's own model, whose file name depends on the layout."""

Values: TypeAlias = Mapping[str, Any] | Sequence[Any]


@dataclass(frozen=True)
class Sample:
    """What a recipe fixes of one set of test data."""

    inputs: Values = ()
    outputs: Values = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    model: str | None = None


@dataclass
class Product:
    """The models and files of one recipe, by their names beside the model."""

    expect: tuple[Expectation, ...] = ()
    models: dict[str, Model] = field(default_factory=dict)
    files: dict[str, Payload] = field(default_factory=dict)
    graphs: dict[str, Any] = field(default_factory=dict)
    """The graph that a model came from, which knows the source line of each node."""
    samples: list[Sample] = field(default_factory=list)
    source_folder: Path | None = None
    """Where the external data of a ready ModelProto is looked for."""

    def add_model(self, name: str, content: object) -> None:
        """Take a graph, a model, or a result that holds one. Lazy weights stay lazy."""
        if isinstance(content, Model):
            self.models[name] = content
        elif isinstance(content, ModelProto):
            self.models[name] = load_model(content, self.source_folder)
        elif _is_graph(content):
            self.graphs[name] = graph = content
            self.models[name] = export_graph(graph)  # type: ignore[arg-type]
        elif (held := _model_in(content)) is not None:
            self.add_model(name, held)
        else:
            hint = " Wrap it with onnx.helper.make_model." * isinstance(content, GraphProto)
            raise ForgeError(
                f"Expected a graph or a ModelProto, and got a {type(content).__name__}.{hint}"
            )


def _is_graph(content: object) -> bool:
    return any(
        base.__name__ == "Graph" and base.__module__.startswith("onnx_graphsurgeon")
        for base in type(content).__mro__
    )


def _model_in(result: object) -> object:
    return getattr(result, "lazy_model", None) or getattr(result, "model", None)
