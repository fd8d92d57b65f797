"""Every architecture gives the values that transformers computed. This needs no torch."""

import pytest

from onnxforge.architectures.blocks import layers, rotary_scaling
from onnxforge.architectures.decoders import llama
from onnxforge.architectures.registry import all_architectures
from tests.architectures import values


@pytest.mark.parametrize("name", all_architectures())
def test_outputs_are_those_of_transformers(name):
    values.check(name)


def test_an_architecture_without_values_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(values, "FOLDER", tmp_path)
    with pytest.raises(AssertionError, match="llama has no values"):
        values.check("llama")


def gate_and_up_swapped(monkeypatch):
    def swapped(net, x, names, *others):
        gate, up, down = names
        return layers.gated_feed_forward(net, x, (up, gate, down), *others)

    monkeypatch.setattr(llama, "gated_feed_forward", swapped)


def wrong_rotary_base(monkeypatch):
    right = rotary_scaling.frequencies
    monkeypatch.setattr(rotary_scaling, "frequencies", lambda size, base: right(size, 2 * base))


@pytest.mark.parametrize("mistake", [gate_and_up_swapped, wrong_rotary_base])
def test_a_mistake_fails_the_check(mistake, monkeypatch):
    mistake(monkeypatch)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        values.check("llama")
