"""Tests here run the product on published models, which they download from Hugging Face."""

import pytest

from benchmarks.published import published_model


@pytest.fixture(scope="session")
def published():
    """Give the path of a published model, as it lies in the Hugging Face cache."""
    return published_model
