"""Reads, writes, walks and compares models, and holds the formats that several layers share."""

from onnxforge.model.data_layout import ExternalData
from onnxforge.model.external import ExternalDataError
from onnxforge.model.lazy_model import Model
from onnxforge.model.reader import ModelSource, NotAModelError, load_model
from onnxforge.model.writer import Written, write_model

__all__ = [
    "ExternalData",
    "ExternalDataError",
    "Model",
    "ModelSource",
    "NotAModelError",
    "Written",
    "load_model",
    "write_model",
]
