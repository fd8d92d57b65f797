"""Attention and rotary embeddings."""

from onnxforge.inference import symbols
from onnxforge.inference.attribute_values import NOT_NEGATIVE, POSITIVE, numbers, words
from onnxforge.inference.call import Call
from onnxforge.inference.facts import Shape, with_shape
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import needs_attribute, needs_input, open_size_in
from onnxforge.inference.problems import INDEX_OUT_OF_RANGE, INPUT_COUNT
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within

_HEADS_APART = Shapes(
    when="len(Q) == 4",
    Q="[batch, q_heads, q_length, head_size]",
    K="[batch, kv_heads, kv_length, head_size]",
    V="[batch, kv_heads, kv_length, v_head_size]",
)
_HEADS_SHARE = Holds(
    "q_heads % kv_heads == 0", "{q_heads} query heads cannot share {kv_heads} key heads evenly"
)


def _split_heads(operand: str, heads: str, size: str) -> list[Row]:
    """The last axis of a 3-D input holds all of its heads."""
    return [
        Holds(
            f"{operand}[2] % {heads} == 0",
            f"the last axis of {operand} does not divide into {{{heads}}} heads",
            when=f"len({operand}) == 3",
        ),
        Let(when=f"len({operand}) == 3", **{size: f"{operand}[2] // {heads}"}),
    ]


def _attention_shapes(call: Call) -> list[Shape | None]:
    """The shapes of all four outputs of Attention. onnx takes a symbolic length for 0 here."""
    query, key, value, _, past_key, past_value = (call.input(index).shape for index in range(6))
    if query is None or key is None or value is None:
        return [None] * 4
    if len(query) == 4:
        batch, q_heads, q_length, _ = query
        _, kv_heads, kv_length, head_size = key
        v_head_size = value[3]
        result: Shape = (batch, q_heads, q_length, v_head_size)
    else:
        q_heads, kv_heads = call.attributes["q_num_heads"], call.attributes["kv_num_heads"]
        batch, q_length, kv_length = query[0], query[1], key[1]
        head_size, v_head_size = (symbols.divide(shape[2], kv_heads) for shape in (key, value))
        result = (batch, q_length, symbols.multiply(q_heads, v_head_size))
    length = kv_length
    if call.has("past_key"):
        past = past_key or past_value
        length = symbols.add(past[2], kv_length) if past else None
    return [
        result,
        (batch, kv_heads, length, head_size),
        (batch, kv_heads, length, v_head_size),
        (batch, q_heads, q_length, length),
    ]


define(
    "Attention",
    Holds("len(Q) in (3, 4)", "Q must have rank 3 or 4"),
    _HEADS_APART,
    needs_attribute("q_num_heads", "when Q has rank 3", when="len(Q) == 3"),
    needs_attribute("kv_num_heads", "when Q has rank 3", when="len(Q) == 3"),
    Let(when="len(Q) == 3", q_heads="q_num_heads", kv_heads="kv_num_heads"),
    *_split_heads("Q", "q_heads", "head_size"),
    *_split_heads("V", "kv_heads", "v_head_size"),
    Shapes(
        when="len(Q) == 3",
        Q="[batch, q_length, _]",
        K="[batch, kv_length, kv_heads * head_size]",
        V="[batch, kv_length, _]",
    ),
    _HEADS_SHARE,
    Holds(
        "has(past_key) == has(past_value)",
        "past_key and past_value must be given together",
        rule=INPUT_COUNT,
    ),
    Shapes(
        past_key="[batch, kv_heads, past_length, head_size]",
        past_value="[batch, kv_heads, past_length, v_head_size]",
        nonpad_kv_seqlen="[batch]",
    ),
    Let(total_length="kv_length + (past_length if has(past_key) else 0)"),
    # From opset 24, a mask that is too short is padded.
    Shapes(attn_mask="~[batch, q_heads, q_length, _]"),
    Holds(
        "attn_mask[-1] <= max(total_length, 1)",
        "the mask covers {attn_mask[-1]} keys, but there are {total_length}",
    ),
    Holds(
        "attn_mask[-1] in (1, total_length)",
        "the mask covers {attn_mask[-1]} keys, but there are {total_length}; opset 24 allows fewer",
        when="opset < 24",
    ),
    attributes={
        "qk_matmul_output_mode": numbers(0, 1, 2, 3),
        "q_num_heads": NOT_NEGATIVE,
        "kv_num_heads": NOT_NEGATIVE,
    },
    outputs=lambda call, outputs: list(map(with_shape, outputs, _attention_shapes(call))),
    misjudged=open_size_in(0, 1, 2, 4, 5),
)
define(
    "FlexAttention",
    Holds("len(Q) == 4", "Q must have rank 4"),
    _HEADS_APART,
    _HEADS_SHARE,
    domain="ai.onnx.preview",
)
define(
    "LinearAttention",
    Shapes(query="[batch, steps, _]"),
    Let(v_heads="v_num_heads if has(v_num_heads) and v_num_heads > 0 else kv_num_heads"),
    *_split_heads("query", "q_num_heads", "key_size"),
    *_split_heads("value", "v_heads", "value_size"),
    Shapes(
        key="[batch, steps, kv_num_heads * key_size]",
        value="[batch, steps, _]",
        past_state="[batch, v_heads, key_size, value_size]",
        decay="[batch, steps, v_heads * key_size] | [batch, steps, v_heads]",
        beta="[batch, steps, v_heads] | [batch, steps, 1]",
    ),
    needs_input("decay", "by a gated rule", when="update_rule in ('gated', 'gated_delta')"),
    needs_input("beta", "by a delta rule", when="update_rule in ('delta', 'gated_delta')"),
    attributes={
        "q_num_heads": POSITIVE,
        "kv_num_heads": POSITIVE,
        "update_rule": words("linear gated delta gated_delta"),
    },
)
define(
    "RotaryEmbedding",
    Shapes(X="[batch, heads, length, head_size] | [batch, length, _]"),
    needs_attribute("num_heads", "when X has rank 3", when="len(X) == 3"),
    *_split_heads("X", "num_heads", "head_size"),
    Let(partial="has(rotary_embedding_dim) and rotary_embedding_dim > 0"),
    Let(rotated="rotary_embedding_dim if partial else head_size"),
    Holds("rotated % 2 == 0", "{rotated} items cannot be rotated in pairs"),
    Holds("rotated <= head_size", "a head has only {head_size} items to rotate"),
    Shapes(position_ids="[batch, length] | [1, length]"),
    Shapes(when="has(position_ids)", cos_cache="[positions, rotated // 2]"),
    Shapes(
        when="not has(position_ids)",
        cos_cache="[batch, length, rotated // 2] | [1, length, rotated // 2]",
    ),
    Shapes(sin_cache="[*cos_cache]"),
    Within("position_ids", "0", "positions - 1", "a cached position", rule=INDEX_OUT_OF_RANGE),
    attributes={"num_heads": NOT_NEGATIVE, "rotary_embedding_dim": NOT_NEGATIVE},
)
