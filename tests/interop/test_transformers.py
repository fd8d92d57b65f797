"""Bundles of transformers' caches. These run once with version 4 and once with version 5."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from transformers import DynamicCache, EncoderDecoderCache, StaticCache

from onnxforge.bundle import pack, register_container, unpack
from onnxforge.errors import ForgeError
from tests.bundle.helpers import output_names, without_metadata
from tests.interop.tiny_decoder import CACHES, make_cache, make_decoder, next_logits

HERE = Path(__file__).parent


@pytest.mark.parametrize("kind", CACHES)
@pytest.mark.parametrize("seen", [0, 2, 6])
def test_a_decoder_goes_on_from_an_unpacked_cache_as_from_its_own(kind, seen):
    decoder = make_decoder(kind)
    cache = make_cache(decoder, kind, seen)
    restored = unpack(pack({"past": cache}))["past"]
    assert type(restored) is type(cache)
    assert list(map(type, restored.layers)) == list(map(type, cache.layers))
    assert int(restored.get_seq_length()) == seen
    for step in (seen, seen + 1):
        assert torch.equal(next_logits(decoder, restored, step), next_logits(decoder, cache, step))


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_the_names_alone_give_a_working_cache(kind):
    decoder = make_decoder(kind)
    cache = make_cache(decoder, kind, 3)
    restored = unpack(without_metadata(pack(cache)))
    assert torch.equal(next_logits(decoder, restored, 3), next_logits(decoder, cache, 3))


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("kind", CACHES)
def test_a_cache_that_either_version_packed_works_in_this_one(version, kind):
    restored = unpack(HERE / f"caches_of_transformers_{version}.onnx")[kind]
    decoder = make_decoder(kind)
    expected = next_logits(decoder, make_cache(decoder, kind, 6), 6)
    torch.testing.assert_close(next_logits(decoder, restored, 6), expected, rtol=1e-4, atol=1e-5)


def test_a_cache_is_two_lists_by_name_and_as_numpy():
    cache = DynamicCache()
    cache.update(torch.ones(1, 1, 2, 2), torch.zeros(1, 1, 2, 2), 0)
    model = pack(cache)
    assert output_names(model) == [
        "DynamicCache_key_cache___list_0.___tensor",
        "DynamicCache._value_cache___list_0.___tensor",
    ]
    fields = unpack(model, as_numpy=True)
    assert list(fields) == ["key_cache", "value_cache"]
    np.testing.assert_array_equal(fields["key_cache"][0], np.ones((1, 1, 2, 2)))


def test_an_empty_cache_can_be_filled():
    cache = unpack(pack(DynamicCache()))
    cache.update(torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2), 0)
    assert cache.get_seq_length() == 2


def test_an_encoder_decoder_cache_keeps_both_halves():
    decoder = make_decoder("dynamic")
    cache = EncoderDecoderCache(*(make_cache(decoder, "dynamic", seen) for seen in (2, 5)))
    restored = unpack(pack(cache))
    assert restored.is_updated == cache.is_updated
    assert restored.self_attention_cache.get_seq_length() == 2
    assert restored.cross_attention_cache.get_seq_length() == 5


def test_a_models_output_needs_only_be_registered():
    output = make_decoder("dynamic")(torch.tensor([[1, 2]]), use_cache=True)
    register_container(type(output))
    restored = unpack(pack(output))
    assert (type(restored), list(restored)) == (type(output), list(output))
    assert torch.equal(restored.logits, output.logits)
    assert restored[1].get_seq_length() == 2


def test_a_layer_of_another_kind_is_refused():
    class CompressedLayer(transformers.cache_utils.DynamicLayer):
        pass

    cache = StaticCache(config=make_decoder("static").config, max_cache_len=4)
    cache.layers[0] = CompressedLayer()
    with pytest.raises(ForgeError, match=r'inputs\["past"\]: the cache has a CompressedLayer'):
        pack({"past": cache})
