"""Many more random models than `make test` has time for, turned on onnxforge itself."""

from tests.fuzz.ourselves import main


def test_our_commands_take_every_random_model():
    assert main(100, 150) == 0
