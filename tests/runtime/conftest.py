import pytest

from onnxforge.runtime import OnnxRuntime


@pytest.fixture(scope="session")
def runtime():
    with OnnxRuntime() as shared:
        yield shared
