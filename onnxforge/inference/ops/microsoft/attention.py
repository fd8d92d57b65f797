"""onnxruntime's attention, rotary embedding and mixtures of experts."""

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import NOT_NEGATIVE, POSITIVE
from onnxforge.inference.call import Call
from onnxforge.inference.facts import Dim, Shape
from onnxforge.inference.ops.common import SCALAR, input_shape, needs_input, scalars
from onnxforge.inference.ops.microsoft.common import define_microsoft, shape_of, shaped, size_of
from onnxforge.inference.problems import ATTRIBUTE_VALUE
from onnxforge.inference.rows import Holds, Let, Row, Shapes

_HEADS = {"num_heads": POSITIVE, "kv_num_heads": POSITIVE}
_BIAS = Shapes(attention_bias="~[batch, num_heads, _, _]")


def _in_heads(size: str, heads: str = "num_heads") -> Row:
    return Holds(f"{size} % ({heads}) == 0", f"{{{size}}} does not divide into {{{heads}}} heads")


def _projecting(weights: str) -> list[Row]:
    """Attention that projects its input to queries, keys and values with one matrix."""
    return [
        Shapes(input="[batch, length, features]", **{weights: "[features, width]"}, bias="[width]"),
        Holds("len(qkv_hidden_sizes) == 3", "it must have three sizes", rule=ATTRIBUTE_VALUE),
        Holds("sum(qkv_hidden_sizes) == width", "the sizes must add up to {width}"),
        Holds(
            "width % 3 == 0",
            "{width} columns do not divide among queries, keys and values",
            when="not has(qkv_hidden_sizes)",
        ),
        Let(hidden="qkv_hidden_sizes[0] if has(qkv_hidden_sizes) else width // 3"),
        _in_heads("hidden"),
        Shapes(past="[2, batch, num_heads, _, hidden // num_heads]"),
        Shapes(mask_index="[_] | [batch, _] | [1, 1] | [batch, length, _] | [batch, 1, _, _]"),
        _BIAS,
    ]


def _projected_shapes(call: Call) -> list[Shape | None]:
    batch, length = size_of(call, "input", 0), size_of(call, "input", 1)
    sizes, weights = call.attributes.get("qkv_hidden_sizes"), call.input(1).shape
    hidden = sizes[2] if sizes else symbols.divide(weights[1] if weights else None, 3)
    heads, total = call.attributes["num_heads"], length
    if call.has("past"):
        past = size_of(call, "past", 3)
        shares = call.attributes.get("past_present_share_buffer")
        total = past if shares else symbols.add(past, length)
    return [(batch, length, hidden), (2, batch, heads, total, symbols.divide(hidden, heads))]


define_microsoft(
    "Attention", *_projecting("weights"), attributes=_HEADS, outputs=shaped(_projected_shapes)
)
define_microsoft(
    "QAttention",
    *_projecting("weight"),
    scalars("input_scale input_zero_point"),
    Shapes(weight_scale=f"{SCALAR} | [width]", weight_zero_point=f"{SCALAR} | [width]"),
    attributes=_HEADS,
    outputs=shaped(_projected_shapes),
)


def _multi_head_shapes(call: Call) -> list[Shape | None]:
    query, key, value = (shape_of(call, name) for name in ("query", "key", "value"))
    heads = call.attributes["num_heads"]
    batch, length = size_of(call, "query", 0), size_of(call, "query", 1)
    head_size: Dim = None
    if query:
        head_size = query[4] if len(query) == 5 else symbols.divide(query[2], heads)
    value_size = None if call.has("value") else head_size
    if value:
        value_size = value[3] if len(value) == 4 else symbols.divide(value[2], heads)
    total = key[1] if key and len(key) == 3 and not call.has("past_sequence_length") else None
    if call.has("past_key"):
        total = symbols.add(size_of(call, "past_key", 2), total)
    return [
        (batch, length, symbols.multiply(heads, value_size)),
        (batch, heads, total, head_size),
        (batch, heads, total, value_size),
    ]


define_microsoft(
    "MultiHeadAttention",
    Shapes(query="[batch, length, hidden] | [batch, length, num_heads, 3, _]"),
    _in_heads("hidden"),
    Let(head_size="hidden // num_heads"),
    Shapes(
        key="[batch, keys, hidden] | [batch, num_heads, keys, head_size]"
        " | [batch, keys, num_heads, 2, head_size]",
        value="[batch, keys, value_hidden] | [batch, num_heads, keys, _]",
    ),
    _in_heads("value_hidden"),
    Shapes(
        bias="[2 * hidden + value_hidden]",
        past_key="[batch, num_heads, past_length, head_size]",
        past_value="[batch, num_heads, past_length, value_hidden // num_heads]",
        key_padding_mask="[_] | [batch, _] | [batch, length, _]",
    ),
    _BIAS,
    attributes=_HEADS,
    outputs=shaped(_multi_head_shapes),
)


def _grouped_shapes(call: Call) -> list[Shape | None]:
    heads, kv_heads = call.attributes["num_heads"], call.attributes["kv_num_heads"]
    batch, length, width = (size_of(call, "query", axis) for axis in range(3))
    head_size = symbols.divide(width, heads if call.has("key") else heads + 2 * kv_heads)
    # The cache grows to the total length, unless it is a buffer with room to spare.
    past = size_of(call, "past_key", 2) if call.has("past_key") else 0
    total = (call.items("total_sequence_length") or [None])[0]
    kept = max(past, total) if isinstance(past, int) and isinstance(total, int) else None
    if call.attributes["sliding_window_cache"]:
        kept = None
    stored = size_of(call, "past_key", 3) if call.has("kv_cache_bit_width") else head_size
    cache = (batch, kv_heads, kept, stored)
    return [(batch, length, symbols.multiply(heads, head_size)), cache, cache]


_CACHE = "[batch, kv_num_heads, _, head_size]"
define_microsoft(
    "GroupQueryAttention",
    Holds(
        "num_heads % kv_num_heads == 0",
        "the query heads cannot share the key heads evenly",
        rule=ATTRIBUTE_VALUE,
    ),
    Shapes(query="[batch, length, width]"),
    needs_input("value", "with key", when="has(key)"),
    Let(heads="num_heads if has(key) else num_heads + 2 * kv_num_heads"),
    _in_heads("width", "heads"),
    Let(head_size="width // heads"),
    Shapes(**dict.fromkeys(("key", "value"), "[batch, keys, kv_num_heads * head_size]")),
    Shapes(when="not has(kv_cache_bit_width)", past_key=_CACHE, past_value=_CACHE),
    Holds("prod(seqlens_k) == batch", "seqlens_k must have one length for each of {batch} rows"),
    scalars("total_sequence_length"),
    Shapes(cos_cache="[_, pairs]", sin_cache="[_, pairs]", head_sink="[num_heads]"),
    Holds("2 * pairs <= head_size", "a head has only {head_size} items to rotate"),
    Shapes(q_norm_weight="[head_size]", k_norm_weight="[head_size]"),
    _BIAS,
    attributes=_HEADS,
    outputs=shaped(_grouped_shapes),
)
define_microsoft(
    "RotaryEmbedding",
    Shapes(input="[batch, length, width] | [batch, _, length, width]"),
    Shapes(position_ids=f"{SCALAR} | [batch, length]"),
    Shapes(cos_cache="[positions, pairs]", sin_cache="[positions, pairs]"),
    Let(partial="has(rotary_embedding_dim) and rotary_embedding_dim > 0"),
    Let(head_size="width if len(input) == 4 else width // num_heads"),
    Holds(
        "2 * pairs == rotary_embedding_dim or 2 * pairs == head_size",
        "the caches must have {rotary_embedding_dim // 2} columns",
        when="partial",
    ),
    Holds(
        "width % (2 * pairs) == 0",
        "{width} is no number of heads of {2 * pairs}",
        when="not partial",
    ),
    attributes={"num_heads": NOT_NEGATIVE, "rotary_embedding_dim": NOT_NEGATIVE},
    shape=input_shape,
)


def _expert_layer(name: str, rows: str, columns: str) -> list[Row]:
    """One matrix for each expert. Early releases stored it transposed."""
    weights = f"[experts, {rows}, {columns} * bits // 8] | [experts, {columns}, {rows} * bits // 8]"
    blocks = f"({columns} + block_size - 1) // block_size"
    return [
        Shapes(when="is_plain", **{f"{name}_experts_weights": weights}),
        Shapes(**{f"{name}_experts_bias": f"[experts, {rows}]"}),
        Shapes(
            when="is_plain",
            **{f"{name}_scales": f"[experts, {rows}] | [experts, {rows}, {blocks}]"},
        ),
    ]


_EXPERTS: list[Row] = [
    Shapes(input="[_, hidden] | [_, _, hidden]", router_probs="[_, experts]"),
    Holds("k <= experts", "there are only {experts} experts to choose from"),
    Let(when="is_plain", inner="prod(fc2_experts_weights[1:]) * 8 // (bits * hidden)"),
    Let(when="is_plain", both="prod(fc1_experts_weights[1:]) * 8 // (bits * hidden)"),
    *_expert_layer("fc2", "hidden", "inner"),
    Let(fused="2 * inner if both > inner else inner"),
    *_expert_layer("fc1", "fused", "hidden"),
    *_expert_layer("fc3", "inner", "hidden"),
]
# To count an item as 8 bits is to count no packing.
define_microsoft("MoE", Let(bits="8", is_plain="True"), *_EXPERTS, shape=input_shape)
define_microsoft(
    "QMoE",
    Let(bits="expert_weight_bits"),
    Let(
        is_plain="quant_type == 'int' and not (has(fc1_expert_weight_bits)"
        " or has(fc2_expert_weight_bits) or has(fc3_expert_weight_bits))"
    ),
    *_EXPERTS,
    shape=input_shape,
)
