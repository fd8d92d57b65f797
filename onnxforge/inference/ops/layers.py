"""Normalisations, recurrent layers and attention."""

from onnxforge.inference.ops.common import (
    Table,
    axes_of,
    needs_attribute,
    needs_input,
    rank_at_least,
    scalars,
)
from onnxforge.inference.problems import ATTRIBUTE_VALUE, INDEX_OUT_OF_RANGE, INPUT_COUNT
from onnxforge.inference.rows import Holds, Let, Row, Shapes, Within

_BATCH_STATISTICS = ("scale", "B", "mean", "var", "input_mean", "input_var")


def _recurrent(gates: int, activations: str) -> list[Row]:
    states = ("initial_h", "initial_c")
    stacked = "hidden" if gates == 1 else f"{gates} * hidden"
    return [
        Let(directions="2 if direction == 'bidirectional' else 1", hidden="hidden_size"),
        Let(batch_first="has(layout) and layout == 1"),
        Shapes(when="batch_first", X="[batch, steps, features]"),
        Shapes(when="not batch_first", X="[steps, batch, features]"),
        Let(when="not has(hidden_size)", hidden="R[2]"),
        Shapes(W=f"[directions, {stacked}, features]", R=f"[directions, {stacked}, hidden]"),
        Shapes(B=f"[directions, {2 * gates} * hidden]", P="[directions, 3 * hidden]"),
        Shapes(sequence_lens="[batch]"),
        Shapes(when="batch_first", **dict.fromkeys(states, "[batch, directions, hidden]")),
        Shapes(when="not batch_first", **dict.fromkeys(states, "[directions, batch, hidden]")),
        Within("sequence_lens", "0", "steps", "the length of a sequence of X"),
        Holds(
            f"len(activations) in ({activations})",
            f"the node needs {{({activations})[0]}} activations",
            when="has(activations)",
            rule=ATTRIBUTE_VALUE,
        ),
    ]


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


_HEADS_APART = Shapes(
    when="len(Q) == 4",
    Q="[batch, q_heads, q_length, head_size]",
    K="[batch, kv_heads, kv_length, head_size]",
    V="[batch, kv_heads, kv_length, v_head_size]",
)
_HEADS_SHARE = Holds(
    "q_heads % kv_heads == 0", "{q_heads} query heads cannot share {kv_heads} key heads evenly"
)

ROWS: Table = {
    "BatchNormalization": [
        Let(channels="X[1] if len(X) > 1 else 1", per_channel="not has(spatial) or spatial != 0"),
        Shapes(when="per_channel", **dict.fromkeys(_BATCH_STATISTICS, "[channels]")),
    ],
    "InstanceNormalization": [
        Shapes(input="[batch, channels, *spatial]", scale="[channels]", B="[channels]")
    ],
    "GroupNormalization": [
        Shapes(X="[batch, channels, *spatial]"),
        Holds("channels % num_groups == 0", "{channels} channels do not divide into the groups"),
        Shapes(scale="[channels]", bias="[channels]"),
    ],
    "LayerNormalization": [axes_of("X"), Shapes(Scale="~[*X]", B="~[*X]")],
    "RMSNormalization": [axes_of("X"), Shapes(scale="~[*X]")],
    "LpNormalization": [axes_of("input")],
    "MeanVarianceNormalization": [axes_of("X", "axes")],
    "LRN": [rank_at_least(2, "X")],
    "Dropout": [scalars("ratio training_mode")],
    # RNN's default names two activations whatever its direction, and exporters copy that.
    "RNN": _recurrent(1, "directions, 2"),
    "GRU": _recurrent(3, "2 * directions,"),
    "LSTM": _recurrent(4, "3 * directions,"),
    "Attention": [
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
        # A mask that is too short is padded.
        Shapes(attn_mask="~[batch, q_heads, q_length, _]"),
        Holds(
            "attn_mask[-1] <= max(total_length, 1)",
            "the mask covers {attn_mask[-1]} keys, but there are {total_length}",
        ),
    ],
    "FlexAttention": [Holds("len(Q) == 4", "Q must have rank 4"), _HEADS_APART, _HEADS_SHARE],
    "LinearAttention": [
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
    ],
    "RotaryEmbedding": [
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
    ],
}
