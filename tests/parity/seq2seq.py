"""Compare the files of an encoder-decoder with transformers, step by step."""

import numpy as np

from tests.parity.harness import (
    AXES,
    TOLERANCE,
    assert_close,
    make_inputs,
    open_session,
    run,
    run_reference,
)

SOURCE_LENGTH = 21
# The decoder reads several tokens, then one, then several more.
STEPS = ((0, 5), (5, 6), (6, 9))
CACHE_PARTS = ("decoder.key", "decoder.value", "encoder.key", "encoder.value")


def source_inputs(pair, session):
    """A padded batch for the encoder."""
    config = getattr(pair.config, "encoder", pair.config)
    size = getattr(config, "image_size", None)
    height, width = size if isinstance(size, list) else (size, size)
    axes = {
        **AXES,
        "encoder_sequence_length": SOURCE_LENGTH,
        "decoder_sequence_length": 1,
        "num_channels": getattr(config, "num_channels", None),
        "height": height,
        "width": width,
        **pair.case.axes,
    }
    return make_inputs(session, config, axes)


def target_ids(pair, batch_size):
    """Ids for the decoder. One is padding, which some positions skip."""
    config = getattr(pair.config, "decoder", getattr(pair.config, "text_config", pair.config))
    ids = np.random.default_rng(1).integers(5, config.vocab_size, (batch_size, STEPS[-1][1]))
    if config.pad_token_id is not None:
        ids[-1, 2] = config.pad_token_id
    return ids


def target_mask(session, ids):
    """The mask of a decoder's own tokens, which hides one of them, if the decoder takes one."""
    if all(value.name != "attention_mask" for value in session.get_inputs()):
        return None
    mask = np.ones_like(ids)
    mask[-1, 2] = 0
    return mask


def assert_same_features(pair, tolerance=TOLERANCE):
    """Compare a file that holds both halves."""
    session = open_session(pair.folder / "model.onnx")
    inputs = source_inputs(pair, session)
    inputs["decoder_input_ids"] = target_ids(pair, len(next(iter(inputs.values()))))
    expected = run_reference(pair.reference, inputs)
    for name, actual in run(session, inputs).items():
        assert_close(name, actual, expected[name].numpy(), tolerance)


def assert_same_steps(pair, tolerance=TOLERANCE):
    """Compare the encoder, and each of the decoders on what the encoder and earlier steps gave."""
    sessions = {path.stem: open_session(path) for path in pair.folder.glob("*.onnx")}
    source = source_inputs(pair, sessions["encoder_model"])
    [states] = run(sessions["encoder_model"], source).values()
    ids = target_ids(pair, len(states))
    encoded = run_reference(pair.reference.get_encoder(), source)
    assert_close("encoder", states, encoded.last_hidden_state.numpy(), tolerance)

    masks = {name: value for name, value in source.items() if name == "attention_mask"}
    memory = {f"encoder_{name}": value for name, value in masks.items()}
    memory["encoder_hidden_states"] = states
    with_past = pair.case.task_name.endswith("-with-past")
    steps = STEPS if with_past else [(0, ids.shape[1])]
    assert len(sessions) == (4 if with_past else 2)

    separate = [sessions["decoder_model"], *[sessions.get("decoder_with_past_model")] * 2]
    routes = [separate, [sessions["decoder_model_merged"]] * 3] if with_past else [separate[:1]]
    results = [_decode(route, memory, ids, steps) for route in routes]
    cache, own_mask = None, target_mask(sessions["decoder_model"], ids)
    for (start, end), *outputs in zip(steps, *results, strict=True):
        if own_mask is not None:
            masks["decoder_attention_mask"] = own_mask[:, :end]
        expected = run_reference(
            pair.reference,
            {**masks, "decoder_input_ids": ids[:, start:end]},
            encoder_outputs=encoded,
            past_key_values=cache,
            use_cache=True,
        )
        cache = expected.past_key_values
        for actual in outputs:
            assert (len(actual) > 1) == with_past
            for name, value in actual.items():
                assert_close(name, value, _expected(expected, name).numpy(), tolerance)


def _decode(sessions, memory, ids, steps):
    """The outputs of each step, which takes the cache that those before it left."""
    states = memory["encoder_hidden_states"]
    past = {
        value.name: np.zeros((len(ids), value.shape[1], 0, value.shape[3]), states.dtype)
        for value in sessions[0].get_inputs()
        if value.name.startswith("past_key_values")
    }
    results = []
    for session, (start, end) in zip(sessions, steps, strict=True):
        inputs = {**past, **memory, "input_ids": ids[:, start:end]}
        if (mask := target_mask(session, ids)) is not None:
            inputs["attention_mask"] = mask[:, :end]
        inputs["use_cache_branch"] = np.array([start > 0])
        # An empty cache and a mask of frames have an axis of this name too.
        outputs = run(session, inputs, encoder_sequence_length=states.shape[1])
        past.update({name.replace("present", "past_key_values"): x for name, x in outputs.items()})
        results.append(outputs)
    return results


def _expected(outputs, name):
    if not name.startswith("present"):
        return outputs[name]
    _, layer, part = name.split(".", 2)
    return outputs.past_key_values[int(layer)][
        CACHE_PARTS.index(part if "." in part else f"decoder.{part}")
    ]
