"""Building and running architectures without torch."""

import json
import re
from functools import cache

import numpy as np
import onnx
import onnxruntime

import onnxforge
from onnxforge.architectures.timm.default_timm_config import NET_NAMES

TIMM_NETS = [f"timm/{name}" for name in NET_NAMES]


def recipe_name(key):
    """The recipe of an architecture's name. One with a family, such as `timm/dla102`, stays."""
    return key if "/" in key else f"arch/{key}"


def built(key, **parameters):
    """A key built in memory."""
    return onnxforge.build(recipe_name(key), parameters=parameters)


def contents(result):
    """The bytes of every file of a build in memory, by name."""
    models = {name: model.SerializeToString() for name, model in result.models.items()}
    return {**models, **result.files}


def open_session(model):
    """A session of onnxruntime for a model's bytes or path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run(model, inputs):
    """The outputs of a model's bytes or path in onnxruntime, by name."""
    session = open_session(model)
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def tensors_in(folder, kind):
    """The "input" or "output" tensors of a set of test data, by name."""
    tensors = [onnx.load_tensor(path) for path in folder.glob(f"{kind}_*.pb")]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def signature(values):
    """Graph inputs or outputs as text, such as `x:int64[batch_size,4]`."""

    def describe(value):
        tensor = value.type.tensor_type
        axes = ",".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
        return f"{value.name}:{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)}[{axes}]"

    return [describe(value) for value in values]


def weights_of(model):
    """A model's weights, in the layout and under the names of a checkpoint."""
    return as_stored(model.graph.initializer)


def as_stored(initializers):
    """The weights among some initializers, with `.T` transposed and `[n]` stacked again."""
    weights, slabs = {}, {}
    for tensor in initializers:
        array = onnx.numpy_helper.to_array(tensor)
        if tensor.name.endswith(".T"):
            weights[tensor.name.removesuffix(".T")] = np.ascontiguousarray(array.T)
        elif match := re.fullmatch(r"(.+)\[(\d+)\]", tensor.name):
            slabs.setdefault(match[1], {})[int(match[2])] = array
        elif "const_" not in tensor.name:
            weights[tensor.name] = array
    for name, parts in slabs.items():
        weights[name] = np.stack([parts[index] for index in range(len(parts))])
    return weights


def write_config(folder, key, **settings):
    """Make a checkpoint folder with a key's tiny settings, and these over them."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**_tiny_settings(key), **settings}))
    return folder


@cache
def _tiny_settings(key):
    return json.loads(built(key).files["config.json"])
