"""The builder: a graphsurgeon graph with typed helpers, and its deterministic export."""

from onnxforge.graph.builder import Graph
from onnxforge.graph.errors import GraphError
from onnxforge.graph.export import export_graph
from onnxforge.graph.gs_registration import register_ops
from onnxforge.graph.locations import locate
from onnxforge.graph.source import SourceLine
from onnxforge.graph.values import Value

__all__ = [
    "Graph",
    "GraphError",
    "SourceLine",
    "Value",
    "export_graph",
    "locate",
    "register_ops",
]
