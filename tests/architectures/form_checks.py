"""Checks a form of an architecture against its plain model, in this process."""

import json
from collections import Counter
from functools import lru_cache

import numpy as np
import onnxruntime

import onnxforge
from onnxforge.backends.reference import Evaluator
from onnxforge.catalog.arch import architectures
from onnxforge.catalog.timm import nets
from onnxforge.model import walk
from onnxforge.model.index import INDEX_NAME
from onnxforge.recipes.invoke import make
from onnxforge.recipes.jobs import Settings
from onnxforge.testdata.inputs import InputSpec, input_sets
from tests.architectures.helpers import recipe_name

SHAPE_ARITHMETIC = {"Shape", "Size", "Range", "ConstantOfShape", "NonZero"}


def made(key, **parameters):
    """What a recipe makes: its `models`, and the `samples` of their test data."""
    family, name = recipe_name(key).split("/")
    (recipe,) = (nets if family == "timm" else architectures).recipes(name)
    return make(recipe, parameters, Settings())


plain = lru_cache(2)(made)


def operators(model):
    return Counter(node.op_type for scope in walk.scopes(model.proto) for node in scope.body.node)


def feeds(product, name):
    """The inputs of each data set of one model."""
    for sample in product.samples:
        if sample.model == name:
            spec = InputSpec(values=dict(sample.inputs), sizes=sample.dims)
            if (inputs := input_sets(product.models[name], spec)[0]).fits or not sample.further:
                yield inputs.values


def cases_in(folder):
    """The cases in the index of a built folder."""
    entries = json.loads((folder / INDEX_NAME).read_text())["models"]
    return [case for entry in entries.values() for case in entry["cases"]]


def session(model):
    """A session of onnxruntime that runs the nodes as they are written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = model.to_proto() if hasattr(model, "to_proto") else model
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def error(outputs, expected):
    """The largest root mean square error of an output, as a share of that of its values."""
    shares = [0.0]
    for actual, wanted in zip(outputs, expected, strict=True):
        assert actual.shape == wanted.shape
        gap, size = np.linalg.norm(actual.astype(float) - wanted), np.linalg.norm(wanted)
        shares.append(gap / size if size else gap)
    return np.max(shares)


def errors_of_form(key, form, **settings):
    """Validate each model of a form, and return its error in the reference and in onnxruntime."""
    product, original = made(key, **form, **settings), plain(key, **settings)
    errors = []
    for name, model in product.models.items():
        report = onnxforge.validate(model.to_proto())
        # A static model no longer reads an input that only told it a size.
        allowed = {"unused-input"} if "dims" in form else set()
        assert {found.rule for found in report.findings if found.severity != "note"} <= allowed
        if "dims" in form:
            assert not SHAPE_ARITHMETIC & operators(model).keys()
            for value in (*model.proto.graph.input, *model.proto.graph.output):
                assert all(axis.HasField("dim_value") for axis in value.type.tensor_type.shape.dim)
        truth, evaluator = session(original.models[name]), Evaluator(model)
        # onnxruntime has few kernels for bfloat16.
        runtime = None if form.get("dtype") == "bfloat16" else session(model)
        for number, feed in enumerate(feeds(product, name)):
            wide = {
                input_name: value if value.dtype.kind in "ib" else value.astype(np.float32)
                for input_name, value in feed.items()
            }
            try:
                expected = truth.run(None, wide)
            except Exception:
                if number == 0:
                    raise
                continue  # The plain model does not take every size either.
            errors.append(error(evaluator.run(feed), expected))
            if runtime:
                errors.append(error(runtime.run(None, feed), expected))
    return np.max(errors)
