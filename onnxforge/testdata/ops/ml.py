"""The operators of ai.onnx.ml."""

from collections.abc import Sequence

from onnxforge.operators import ML_DOMAIN
from onnxforge.testdata.columns import picked_columns
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.trace import TraceStep
from onnxforge.testdata.value_range import index_into
from onnxforge.wording import as_text


def _categories(step: TraceStep) -> Sequence[int | str]:
    words = [as_text(word) for attribute in step.node.attribute for word in attribute.strings]
    return step.integers("cats_int64s") or words


define(
    "ArrayFeatureExtractor", ranges={1: index_into(0, -1)}, domain=ML_DOMAIN, columns=picked_columns
)
define("OneHotEncoder", domain=ML_DOMAIN, categories=_categories)
