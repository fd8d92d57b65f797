"""The operators of ai.onnx.ml, but for the trees."""

import math
from collections.abc import Iterator
from functools import partial

from onnxforge.inference.attribute_values import NOT_NEGATIVE, POSITIVE, words
from onnxforge.inference.call import Call
from onnxforge.inference.facts import Shape
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import input_shape, rank_at_least
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    INDEX_OUT_OF_RANGE,
    MISSING_ATTRIBUTE,
    Problem,
)
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within
from onnxforge.operators import ML_DOMAIN
from onnxforge.wording import count_of, listed

SAMPLES = Shapes(X="[features] | [samples, features]")
POST_TRANSFORM = words("NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT")
define_ml = partial(define, domain=ML_DOMAIN)


def lengths(call: Call, *names: str) -> dict[str, int]:
    """How many items each of these lists or tensors has, for those that have any."""
    values = {name: call.attributes.get(name) for name in names}
    counts = {
        name: len(value) if isinstance(value, tuple) else math.prod(value.dims)
        for name, value in values.items()
        if value is not None
    }
    return {name: count for name, count in counts.items() if count}


def exactly_one(call: Call, *names: str) -> Iterator[Problem]:
    """Of some attributes that are alternatives, one must be set, and only one may hold items."""
    if len(filled := lengths(call, *names)) > 1:
        yield Problem(ATTRIBUTE_VALUE, f"{listed(filled)} are alternatives: set only one")
    elif not any(map(call.has, names)):
        known = [name for name in names if name in call.operator.attribute_types]
        yield Problem(MISSING_ATTRIBUTE, f"{call.operator.name} needs {listed(known, 'or')}")


def same_lengths(call: Call, *names: str) -> Iterator[Problem]:
    """Lists that describe the same things must be equally long, unless they are left empty."""
    counts = list(lengths(call, *names).items())
    for name, count in counts[1:]:
        if count != counts[0][1]:
            first = f"{counts[0][0]} has {count_of(counts[0][1], 'item')}"
            yield Problem(ATTRIBUTE_VALUE, f"{first} and {name} has {count}: they must be equal")


def _per_feature(name: str) -> Row:
    return Holds(
        f"len({name}) == 1 or len({name}) == X[-1]",
        f"{name} must have 1 item or one per feature",
        when="len(X) <= 2",
    )


def _count(name: str, count: str, what: str, *, when: str = "") -> Row:
    text = f"{name} must have {{{count}}} items: {what}"
    return Holds(f"len({name}) == {count}", text, when=when, rule=ATTRIBUTE_VALUE)


def _check_labels(call: Call) -> Iterator[Problem]:
    return exactly_one(call, "classlabels_ints", "classlabels_strings")


def _check_label_encoder(call: Call) -> Iterator[Problem]:
    if call.operator.since < 2:
        return
    keys, values = (
        [f"{side}_{kind}" for kind in ("int64s", "floats", "strings", "tensor")]
        for side in ("keys", "values")
    )
    yield from exactly_one(call, *keys)
    yield from exactly_one(call, *values)
    yield from same_lengths(call, *keys, *values)


def _per_sample(call: Call, columns: int) -> Shape | None:
    shape = call.input(0).shape
    return (shape[0], columns) if shape and len(shape) == 2 else None


_LABELS = Let(
    classes="len(classlabels_strings) if has(classlabels_strings) and len(classlabels_strings) > 0"
    " else len(classlabels_ints)"
)
_KERNELS = {"kernel_type": words("LINEAR POLY RBF SIGMOID"), "post_transform": POST_TRANSFORM}
_SUPPORT_VECTORS = Holds(
    "len(support_vectors) == vectors * features",
    "{vectors} support vectors of {features} features need {vectors * features} numbers",
    when="vectors > 0",
)

define_ml(
    "ArrayFeatureExtractor",
    rank_at_least(1, "X"),
    Within("Y", "0", "X[-1] - 1", "an index of the last axis", rule=INDEX_OUT_OF_RANGE),
)
define_ml(
    "CastMap",
    attributes={"cast_to": words("TO_FLOAT TO_STRING TO_INT64"), "map_form": words("DENSE SPARSE")},
)
define_ml("CategoryMapper", check=lambda call: same_lengths(call, "cats_int64s", "cats_strings"))
define_ml("LabelEncoder", check=_check_label_encoder)
define_ml("OneHotEncoder", check=lambda call: exactly_one(call, "cats_int64s", "cats_strings"))
define_ml(
    "DictVectorizer", check=lambda call: exactly_one(call, "int64_vocabulary", "string_vocabulary")
)
define_ml(
    "ZipMap",
    Let(
        labels="classlabels_strings if has(classlabels_strings) and len(classlabels_strings) > 0"
        " else classlabels_int64s"
    ),
    Holds("X[-1] == len(labels)", "each of the {X[-1]} columns needs one label"),
    check=lambda call: exactly_one(call, "classlabels_int64s", "classlabels_strings"),
)
define_ml(
    "Imputer",
    Holds(
        "dtype(X) in ('float32', 'float64')",
        "X holds integers, so it needs imputed_value_int64s",
        when="len(imputed_value_floats) > 0",
        rule=ATTRIBUTE_VALUE,
    ),
    Holds(
        "dtype(X) in ('int32', 'int64')",
        "X holds floats, so it needs imputed_value_floats",
        when="len(imputed_value_int64s) > 0",
        rule=ATTRIBUTE_VALUE,
    ),
    check=lambda call: exactly_one(call, "imputed_value_floats", "imputed_value_int64s"),
    shape=input_shape,
)
define_ml(
    "Scaler",
    _per_feature("scale"),
    _per_feature("offset"),
    check=lambda call: same_lengths(call, "scale", "offset"),
    shape=input_shape,
)
define_ml("Normalizer", SAMPLES, attributes={"norm": words("MAX L1 L2")}, shape=input_shape)
define_ml(
    "LinearRegressor",
    SAMPLES,
    Holds("len(coefficients) == targets * features", "each target needs one per feature"),
    _count("intercepts", "targets", "one for each target", when="len(intercepts) > 0"),
    attributes={"post_transform": POST_TRANSFORM, "targets": POSITIVE},
    shape=lambda call: _per_sample(call, call.attributes["targets"]),
)
define_ml(
    "LinearClassifier",
    SAMPLES,
    Holds("len(coefficients) % features == 0", "each class needs one per feature"),
    Holds(
        "len(coefficients) == len(intercepts) * features",
        "each intercept needs one coefficient per feature",
        when="len(intercepts) > 0",
    ),
    attributes={"post_transform": POST_TRANSFORM},
    check=_check_labels,
)
define_ml(
    "SVMRegressor",
    SAMPLES,
    Let(vectors="n_supports"),
    _SUPPORT_VECTORS,
    _count("coefficients", "vectors", "one for each support vector", when="vectors > 0"),
    Holds("len(coefficients) == features", "each feature needs one", when="vectors == 0"),
    attributes={**_KERNELS, "n_supports": NOT_NEGATIVE},
    shape=lambda call: _per_sample(call, 1),
)
define_ml(
    "SVMClassifier",
    SAMPLES,
    _LABELS,
    Let(vectors="sum(vectors_per_class) if has(vectors_per_class) else 0"),
    Let(pairs="classes * (classes - 1) // 2"),
    _SUPPORT_VECTORS,
    _count("vectors_per_class", "classes", "one for each class", when="vectors > 0"),
    _count(
        "coefficients",
        "vectors * (classes - 1)",
        "one for each support vector and other class",
        when="vectors > 0 and classes > 1",
    ),
    Holds(
        "len(rho) >= pairs",
        "rho must have {pairs} items: one for each pair of classes",
        when="vectors > 0",
        rule=ATTRIBUTE_VALUE,
    ),
    Holds(
        "len(coefficients) % features == 0", "each class needs one per feature", when="vectors == 0"
    ),
    _count("prob_b", "len(prob_a)", "as many as prob_a"),
    attributes={**_KERNELS, "vectors_per_class": NOT_NEGATIVE},
    check=_check_labels,
)
