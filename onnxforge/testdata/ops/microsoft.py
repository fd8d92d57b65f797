"""onnxruntime's operators, of com.microsoft."""

from functools import partial

from onnxforge.operators import MICROSOFT_DOMAIN
from onnxforge.testdata.operator_rules import define
from onnxforge.testdata.value_range import index_into

_define = partial(define, domain=MICROSOFT_DOMAIN)

_define(
    "EmbedLayerNormalization",
    ranges={0: index_into(2, 0), 1: index_into(4, 0), 8: index_into(3, 0)},
)
_define("GatherBlockQuantized", ranges={1: index_into(0, 0)})
_define("RotaryEmbedding", ranges={1: index_into(2, 0)})
