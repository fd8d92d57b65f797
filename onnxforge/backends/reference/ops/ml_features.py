"""The operators of ai.onnx.ml that prepare features and label results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxforge.backends.reference.kernels import Array, KernelNode, is_float, kernel
from onnxforge.operators import ML_DOMAIN

_LIST_DTYPES = {"strings": object, "int64s": np.int64, "floats": np.float32}
_NAN = object()


def _listed(node: KernelNode, prefix: str) -> Array:
    """Return whichever of `<prefix>_strings`, `<prefix>_int64s` and so on the node has."""
    for suffix, dtype in _LIST_DTYPES.items():
        if node.get(f"{prefix}_{suffix}"):
            return np.array(node[f"{prefix}_{suffix}"], dtype)
    return np.asarray(node[f"{prefix}_tensor"])


def _mapped(node: KernelNode, x: Array, keys: Sequence[Any], values: Array) -> Array:
    def hashed(key: Any) -> Any:
        return _NAN if key != key else key

    name = {"O": "default_string", "f": "default_float"}.get(values.dtype.kind, "default_int64")
    default = node["default_tensor"].item() if "default_tensor" in node.attributes else node[name]
    table = dict(zip(map(hashed, keys), values.tolist(), strict=True))
    found = [table.get(hashed(key), default) for key in x.ravel().tolist()]
    return np.array(found, values.dtype).reshape(x.shape)


@kernel("LabelEncoder", domain=ML_DOMAIN, since=2)
def _encode_labels(node: KernelNode, x: Array) -> Array:
    return _mapped(node, x, _listed(node, "keys").tolist(), _listed(node, "values"))


@kernel("LabelEncoder", domain=ML_DOMAIN, until=1)
@kernel("CategoryMapper", domain=ML_DOMAIN)
def _map_categories(node: KernelNode, x: Array) -> Array:
    names = node.get("cats_strings", node.get("classes_strings", []))
    numbers = node.get("cats_int64s", range(len(names)))
    if x.dtype == object:
        return _mapped(node, x, names, np.array(numbers, np.int64))
    return _mapped(node, x, numbers, np.array(names, object))


@kernel("OneHotEncoder", domain=ML_DOMAIN)
def _one_hot(node: KernelNode, x: Array) -> Any:
    is_hot = (x if x.dtype == object else x.astype(np.int64))[..., None] == _listed(node, "cats")
    if not node["zeros"] and not is_hot.any(-1).all():
        raise ValueError("a value is in no category")
    return is_hot


@kernel("ArrayFeatureExtractor", domain=ML_DOMAIN)
def _extract(node: KernelNode, x: Array, indices: Array) -> Array:
    return np.atleast_2d(x).take(indices.ravel(), -1)


@kernel("Binarizer", domain=ML_DOMAIN, wide=True)
def _binarize(node: KernelNode, x: Array) -> Any:
    return x > node["threshold"]


@kernel("Imputer", domain=ML_DOMAIN, wide=True)
def _impute(node: KernelNode, x: Array) -> Array:
    missing = node["replaced_value_float" if is_float(x) else "replaced_value_int64"]
    is_missing = np.isnan(x) if math.isnan(missing) else x == missing
    return np.where(is_missing, _listed(node, "imputed_value"), x)


@kernel("Scaler", domain=ML_DOMAIN, wide=True)
def _scale(node: KernelNode, x: Array) -> Any:
    return (x - np.array(node.get("offset", 0.0))) * np.array(node.get("scale", 1.0))


@kernel("Normalizer", domain=ML_DOMAIN, wide=True)
def _normalize(node: KernelNode, x: Array) -> Array:
    x = x.astype(np.float64)
    if node["norm"] == "MAX":
        divisor = x.max(-1, keepdims=True)
    else:
        divisor = np.linalg.norm(x, {"L1": 1, "L2": 2}[node["norm"]], -1, keepdims=True)
    return np.where(divisor == 0, x, x / divisor)


@kernel("FeatureVectorizer", domain=ML_DOMAIN)
def _join_features(node: KernelNode, *inputs: Array) -> Array:
    parts = []
    for x, size in zip(map(np.atleast_2d, inputs), node["inputdimensions"], strict=True):
        rows = x.reshape(len(x), math.prod(x.shape[1:]))[:, :size]
        parts.append(np.pad(rows, [(0, 0), (0, size - rows.shape[1])]))
    return np.concatenate(parts, 1)


@kernel("DictVectorizer", domain=ML_DOMAIN)
def _vectorize(node: KernelNode, features: dict[Any, Any]) -> Array:
    if not features:
        raise NotImplementedError("an empty map does not tell the dtype of its values")
    sample = np.asarray(next(iter(features.values())))
    dtype, zero = (object, "") if sample.dtype.kind in "OU" else (sample.dtype, 0)
    vocabulary = node.get("string_vocabulary") or node["int64_vocabulary"]
    return np.array([[np.asarray(features.get(key, zero)).item() for key in vocabulary]], dtype)


@kernel("CastMap", domain=ML_DOMAIN)
def _cast_map(node: KernelNode, features: dict[int, Any]) -> Array:
    target = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}[node["cast_to"]]
    keys = sorted(features) if node["map_form"] == "DENSE" else range(node["max_map"])
    values = [np.asarray(features.get(key, 0)).item() for key in keys]
    if target is object and not all(isinstance(value, str) for value in values):
        raise NotImplementedError("the spec does not say how a number is spelt")
    return np.array([values], object).astype(target)


@kernel("ZipMap", domain=ML_DOMAIN)
def _zip(node: KernelNode, x: Array) -> list[dict[Any, Array]]:
    labels = _listed(node, "classlabels").tolist()
    return [dict(zip(labels, map(np.asarray, row), strict=True)) for row in np.atleast_2d(x)]
