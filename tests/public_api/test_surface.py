"""What a release offered stays, and nothing becomes public by accident."""

from tests.public_api.surface import RECORDED, RELEASED, surface


def test_everything_released_is_still_there():
    released = RELEASED.read_text("utf-8").splitlines()
    assert sorted(set(released) - set(surface())) == []


def test_every_addition_is_recorded():
    assert surface() == RECORDED.read_text("utf-8").splitlines()
